"""From a planned pack to one rank's share of it, loaded ahead by background threads."""

import itertools
import zlib
from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cpsft.attention.layout import Layout, Segment
from cpsft.attention.ring import GatheredAttention, PackAttention, RingAttention
from cpsft.attention.ring_flash import RingFlashAttention
from cpsft.config import Training
from cpsft.families.base import Ints
from cpsft.images import View, load_image, read_size
from cpsft.measure import Ruler
from cpsft.packing import Item, Pack
from cpsft.tower import FeatureCache, ImageInput
from cpsft.world import Ring
from runkit import UserError

# A sequence is an array with a column for each token and these rows, so that one slice cuts them all alike.
_TOKEN, _LABEL, _FEATURE, _POSITIONS = 0, 1, 2, slice(3, None)
_NONE = -1
_ATTENTION = {"ring": RingAttention, "all-gather": GatheredAttention, "ring-flash-attn": RingFlashAttention}


@dataclass(frozen=True)
class Shard:
    tokens: Tensor
    positions: Tensor
    label_rows: Tensor
    labels: Tensor
    attention: PackAttention
    pairs: int
    """Query-key pairs in the whole pack."""
    images: list[tuple[View, ImageInput]]
    """Those that this rank encodes."""
    outgoing: Tensor
    """Rows of their features, in the order of the ranks that need them."""
    sent: list[int]
    received: list[int]
    incoming_order: Tensor
    image_rows: Tensor
    """The tokens that the received features replace, once put in `incoming_order`."""


