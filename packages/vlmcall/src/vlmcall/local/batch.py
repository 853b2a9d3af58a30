"""Decoding many replies together, as rows that join and leave between steps.

A long prefix stays where it was read, and all rows that open with it attend to it in one call. Only what
follows it is the row's own.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from vlmcall.local import prefill
from vlmcall.local.decoder import Decoder, KeysAndValues
from vlmcall.local.generation import Generation
from vlmcall.local.kernels import BIAS_ALIGNMENT, Attended, attend, merged
from vlmcall.local.prefill import Context, Prefix

# Steps for which room is set aside, so that a step copies no keys or values.
SPARE_TOKENS = 128


@dataclass(frozen=True)
class Row:
    generation: Generation
    context: Context


def shared_lengths(contexts: Iterable[Context]) -> dict[Prefix | None, int]:
    """For each prefix, how much of it the rows attend to in place: what they all share, if that is long."""
    lengths: dict[Prefix | None, int] = {}
    for context in contexts:
        shared = context.shared if context.shared >= prefill.MIN_SHARED_TOKENS else 0
        lengths[context.prefix] = min(shared, lengths.get(context.prefix, shared))
    return lengths


class Batch:
    """It takes the rows' own states from them, layer by layer, so that only one layer is ever held twice."""

    def __init__(self, decoder: Decoder, rows: list[Row]) -> None:
        self._decoder = decoder
        shared = shared_lengths(row.context for row in rows)
        order = {prefix: index for index, prefix in enumerate(shared)}
        rows = sorted(rows, key=lambda row: order[row.context.prefix])
        contexts = [row.context for row in rows]
        self._generations = [row.generation for row in rows]
        self._shared = [shared[context.prefix] for context in contexts]
        self._prefixes = [context.prefix if shared[context.prefix] else None for context in contexts]
        self._shifts = [context.position_shift for context in contexts]
        self._groups = _groups_of(self._prefixes)
        lengths = [context.shared + context.own - shared[context.prefix] for context in contexts]
        self._length = max(lengths)
        self._end = self._length + SPARE_TOKENS
        self._padding = [self._length - length for length in lengths]
        self._offsets = torch.tensor(self._shared) + torch.tensor(self._shifts) - torch.tensor(self._padding)
        layers = len(contexts[0].prefix.states if contexts[0].prefix else contexts[0].states)
        self._states: KeysAndValues = [self._stacked(contexts, layer) for layer in range(layers)]
        self._biases = {keys.device: self._bias_like(keys) for keys, _ in self._states}

    def _stacked(self, contexts: list[Context], layer: int) -> tuple[Tensor, Tensor]:
        """One layer's keys and values, with rows padded on the left."""
        buffers: list[Tensor] = []
        for row, context in enumerate(contexts):
            parts = [context.states.pop(0)] if context.states else []
            if context.prefix:
                copied = slice(self._shared[row], context.shared)
                keys, values = context.prefix.states[layer]
                parts.insert(0, (keys[:, :, copied], values[:, :, copied]))
            _, heads, _, size = parts[0][0].shape
            # Padding is masked, but a stray NaN there would still spread.
            buffers = buffers or [each.new_zeros(len(contexts), heads, self._end, size) for each in parts[0]]
            start = self._padding[row]
            for part in parts:
                stop = start + part[0].shape[2]
                for buffer, states in zip(buffers, part, strict=True):
                    buffer[row, :, start:stop] = states[0]
                start = stop
        return buffers[0], buffers[1]

    def _bias_like(self, keys: Tensor) -> Tensor:
        width = -(-self._end // BIAS_ALIGNMENT) * BIAS_ALIGNMENT
        is_padding = torch.arange(width) < torch.tensor(self._padding)[:, None]
        return torch.where(is_padding, -torch.inf, 0)[:, None, None].to(keys.device, keys.dtype)

    @property
    def active(self) -> list[Generation]:
        return [generation for generation in self._generations if not generation.reply.done()]

    @property
    def prefixes(self) -> set[Prefix]:
        return {prefix for prefix, _ in self._groups}

    @property
    def length(self) -> int:
        """The most tokens that a row has of its own."""
        return self._length

    @property
    def is_worn(self) -> bool:
        """Out of room, or packing the rest again pays: many rows are finished, or all of a prefix's."""
        done = [generation.reply.done() for generation in self._generations]
        is_wasteful = sum(done) >= 0.3 * len(done) or any(all(done[rows]) for _, rows in self._groups)
        return self._length == self._end or is_wasteful

    def step(self) -> None:
        tokens = [generation.tokens[-1:] for generation in self._generations]
        logits = self._decoder.logits(tokens, self._offsets[:, None] + self._length, self._attend)
        self._length += 1
        for generation, row in zip(self._generations, logits, strict=True):
            if not generation.reply.done():
                generation.advance(row)

    def _attend(self, layer: int, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        length = self._length + 1
        for buffer, new in zip(self._states[layer], (keys, values), strict=True):
            buffer[:, :, length - 1 : length] = new
        keys, values = (buffer[:, :, :length] for buffer in self._states[layer])
        bias = self._biases[keys.device][..., :length] if any(self._padding) else None
        out, lse = attend(query, keys, values, scale, bias)
        for prefix, rows in self._groups:
            keys, values = (states[:, :, : self._shared[rows.start]] for states in prefix.states[layer])
            # To the prefix, these rows of one token are one row of several.
            shared = attend(query[rows].transpose(0, 2), keys, values, scale)
            by_row = Attended(*(each.transpose(0, 2) for each in shared))
            out[rows] = merged(Attended(out[rows], lse[rows]), by_row).out
        return out

    def unfinished(self) -> list[Row]:
        rows = []
        for index, generation in enumerate(self._generations):
            if not generation.reply.done():
                own = (slice(index, index + 1), slice(None), slice(self._padding[index], self._length))
                states = [(keys[own], values[own]) for keys, values in self._states]
                prefix, length = self._prefixes[index], self._length - self._padding[index]
                rows.append(
                    Row(generation, Context(prefix, self._shared[index], length, states, self._shifts[index]))
                )
        return rows


def _groups_of(prefixes: list[Prefix | None]) -> list[tuple[Prefix, slice]]:
    groups, start = [], 0
    for prefix, run in itertools.groupby(prefixes):
        stop = start + len(list(run))
        if prefix:
            groups.append((prefix, slice(start, stop)))
        start = stop
    return groups
