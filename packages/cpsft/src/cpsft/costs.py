"""A model's sizes and arithmetic, from its config."""

from dataclasses import dataclass
from typing import Any, Self

import torch

from cpsft.families.base import Family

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
    key_width: int
    normed_width: int
    """Of the queries and keys, if they pass through a norm."""
    vocabulary: int
    tied: bool
    """Whether the output layer is the embedding."""
    feature_width: int
    tower_layers: int
    tower_width: int
    """The tower's hidden values for one of the language model's tokens, which merges several patches."""
    pixel_bytes: int
    """For one image token, as the processor gives them."""

    @classmethod
    def of(cls, family: Family) -> Self:
        with torch.device("meta"):
            model = family.auto_class.from_config(family.config)
        layers, text = family.decoder_of(model).layers, family.text_config
        linears = [module for module in layers.modules() if isinstance(module, torch.nn.Linear)]
        attention, vision = layers[0].self_attn, getattr(family.config, "vision_config", None)
        queries = attention.o_proj.in_features
        keys = queries * text.num_key_value_heads // text.num_attention_heads
        patches, patch_pixels = _patches_per_token(family.config), _patch_pixels(vision)
        return cls(
            parameters=_count(model),
            tower_parameters=sum(map(_count, family.tower_of(model))),
            layer_parameters=_count(layers),
            lora_parameters_per_rank=sum(linear.in_features + linear.out_features for linear in linears),
            layers=len(layers),
            hidden=text.hidden_size,
            intermediate=text.intermediate_size,
            attention_width=queries,
            key_width=keys,
            normed_width=(queries + keys) * hasattr(attention, "q_norm"),
            vocabulary=text.vocab_size,
            tied=model.lm_head.weight is model.get_input_embeddings().weight,
            feature_width=family.feature_width if family.tower else 0,
            tower_layers=getattr(vision, "depth", 0) or getattr(vision, "num_hidden_layers", 0),
            tower_width=patches * getattr(vision, "hidden_size", 0),
            pixel_bytes=4 * patches * patch_pixels,
        )

    def flops(self, tokens: int, pairs: int, labels: int, *, lora: bool) -> float:
        """The language model's forward and backward pass over `pairs` of queries and keys, done once."""
        linear = tokens * self.layer_parameters + labels * self.vocabulary * self.hidden
        return (4.0 if lora else 6.0) * linear + 12.0 * pairs * self.attention_width * self.layers


def _patches_per_token(config: Any) -> int:
    """Each family has its own name for the side of the square of patches that it merges."""
    side = (
        getattr(getattr(config, "vision_config", None), "spatial_merge_size", None)
        or getattr(config, "spatial_merge_size", None)
        or getattr(config, "scale_factor", None)
        or 1 / getattr(config, "downsample_ratio", 1)
    )
    return round(side**2)


def _patch_pixels(vision: Any) -> int:
    side = getattr(vision, "patch_size", 0)
    area: int = side**2 if isinstance(side, int) else side[0] * side[1]
    return 3 * area * int(getattr(vision, "temporal_patch_size", 1))


def _count(module: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def peak_tflops(device: torch.device) -> float | None:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    return next((peak for model, peak in _PEAK_TFLOPS.items() if model in name), None)
