"""Activations that wait in host memory for the backward pass."""

from typing import NamedTuple

import torch
from torch import Tensor

BLOCK_BYTES = 2**25
"""torch rounds pinned memory up to a power of two and keeps it. Blocks of one such size are all reused."""


class _Parked(NamedTuple):
    blocks: list[Tensor]
    shape: torch.Size
    device: torch.device


def saving_on_host() -> torch.autograd.graph.saved_tensors_hooks:
    """Within this context, what autograd saves goes to the host."""
    return torch.autograd.graph.saved_tensors_hooks(_park, _fetch)


def _park(tensor: Tensor) -> _Parked:
    # Both copies are queued on the stream that computes, so they need no event and Python never waits.
    blocks = [
        torch.empty_like(part, device="cpu", pin_memory=part.is_cuda).copy_(part, non_blocking=True)
        for part in _blocks(tensor.detach().contiguous())
    ]
    return _Parked(blocks, tensor.shape, tensor.device)


def _fetch(parked: _Parked) -> Tensor:
    tensor = torch.empty(parked.shape, dtype=parked.blocks[0].dtype, device=parked.device)
    for part, block in zip(_blocks(tensor), parked.blocks, strict=True):
        part.copy_(block, non_blocking=True)
    return tensor


def _blocks(tensor: Tensor) -> tuple[Tensor, ...]:
    return torch.split(tensor.view(-1), BLOCK_BYTES // tensor.element_size())


def release_host_memory() -> None:
    """Give back the pinned blocks that torch has kept."""
    if torch.cuda.is_initialized():
        torch._C._host_emptyCache()
