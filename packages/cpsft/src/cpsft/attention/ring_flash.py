"""The zigzag kernel of the ring-flash-attn library, for users who have flash-attn."""

import importlib.machinery
import importlib.util
import itertools
import sys
from functools import cache
from typing import Any

import torch
from torch import Tensor

from cpsft.attention.layout import Layout
from cpsft.attention.ring import PackAttention
from cpsft.world import Ring
from runkit import UserError

_PARENT = "_cpsft_ring_flash_attn"


@cache
def load_kernel() -> Any:
    """Import the kernel under a parent of our own: the library's `__init__` imports a broken adapter."""
    library = importlib.util.find_spec("ring_flash_attn")
    if library is None or importlib.util.find_spec("flash_attn") is None:
        raise UserError('attention = "ring-flash-attn" needs flash-attn and cpsft\'s ring-flash-attn extra')
    parent = importlib.machinery.ModuleSpec(_PARENT, None)
    parent.submodule_search_locations = library.submodule_search_locations
    sys.modules[_PARENT] = importlib.util.module_from_spec(parent)
    module = importlib.import_module(f"{_PARENT}.zigzag_ring_flash_attn_varlen")
    return module.zigzag_ring_flash_attn_varlen_func


class RingFlashAttention(PackAttention):
    """Needs bf16, no shared prefixes, and every segment a multiple of twice the ranks."""

    def __init__(self, layout: Layout, ring: Ring, device: torch.device) -> None:
        lengths = [end - start for start, _, end in layout.edges(ring.rank)]
        self._bounds = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device=device)
        self._longest, self._group = max(lengths), ring.group

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        states = (each.contiguous() for each in (query, key, value))
        out: Tensor = load_kernel()(
            *states, self._bounds, self._longest, softmax_scale=scale, causal=True, group=self._group
        )
        return out
