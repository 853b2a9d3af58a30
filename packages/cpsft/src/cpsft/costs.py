"""A model's memory and arithmetic, estimated from its config."""

from dataclasses import dataclass
from typing import Self

import torch

from cpsft.config import Training
from cpsft.families.base import Family
from cpsft.loss import LOGITS_AT_ONCE

_CPU_ACTIVATION_BUDGET = 4e9
# Dense bf16, from NVIDIA's data sheets for the SXM boards.
_PEAK_TFLOPS = {"A100": 312, "H100": 989, "H200": 989, "B200": 2250}


@dataclass(frozen=True)
class Costs:
    parameters: int
    tower_parameters: int
    layer_parameters: int
    """Of all the language model's layers together."""
    lora_parameters_per_rank: int
    layers: int
    hidden: int
    intermediate: int
    attention_width: int
    vocabulary: int
    pixel_bytes: int = 25_000

    @classmethod
    def of(cls, family: Family) -> Self:
        with torch.device("meta"):
            model = family.auto_class.from_config(family.config)
        layers, text = family.decoder_of(model).layers, family.text_config
        linears = [module for module in layers.modules() if isinstance(module, torch.nn.Linear)]
        return cls(
            parameters=_count(model),
            tower_parameters=sum(map(_count, family.tower_of(model))),
            layer_parameters=_count(layers),
            lora_parameters_per_rank=sum(linear.in_features + linear.out_features for linear in linears),
            layers=len(layers),
            hidden=text.hidden_size,
            intermediate=text.intermediate_size,
            attention_width=layers[0].self_attn.o_proj.in_features,
            vocabulary=text.vocab_size,
        )

    def _layer_values(self) -> int:
        """What one layer keeps of one token for the backward pass."""
        return 8 * self.hidden + 6 * self.attention_width + 4 * self.intermediate

    def needs_checkpointing(self, training: Training, tokens_per_rank: float, *, gpu: bool) -> bool:
        if training.activation_checkpointing is not None:
            return training.activation_checkpointing
        kept = 4 * tokens_per_rank * self.layers * self._layer_values()
        return gpu or training.train_tower or kept > _CPU_ACTIVATION_BUDGET

    def memory_gb(self, training: Training, pack_tokens: int, ranks: int) -> dict[str, float]:
        """One rank's memory, in bf16 unless told fp32. A trained tower's activations come on top."""
        gpu = training.precision != "fp32"
        width, shards = 2 if gpu else 4, training.shard_ranks or ranks
        trained = self.parameters - self.tower_parameters
        if training.lora:
            trained = self.lora_parameters_per_rank * training.lora.rank
        trained += self.tower_parameters * training.train_tower
        tokens = pack_tokens / (training.context_parallel or ranks)
        per_token = self.layers * self._layer_values()
        if self.needs_checkpointing(training, tokens, gpu=gpu):
            per_token = self.layers * self.hidden + 2 * self._layer_values()
        parts = {
            "weights": self.parameters * width / (shards if training.zero == 3 else 1),
            # Gradients and Adam's two moments in fp32, and for bf16 the master weights.
            "optimizer": trained * (16 if gpu else 12) / (shards if training.zero else 1),
            "activations": tokens * per_token * width,
            "loss": 6 * LOGITS_AT_ONCE + (4 + width) * self.vocabulary * self.hidden,
        }
        return {name: round(size / 1e9, 2) for name, size in (parts | {"total": sum(parts.values())}).items()}

    def flops(self, tokens: int, pairs: int, labels: int, *, lora: bool) -> float:
        """The language model's forward and backward pass over `pairs` of queries and keys, done once."""
        linear = tokens * self.layer_parameters + labels * self.vocabulary * self.hidden
        return (4.0 if lora else 6.0) * linear + 12.0 * pairs * self.attention_width * self.layers


def _count(module: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def peak_tflops(device: torch.device) -> float | None:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    return next((peak for model, peak in _PEAK_TFLOPS.items() if model in name), None)
