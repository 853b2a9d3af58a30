"""Image files as the pages of a document."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image, ImageSequence

import tracefmt
from runkit import Dropped


class Scans:
    def __init__(self, files: Sequence[Path]) -> None:
        frames = [(file, *frame) for file in files for frame in enumerate(_pixel_shapes(file))]
        self._pages = [(file, frame) for file, frame, _ in frames]
        self.reshaped = frozenset(number for number, (*_, shape) in enumerate(frames, 1) if shape != 1)
        self.page_count = len(self._pages)
        if not self.page_count:
            raise Dropped("no page images", "a folder of PDFs is several documents; name one of them")

    def draw(self, number: int, max_side: int) -> tuple[Image.Image, str]:
        file, frame = self._pages[number - 1]
        return tracefmt.load_picture(file, max_side, frame), ""

    def text(self, number: int) -> str:
        return ""


def _pixel_shapes(file: Path) -> list[float]:
    """One for each page, as a TIFF holds many. An unreadable file is one page, which fails when drawn."""
    with suppress(OSError, Image.DecompressionBombError), Image.open(file) as image:
        frames = ImageSequence.Iterator(image) if image.format == "TIFF" else [image]
        return [tracefmt.pixel_shape(frame) for frame in frames]
    return [1]
