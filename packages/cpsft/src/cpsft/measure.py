"""Each example's length, resolution and stage, from its text and its images' headers."""

import gc
import hashlib
import multiprocessing
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import lru_cache
from typing import NamedTuple

from cpsft.chat import Chat
from cpsft.config import Training
from cpsft.corpus import Line
from cpsft.families.base import Family
from cpsft.images import Size, read_size, shrunk
from runkit import Dropped, UserError, progress, usable_cores
from tracefmt import Example

SIDE_STEP = 28
DEFAULT_PACK_TOKENS = 32_768
_CHUNK = 250


class Item(NamedTuple):
    line: Line
    stage: int
    side: int
    """The limit on its images' longest side."""
    lowered: bool
    tokens: int
    labels: int
    prefix: str
    """Equal for examples that begin with the same text and images at the same size; empty without images."""
    prefix_tokens: int
    image_bytes: int = 0
    """A cheap sign of an image that was replaced."""


class Drop(NamedTuple):
    line: Line
    id: str
    reason: str
    detail: str


def pack_tokens(training: Training, stage: int, family: Family) -> int:
    steady = family.steady_positions
    context: int = steady or family.text_config.max_position_embeddings
    tokens = training.in_stage(stage).pack_tokens or min(context, DEFAULT_PACK_TOKENS)
    if steady and tokens > steady:
        raise UserError(
            f"the model in {family.folder} rescales its rotary positions past {steady} tokens, so longer "
            f"packs cannot be trained exactly; set pack_tokens to {steady} or less"
        )
    return tokens


class Ruler:
    def __init__(self, family: Family, training: Training) -> None:
        self.family = family
        self.chat = Chat(family)
        self._training = training
        self._limits = [
            (stage.max_pages or float("inf"), pack_tokens(training, index, family))
            for index, stage in enumerate(training.stages)
        ]
        lowest = min(training.min_side, training.max_side)
        self._sides = [*range(training.max_side, lowest, -SIDE_STEP), lowest]
        self._file_bytes = lru_cache(maxsize=2**17)(os.path.getsize)
        self.grid = lru_cache(maxsize=2**16)(family.grid)

    def image_paths(self, line: Line, example: Example) -> list[str]:
        folder = f"{line.path.parent}{os.sep}"
        return [name if name.startswith(os.sep) else folder + name for name in example.images]

    def resized(self, sizes: Sequence[Size], side: int) -> tuple[list[Size], int]:
        """The sizes to train at, and their canvas."""
        resized = [self._training.image_size or shrunk(size, side) for size in sizes]
        return resized, self.family.canvas(max(map(max, resized))) if resized else 0

    def measure(self, line: Line) -> Item | Drop:
        example = line.read()
        try:
            return self._measure(line, example)
        except Dropped as drop:
            return Drop(line, example.id, drop.reason, drop.detail)
        except UserError as error:
            raise UserError(f"{line}: {error}") from error

    def _measure(self, line: Line, example: Example) -> Item:
        tokens, spans = self.chat.tokenize(example)
        paths = self.image_paths(line, example)
        sizes = list(map(read_size, paths))
        stage, side, lengths, canvas = self._fit(Counter(sizes), len(tokens) - len(paths))

        prompt = tokens[: spans[0][0] - 1]
        shown = prompt.count(self.family.image_id)
        prefix = prompt[: len(prompt) - prompt[::-1].index(self.family.image_id)] if shown else []
        key = hashlib.sha1(repr((hash(tuple(prefix)), "\0".join(paths[:shown]), side, canvas)).encode())
        return Item(
            line,
            stage,
            side,
            lowered=side < self._sides[0],
            tokens=len(tokens) - len(paths) + sum(map(lengths.__getitem__, sizes)),
            labels=sum(end - start for start, end in spans),
            prefix=key.hexdigest()[:20] if shown else "",
            prefix_tokens=len(prefix) - shown + sum(map(lengths.__getitem__, sizes[:shown])),
            image_bytes=sum(map(self._file_bytes, paths)),
        )

    def _fit(self, sizes: Counter[Size], text_tokens: int) -> tuple[int, int, dict[Size, int], int]:
        """The first stage and largest side at which an example fits, each size's tokens, and the canvas."""
        reason, detail = "too many pages", f"{sizes.total()} images"
        for stage, (max_pages, limit) in enumerate(self._limits):
            for side in self._sides if sizes.total() <= max_pages else ():
                resized, canvas = self.resized(list(sizes), side)
                lengths = {
                    size: len(self.family.image_tokens(self.grid(new, canvas)))
                    for size, new in zip(sizes, resized, strict=True)
                }
                total = text_tokens + sum(lengths[size] * count for size, count in sizes.items())
                if total <= limit:
                    return stage, side, lengths, canvas
                reason, detail = "too long", f"{total} tokens, with pack_tokens at {limit}"
        raise Dropped(reason, detail)

    def measure_all(self, lines: Sequence[Line]) -> Iterator[Item | Drop]:
        read_size.cache_clear()
        if len(lines) <= 4 * _CHUNK:
            yield from map(self.measure, lines)
            return
        # Forked workers inherit the tokenizer and template, and import nothing.
        workers, context = min(usable_cores(), 32), multiprocessing.get_context("fork")
        pool = ProcessPoolExecutor(workers, context, _start_worker, (self,))
        try:
            with progress("Measuring", len(lines), "example") as bar:
                for result in pool.map(_measure_in_worker, lines, chunksize=_CHUNK):
                    bar.update()
                    yield result
        finally:
            pool.shutdown(cancel_futures=True)


_worker_rulers: list[Ruler] = []


def _start_worker(ruler: Ruler) -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # its threads did not survive the fork
    gc.freeze()  # or each collection would walk, and so copy, all that the parent has imported
    _worker_rulers.append(ruler)


def _measure_in_worker(line: Line) -> Item | Drop:
    return _worker_rulers[0].measure(line)
