"""Runs a model's decoder on keys and values that we hold, instead of in a cache of its own."""

from typing import Any, Protocol

import torch
import transformers
from torch import Tensor

from vlmcall.local.loading import LoadedModel

# Families whose images are encoded each on its own, and whose decoding is tested against `generate`.
SHARING_FAMILIES = ("idefics3", "internvl", "mistral3", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe")
SHARING_TEXT_FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "qwen3_moe")

# For each layer, keys and values of shape (rows, heads, tokens, head size).
KeysAndValues = list[tuple[Tensor, Tensor]]


class Attention(Protocol):
    def __call__(self, layer: int, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        """Keep the new tokens' keys and values, and attend over them and all earlier ones."""


def can_share(loaded: LoadedModel) -> bool:
    is_known = loaded.model.config.model_type in SHARING_FAMILIES + SHARING_TEXT_FAMILIES
    suits_kernels = loaded.head_size % 8 == 0 and not getattr(loaded.text_config, "sliding_window", None)
    return is_known and suits_kernels


class Decoder:
    def __init__(self, loaded: LoadedModel) -> None:
        self._model = loaded.model
        # transformers builds no mask for an implementation that it does not know.
        transformers.AttentionInterface.register("vlmcall", _delegate)
        self._model.get_decoder().set_attn_implementation("vlmcall")

    def logits(
        self, tokens: list[list[int]], positions: Tensor, attention: Attention, **images: Any
    ) -> Tensor:
        """For each row, those of the token that follows."""
        device = self._model.device
        output = self._model(
            input_ids=torch.tensor(tokens, device=device),
            position_ids=positions.to(device),
            use_cache=False,
            logits_to_keep=1,
            vlmcall_attention=attention,
            **images,
        )
        logits: Tensor = output.logits[:, -1]
        return logits


def _delegate(
    module: Any,
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    *_: Any,
    scaling: float,
    vlmcall_attention: Attention,
    **__: Any,
) -> tuple[Tensor, None]:
    return vlmcall_attention(module.layer_idx, query, keys, values, scaling).transpose(1, 2), None
