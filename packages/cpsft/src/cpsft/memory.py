"""One rank's peak memory in a training step, and so the packs that fit. Tests hold it to the meta device."""

import bisect
import math
from dataclasses import dataclass

from cpsft.config import Training
from cpsft.costs import Costs
from cpsft.loss import LOGITS_AT_ONCE
from cpsft.machine import Machine

_CPU_ACTIVATION_BUDGET = 4e9
_ZERO_BUFFERS = 4e9
"""DeepSpeed's buckets and gathered weights, from its default limits."""
_PROJECTOR_LAYERS = 20
"""Qwen3-VL's four projectors and its pixels, in inputs of a tower layer. Other families keep less."""


@dataclass(frozen=True)
class Memory:
    """For one stage's settings. `tokens` is a whole pack's length, and `ring` the ranks that split it."""

    costs: Costs
    training: Training
    machine: Machine

    @property
    def _width(self) -> int:
        return 4 if self.training.precision == "fp32" else 2

    def recomputes(self, tokens: int, ring: int, *, gpu: bool = True) -> bool:
        if self.training.activation_checkpointing is not None:
            return self.training.activation_checkpointing
        kept = 4 * tokens / ring * self.costs.layers * self._kept_values()
        return (gpu and self._width == 2) or self.training.train_tower or kept > _CPU_ACTIVATION_BUDGET

    def _kept_values(self) -> float:
        """What one layer keeps of one token for the backward pass."""
        costs = self.costs
        attention = 2 * (costs.attention_width + costs.key_width + costs.normed_width)
        return 6 * costs.hidden + attention + 4 * costs.intermediate + self._values_for_trained_norms()

    def _values_for_trained_norms(self) -> float:
        return 0 if self.training.lora else 2 * self.costs.hidden + self.costs.normed_width

    def _backward_values(self, ring: int) -> float:
        """The most that one token takes while one layer is recomputed and differentiated."""
        costs = self.costs
        queries, keys, normed = costs.attention_width, costs.key_width, costs.normed_width
        # The peak lies in the gated product's gradient or in attention's. The factors are the meta device's.
        gate = 8.7 * costs.hidden + 2 * (queries + keys + normed) + 5.5 * costs.intermediate
        attention = 7.5 * costs.hidden + 7.5 * queries + 15 * keys + 2 * normed
        if self.training.attention == "all-gather":
            gate += 2 * keys * (ring - 1)
            attention += 17 * keys * (ring - 1)
        elif ring > 1:
            attention += 4 * keys
        return max(gate, attention) + self._values_for_trained_norms()

    def parts(self, tokens: int, ring: int, offloaded: int = 0) -> dict[str, float]:
        """Bytes at the peak, with the inputs of `offloaded` layers on the host."""
        costs, training, width = self.costs, self.training, self._width
        shards = training.shard_ranks or self.machine.ranks
        trained, head = costs.parameters - costs.tower_parameters, costs.vocabulary * costs.hidden
        if training.lora:
            trained, head = costs.lora_parameters_per_rank * training.lora.rank, 0
        trained += costs.tower_parameters * training.train_tower
        # Gradients and Adam's two moments in fp32, and for bf16 the master weights.
        optimizer = trained * (16 if width == 2 else 12) / (shards if training.zero else 1)

        kept: float = (costs.layers - offloaded) * costs.hidden
        backward = self._backward_values(ring)
        if not self.recomputes(tokens, ring):
            kept, backward = costs.layers * self._kept_values(), backward - self._kept_values()
            kept += costs.layers * 2 * costs.key_width * (ring - 1) * (training.attention == "all-gather")
        # A trained tower keeps each layer's input, and all of its projector's activations.
        kept += training.train_tower * costs.tower_width * (costs.tower_layers + _PROJECTOR_LAYERS)
        # Long packs peak in the last layer's backward pass, and short ones in the loss.
        own = width * tokens / ring
        in_layer = own * (kept + backward), width * head * costs.tied
        in_loss = (
            own * (kept + 2 * costs.feature_width + 3 * costs.hidden),
            max(6 * LOGITS_AT_ONCE + 4 * head, 2 * LOGITS_AT_ONCE + (4 + width) * head),
        )
        activations, loss = max(in_layer, in_loss, key=sum)
        return {
            "weights": costs.parameters * width / (shards if training.zero == 3 else 1),
            "optimizer": optimizer + _ZERO_BUFFERS * bool(training.zero),
            "activations": activations,
            "loss": loss,
        }

    def host_bytes(self, tokens: int, ring: int, offloaded: int) -> float:
        return tokens / ring * offloaded * self.costs.hidden * self._width

    def offloaded_layers(self, tokens: int, ring: int) -> int | None:
        """The fewest layers whose inputs must wait on the host. None if the pack cannot be made to fit."""
        most = self.costs.layers if self.recomputes(tokens, ring) else 0
        layers = bisect.bisect_left(
            range(most + 1), True, key=lambda count: self._peak(tokens, ring, count) <= self.machine.budget
        )
        if layers == 0:
            return 0
        # The host also holds the feature cache, and the pixels of the packs that are loaded ahead.
        pixels = (self.training.workers + 1) * tokens / ring * self.costs.pixel_bytes
        host = self.host_bytes(tokens, ring, layers) + pixels + 1e9 * self.training.feature_cache_gb
        return layers if layers <= most and host <= self.machine.host else None

    def _peak(self, tokens: int, ring: int, offloaded: int) -> float:
        return math.fsum(self.parts(tokens, ring, offloaded).values())

    def fits(self, tokens: int, ring: int, *, offload: bool = True) -> bool:
        layers = self.offloaded_layers(tokens, ring)
        return layers == 0 or (offload and layers is not None)

    def longest(self, limit: int, ring: int, *, offload: bool = True) -> int:
        """The most tokens, up to `limit`, that fit."""
        lengths = range(1, limit + 1)
        return bisect.bisect_left(lengths, True, key=lambda each: not self.fits(each, ring, offload=offload))
