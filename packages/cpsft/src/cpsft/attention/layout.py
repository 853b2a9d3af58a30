"""Which rank holds which tokens of a pack, and which blocks of queries and keys meet.

A pack is a row of segments. An example is one segment, or a shared prefix is one and each of its examples'
remainders another. Every segment is cut into twice as many chunks as there are ranks, and rank r holds
chunk r and its mirror image, so all ranks do the same causal work. Chunks may be uneven or empty.
"""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cpsft.families.base import Ints


class Segment(NamedTuple):
    length: int
    sharers: int = 0
    """How many of the segments right after this one attend to all of it."""


@dataclass(frozen=True)
class Rows:
    """Runs of a tensor's rows, gathered end to end as variable-length kernels take them."""

    index: Tensor | slice
    bounds: list[int]
    device_bounds: Tensor
    longest: int

    @staticmethod
    def of(runs: Sequence[Ints], device: torch.device) -> "Rows":
        rows, bounds = np.concatenate(runs), [0, *itertools.accumulate(map(len, runs))]
        adjacent = bool((np.diff(rows) == 1).all())
        index = slice(int(rows[0]), int(rows[-1]) + 1) if adjacent else torch.from_numpy(rows).to(device)
        return Rows(
            index, bounds, torch.tensor(bounds, dtype=torch.int32, device=device), max(map(len, runs))
        )


class Wave(NamedTuple):
    """Blocks that one kernel call computes. No query is in two of them, and causal ones are square."""

    queries: Rows
    keys: Rows
    causal: bool


class Layout:
    def __init__(self, segments: Sequence[Segment], ranks: int) -> None:
        self.segments, self.ranks = segments, ranks
        lengths, chunks = np.array([[segment.length] for segment in segments]), 2 * ranks
        # The turn moves the spare tokens of uneven cuts from rank to rank.
        turn = np.arange(len(segments))[:, None] % chunks
        self._sizes = np.diff((np.arange(chunks + 1) * lengths + turn) // chunks)
        owners = np.tile([*range(ranks), *reversed(range(ranks))], len(segments))
        self.holder: Ints = np.repeat(owners, self._sizes.ravel())
        """The rank of each token. A rank keeps its tokens in the pack's order."""
        self.counts: list[int] = np.bincount(self.holder, minlength=ranks).tolist()

    @property
    def pairs(self) -> int:
        """Query-key pairs in the whole pack."""
        return sum(
            length * (length + 1) // 2
            + length * sum(sharer.length for sharer in self.segments[index + 1 : index + 1 + sharers])
            for index, (length, sharers) in enumerate(self.segments)
        )

    def edges(self, rank: int) -> list[tuple[int, int, int]]:
        """Where each segment's early chunk starts, its late chunk starts, and it ends, in a rank's rows."""
        early, late = self._sizes[:, rank], self._sizes[:, -1 - rank]
        ends = (early + late).cumsum()
        return list(zip((ends - early - late).tolist(), (ends - late).tolist(), ends.tolist(), strict=True))

    def _sharer_rows(self, rank: int) -> list[Ints]:
        edges = self.edges(rank)
        return [np.arange(edges[at][2], edges[at + each.sharers][2]) for at, each in enumerate(self.segments)]

    def ring_waves(self, rank: int, source: int, device: torch.device) -> list[Wave]:
        """What `rank`'s queries see of `source`'s keys."""
        own, shared = [], []
        for (start, late, end), (key_start, key_late, key_end), sharers in zip(
            self.edges(rank), self.edges(source), self._sharer_rows(rank), strict=True
        ):
            # An earlier rank's late chunk comes after both of ours; a later rank's two lie between ours.
            queries = np.arange(late if source > rank else start, end)
            own.append((queries, np.arange(key_start, key_late if source < rank else key_end)))
            shared.append((sharers, np.arange(key_start, key_end)))
        return _wave(own, device, causal=source == rank) + _wave(shared, device)

    def gathered_waves(self, rank: int, device: torch.device) -> list[Wave]:
        """What `rank`'s queries see of all ranks' keys, laid end to end."""
        row_of = np.argsort(np.argsort(self.holder, kind="stable"))
        own, others, shared, first, base = [], [], [], 0, sum(self.counts[:rank])
        for sizes, (start, late, end), sharers in zip(
            self._sizes, self.edges(rank), self._sharer_rows(rank), strict=True
        ):
            chunks = np.split(row_of[first : (first := first + sizes.sum())], sizes.cumsum()[:-1])
            own.append((np.arange(start, end), base + np.arange(start, end)))
            before, between = [chunks[0][:0], *chunks[:rank]], chunks[rank + 1 : -1 - rank]
            others.append((np.arange(start, late), np.concatenate(before)))
            others.append((np.arange(late, end), np.concatenate(before + between)))
            shared.append((sharers, np.concatenate(chunks)))
        return _wave(own, device, causal=True) + _wave(others, device) + _wave(shared, device)


def _wave(blocks: Iterable[tuple[Ints, Ints]], device: torch.device, *, causal: bool = False) -> list[Wave]:
    # An empty block would kill the CPU kernel's process.
    filled = [block for block in blocks if len(block[0]) and len(block[1])]
    if not filled:
        return []
    queries, keys = zip(*filled, strict=True)
    return [Wave(Rows.of(queries, device), Rows.of(keys, device), causal)]
