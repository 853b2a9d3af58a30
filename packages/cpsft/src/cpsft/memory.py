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


@dataclass(frozen=True)
class Memory:
    """For one stage's settings. `tokens` is a whole pack's length, and `ring` the ranks that split it."""

    costs: Costs
    training: Training
    machine: Machine

    @property
    def _width(self) -> int:
        return 4 if self.training.precision == "fp32" else 2

    def recomputes(self, tokens: int, ring: int) -> bool:
        if self.training.activation_checkpointing is not None:
            return self.training.activation_checkpointing
        kept = 4 * tokens / ring * self.costs.layers * self._layer_bytes() / self._width
        return self.machine.gpu is not None or self.training.train_tower or kept > _CPU_ACTIVATION_BUDGET

    def _layer_bytes(self) -> float:
        """What one layer keeps of one token for the backward pass."""
        costs = self.costs
        return self._width * (8 * costs.hidden + 6 * costs.attention_width + 4 * costs.intermediate)

    def parts(self, tokens: int, ring: int, offloaded: int = 0) -> dict[str, float]:
        """Bytes at the peak, with the inputs of `offloaded` layers on the host."""
        costs, training, width = self.costs, self.training, self._width
        shards = training.shard_ranks or self.machine.ranks
        trained = costs.parameters - costs.tower_parameters
        if training.lora:
            trained = costs.lora_parameters_per_rank * training.lora.rank
        trained += costs.tower_parameters * training.train_tower
        per_token = costs.layers * self._layer_bytes()
        if self.recomputes(tokens, ring):
            per_token = (costs.layers - offloaded) * costs.hidden * width + 1.1 * self._layer_bytes()
        return {
            "weights": costs.parameters * width / (shards if training.zero == 3 else 1),
            "optimizer": trained * (16 if width == 2 else 12) / (shards if training.zero else 1)
            + _ZERO_BUFFERS * bool(training.zero),
            "activations": tokens / ring * per_token,
            "loss": 6 * LOGITS_AT_ONCE,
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
