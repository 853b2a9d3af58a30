"""Decoding many replies together, as rows that join and leave between steps."""

from dataclasses import dataclass
from typing import Any

import torch
from transformers import Cache
from transformers.cache_utils import DynamicLayer

from vlmcall.local.generation import Generation
from vlmcall.local.prefill import Context

# Steps for which room is set aside, so that a step copies no keys or values.
SPARE_TOKENS = 128


@dataclass(frozen=True)
class Row:
    generation: Generation
    context: Context


class _Layer(DynamicLayer):  # type: ignore[misc]
    """Rows padded on the left, in buffers that a step writes into."""

    def __init__(self, states: list[tuple[torch.Tensor, torch.Tensor]], length: int) -> None:
        super().__init__()
        self._buffers = [_stack(list(tensors), length) for tensors in zip(*states, strict=True)]
        self.keys, self.values = (buffer[:, :, :length] for buffer in self._buffers)
        self.is_initialized = True

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any
    ) -> tuple[torch.Tensor, ...]:
        length = self.keys.shape[2] + 1
        for buffer, new in zip(self._buffers, (keys, values), strict=True):
            buffer[:, :, length - 1 : length] = new
        self.keys, self.values = (buffer[:, :, :length] for buffer in self._buffers)
        return self.keys, self.values


def _stack(tensors: list[torch.Tensor], length: int) -> torch.Tensor:
    _, heads, _, size = tensors[0].shape
    buffer = tensors[0].new_empty(len(tensors), heads, length + SPARE_TOKENS, size)
    for row, tensor in zip(buffer, tensors, strict=True):
        padding = length - tensor.shape[2]
        row[:, :padding] = 0  # masked, but a stray NaN would still spread
        row[:, padding:length] = tensor[0]
    return buffer


class Batch:
    def __init__(self, model: Any, rows: list[Row]) -> None:
        self._model = model
        self._generations = [row.generation for row in rows]
        self._shifts = [row.context.position_shift for row in rows]
        lengths = [len(row.context) for row in rows]
        self.length = max(lengths)
        self._end = self.length + SPARE_TOKENS
        self._padding = [self.length - length for length in lengths]
        layers = zip(*(row.context.states for row in rows), strict=True)
        self._cache = Cache(layers=[_Layer(list(states), self.length) for states in layers])
        padding = torch.tensor(self._padding, device=model.device)[:, None]
        self._visible = torch.arange(self._end, device=model.device) >= padding
        self._offsets = torch.tensor(self._shifts, device=model.device)[:, None] - padding

    @property
    def active(self) -> int:
        return sum(not generation.reply.done() for generation in self._generations)

    @property
    def is_worn(self) -> bool:
        """Out of room, or so many rows are finished that packing the rest again pays."""
        return self.length == self._end or self.active <= 0.7 * len(self._generations)

    def step(self) -> None:
        tokens = [generation.tokens[-1:] for generation in self._generations]
        logits = self._model(
            input_ids=torch.tensor(tokens, device=self._model.device),
            position_ids=self._offsets + self.length,
            attention_mask=self._visible[:, : self.length + 1],
            cache=self._cache,
            use_cache=True,
        ).logits
        self.length += 1
        for generation, row in zip(self._generations, logits[:, -1], strict=True):
            if not generation.reply.done():
                generation.advance(row)

    def unfinished(self) -> list[Row]:
        rows = []
        for index, generation in enumerate(self._generations):
            if not generation.reply.done():
                own = (slice(index, index + 1), slice(None), slice(self._padding[index], None))
                states = [(layer.keys[own], layer.values[own]) for layer in self._cache.layers]
                rows.append(Row(generation, Context(states, self._shifts[index])))
        return rows
