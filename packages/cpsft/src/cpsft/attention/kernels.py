"""One wave of blocks on torch's own flash kernels, which alone return the log-sum-exp that merging needs.

Queries, keys, values and outputs are (tokens, heads, width); a log-sum-exp is (heads, tokens).
"""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from cpsft.attention.layout import Wave
from cpsft.attention.tiles import tiled_backward
from cpsft.linear import suits_onednn

aten = torch.ops.aten


def attend(wave: Wave, query: Tensor, key: Tensor, value: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    if _on_gpu(query):
        out, lse, *_ = aten._flash_attention_forward(query, key, value, *_varlen(wave), False, scale=scale)
        return out, lse
    blocks = [
        aten._scaled_dot_product_flash_attention_for_cpu(
            _batch(query[rows]), _batch(key[keys]), _batch(value[keys]), 0.0, wave.causal, scale=scale
        )
        for rows, keys in _blocks(wave)
    ]
    return _joined([_unbatch(out) for out, _ in blocks]), torch.cat([lse[0] for _, lse in blocks], dim=1)


def attend_backward(
    wave: Wave,
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    lse: Tensor,
    scale: float,
) -> tuple[Tensor, ...]:
    """This wave's part of the query, key and value gradients, given the merged `out` and `lse`."""
    if _on_gpu(query):
        no_dropout = query.new_zeros(2, dtype=torch.uint64), query.new_empty(0)
        states = grad.contiguous(), query, key, value, out.contiguous(), lse.contiguous()
        return tuple(aten._flash_attention_backward(*states, *_varlen(wave), *no_dropout, scale=scale))

    def block(rows: slice, keys: slice) -> list[Tensor]:
        states = grad[rows], query[rows], key[keys], value[keys], out[rows]
        if suits_onednn(query, len(query[rows]) * key[keys, 0].numel() // 8):  # for all but short blocks
            return tiled_backward(*states, lse[:, rows], wave.causal, scale)
        grads = aten._scaled_dot_product_flash_attention_for_cpu_backward(
            *map(_batch, states), lse[None, :, rows], 0.0, wave.causal, scale=scale
        )
        return list(map(_unbatch, grads))

    return tuple(map(_joined, zip(*itertools.starmap(block, _blocks(wave)), strict=True)))


def _on_gpu(states: Tensor) -> bool:
    return not states.is_cpu


def _varlen(wave: Wave) -> tuple[Tensor, Tensor, int, int, float, bool]:
    queries, keys, causal = wave
    return queries.device_bounds, keys.device_bounds, queries.longest, keys.longest, 0.0, causal


def _blocks(wave: Wave) -> Iterator[tuple[slice, slice]]:
    rows, keys = (itertools.starmap(slice, itertools.pairwise(side.bounds)) for side in wave[:2])
    return zip(rows, keys, strict=True)


def _batch(states: Tensor) -> Tensor:
    # The kernel reads garbage from a strided last dimension, without a word.
    return (states if states.stride(-1) == 1 else states.contiguous()).transpose(0, 1)[None]


def _unbatch(batch: Tensor) -> Tensor:
    return batch[0].transpose(0, 1)


def _joined(blocks: list[Tensor] | tuple[Tensor, ...]) -> Tensor:
    return blocks[0] if len(blocks) == 1 else torch.cat(blocks)
