"""Attention over packed examples and shared prefixes, split over ranks, as one of transformers' kernels."""

from typing import Any

import transformers
from torch import Tensor

from cpsft.attention.ring import PackAttention

NAME = "cpsft"


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, *, scaling: float, **options: Any
) -> tuple[Tensor, None]:
    attention: PackAttention = options["pack_attention"]
    attention.calls += 1
    # From transformers' (batch, heads, tokens, width) to (tokens, heads, width).
    query, key, value = (states[0].transpose(0, 1) for states in (query, key, value))
    return attention(query, key, value, scaling)[None], None


transformers.AttentionInterface.register(NAME, _attend)
