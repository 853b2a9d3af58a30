"""Each example's text in tokens and its images' sizes, from their headers."""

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
from cpsft.images import Size, read_size
from cpsft.resolution import Resolution
from runkit import Dropped, UserError, progress, usable_cores
from tracefmt import Example

_CHUNK = 250

Images = tuple[tuple[Size, int], ...]
"""Each size of file, with its number of images."""


class Measured(NamedTuple):
    line: Line
    id: str
    text_tokens: int
    images: Images
    labels: int
    prefix: str
    """Equal for examples that begin with the same text and images; empty without images."""
    prefix_text_tokens: int
    shown: Images
    """The images of the prefix."""
    image_bytes: int
    """A cheap sign of an image that was replaced."""


class Drop(NamedTuple):
    line: Line
    id: str
    reason: str
    detail: str


class Ruler:
    def __init__(self, family: Family, training: Training) -> None:
        self.family = family
        self.chat = Chat(family)
        self.resolution = Resolution(family, training)
        self._file_bytes = lru_cache(maxsize=2**17)(os.path.getsize)

    def image_paths(self, line: Line, example: Example) -> list[str]:
        folder = f"{line.path.parent}{os.sep}"
        return [name if name.startswith(os.sep) else folder + name for name in example.images]

    def measure(self, line: Line) -> Measured | Drop:
        try:
            example = line.read()
        except UserError as error:
            return Drop(
                line, str(line.number), "unusable row", str(error).removeprefix(str(line)).lstrip(": ")
            )
        try:
            return self._measure(line, example)
        except Dropped as drop:
            return Drop(line, example.id, drop.reason, drop.detail)
        except UserError as error:
            raise UserError(f"{line}: {error}") from error

    def _measure(self, line: Line, example: Example) -> Measured:
        tokens, spans = self.chat.tokenize(example)
        paths = self.image_paths(line, example)
        sizes = list(map(read_size, paths))
        images = tuple(Counter(sizes).items())

        prompt = tokens[: spans[0][0] - 1]
        shown = prompt.count(self.family.image_id)
        prefix = prompt[: len(prompt) - prompt[::-1].index(self.family.image_id)] if shown else []
        key = hashlib.sha1(repr((hash(tuple(prefix)), "\0".join(paths[:shown]))).encode())
        return Measured(
            line,
            example.id,
            text_tokens=len(tokens) - len(paths),
            images=images,
            labels=sum(end - start for start, end in spans),
            prefix=key.hexdigest()[:20] if shown else "",
            prefix_text_tokens=len(prefix) - shown,
            shown=images if shown == len(sizes) else tuple(Counter(sizes[:shown]).items()),
            image_bytes=sum(map(self._file_bytes, paths)),
        )

    def measure_all(self, lines: Sequence[Line]) -> Iterator[Measured | Drop]:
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


def _measure_in_worker(line: Line) -> Measured | Drop:
    return _worker_rulers[0].measure(line)
