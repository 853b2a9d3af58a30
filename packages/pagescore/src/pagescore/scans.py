"""Image files as the pages of a document."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image

import tracefmt
from runkit import Dropped


class Scans:
    def __init__(self, files: Sequence[Path]) -> None:
        self._pages = [(file, frame) for file in files for frame in range(_frame_count(file))]
        self.page_count = len(self._pages)
        if not self.page_count:
            raise Dropped("no page images", "a folder of PDFs is several documents; name one of them")

    def draw(self, number: int, max_side: int) -> tuple[Image.Image, str]:
        file, frame = self._pages[number - 1]
        return tracefmt.load_picture(file, max_side, frame), ""

    def text(self, number: int) -> str:
        return ""


def _frame_count(file: Path) -> int:
    """A scanner's TIFF holds many pages. An unreadable file is one page, which fails when it is drawn."""
    with suppress(OSError, Image.DecompressionBombError), Image.open(file) as image:
        return getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
    return 1