class Loader:
    def __init__(
        self, ruler: Ruler, training: Training, ring: Ring, device: torch.device, cache: FeatureCache
    ) -> None:
        self._ruler, self._family = ruler, ruler.family
        self._training, self._ring, self._device, self._cache = training, ring, device, cache

    def stream(self, packs: Iterable[Pack]) -> Generator[Shard, None, None]:
        pool, packs = ThreadPoolExecutor(self._training.workers), iter(packs)
        try:
            ahead = deque(
                pool.submit(self.load, pack) for pack in itertools.islice(packs, self._training.workers)
            )
            while ahead:
                shard = ahead.popleft().result()
                ahead.extend(pool.submit(self.load, pack) for pack in itertools.islice(packs, 1))
                yield shard
        finally:
            pool.shutdown(cancel_futures=True)

    def load(self, pack: Pack) -> Shard:
        ring = self._ring
        features: dict[View, range] = {}
        parts = [
            part for group in pack for part in _share([self._sequence(item, features) for item in group])
        ]
        if not parts or ring.size > 1:
            parts.append((self._filler(2 * ring.size), 0))  # no rank is left without a token
        if self._training.attention == "ring-flash-attn":
            parts = [
                (np.hstack([part, self._filler(-part.shape[1] % (2 * ring.size))]), 0) for part, _ in parts
            ]
        whole = np.hstack([part for part, _ in parts])
        layout = Layout([Segment(part.shape[1], sharers) for part, sharers in parts], ring.size)
        local = whole[:, layout.holder == ring.rank]

        encoders = _encoders(features, ring.size)
        encoder_of = np.repeat(encoders, [len(rows) for rows in features.values()])
        row_at_encoder = (encoder_of == ring.rank).cumsum() - 1
        wanted, wanted_by = whole[_FEATURE, whole[_FEATURE] >= 0], layout.holder[whole[_FEATURE] >= 0]
        ours = encoder_of[wanted] == ring.rank
        senders = encoder_of[wanted[wanted_by == ring.rank]]
        return Shard(
            tokens=self._tensor(local[_TOKEN]),
            positions=self._tensor(local[_POSITIONS]),
            label_rows=self._tensor(np.flatnonzero(local[_LABEL] >= 0)),
            labels=self._tensor(local[_LABEL, local[_LABEL] >= 0]),
            attention=_ATTENTION[self._training.attention](layout, ring, self._device),
            pairs=layout.pairs,
            images=[
                (view, self._image(view))
                for view, encoder in zip(features, encoders, strict=True)
                if encoder == ring.rank
            ],
            outgoing=self._tensor(row_at_encoder[wanted[ours][np.argsort(wanted_by[ours], kind="stable")]]),
            sent=np.bincount(wanted_by[ours], minlength=ring.size).tolist(),
            received=np.bincount(senders, minlength=ring.size).tolist(),
            incoming_order=self._tensor(np.argsort(np.argsort(senders, kind="stable"))),
            image_rows=self._tensor(np.flatnonzero(local[_FEATURE] >= 0)),
        )

    def _tensor(self, values: Ints) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(values)).to(self._device)

    def _image(self, view: View) -> ImageInput:
        if (features := self._cache.get(view)) is not None:
            return features
        return self._family.pixels(load_image(view.path, view.size), view.canvas)

    def _filler(self, length: int) -> Ints:
        tokens, none = np.zeros(length, int), np.full(length, _NONE)
        return np.vstack([tokens, none, none, self._family.positions(tokens, [])])

    def _sequence(self, item: Item, features: dict[View, range]) -> Ints:
        """One whole example. `features` numbers the feature rows of the pack's images; new ones join it."""
        family, example = self._family, item.line.read()
        short, spans = self._ruler.chat.tokenize(example)
        if sum(end - start for start, end in spans) != item.labels:
            raise UserError(f"{item.line} changed during the run; put the file back as it was")
        paths = self._ruler.image_paths(item.line, example)
        resolution, canvas = self._ruler.resolution, item.canvas
        sizes = [resolution.resized(read_size(path), item.side) for path in paths]
        grids = [resolution.grid(size, canvas) for size in sizes]

        learned, widths = np.full(len(short), _NONE), np.ones(len(short), int)
        for start, end in spans:
            learned[start:end] = short[start:end]
        places = np.flatnonzero(np.equal(short, family.image_id))
        widths[places] = [len(family.image_tokens(grid)) for grid in grids]
        tokens = np.repeat(short, widths)
        feature_rows = np.full(len(tokens), _NONE)
        for start, path, size, grid in zip(
            (widths.cumsum() - widths)[places], paths, sizes, grids, strict=True
        ):
            image = family.image_tokens(grid)
            tokens[start : start + len(image)] = image
            slots = start + np.flatnonzero(image == family.image_id)
            first = next(reversed(features.values())).stop if features else 0
            rows = features.setdefault(View(path, size, canvas), range(first, first + len(slots)))
            feature_rows[slots] = np.arange(rows.start, rows.stop)
        # Shifted here, before the sequence is cut between ranks.
        labels = np.append(np.repeat(learned, widths)[1:], _NONE)
        return np.vstack([tokens, labels, feature_rows, family.positions(tokens, grids)])


def _share(sequences: list[Ints]) -> list[tuple[Ints, int]]:
    """Segments, each with its number of sharers: what the sequences have in common, then each one's rest."""
    first = sequences[0]
    if len(sequences) == 1:
        return [(first, 0)]
    end = min(int(np.argmax(sequence[_LABEL] >= 0)) for sequence in sequences)
    for sequence in sequences[1:]:
        end = int(np.argmax(np.append((sequence[:, :end] != first[:, :end]).any(axis=0), True)))
    return [(first[:, :end], len(sequences)), *((sequence[:, end:], 0) for sequence in sequences)]


def _encoders(features: dict[View, range], ranks: int) -> Ints:
    """The one rank that encodes each image: its usual one, for the cache, unless that has its share."""
    share, loads = sum(map(len, features.values())) / ranks, [0] * ranks
    encoders = []
    for view, rows in features.items():
        rank = zlib.crc32(view.path.encode()) % ranks
        if loads[rank] and loads[rank] + len(rows) > share:
            rank = loads.index(min(loads))
        loads[rank] += len(rows)
        encoders.append(rank)
    return np.array(encoders, int)
