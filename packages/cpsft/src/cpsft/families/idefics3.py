"""Idefics3 and SmolVLM: square tiles, then the whole image as one more."""

import math
from typing import Any

from cpsft.families.base import Family, Grid
from cpsft.images import Size


class Idefics3(Family):
    decoder = "text_model"
    tower = ("vision_model", "connector")

    @property
    def _tile(self) -> int:
        return int(self.processor.image_processor.max_image_size["longest_edge"])

    def canvas(self, longest_side: int) -> int:
        # Left alone, the processor would scale a one-tile page up to 17 tiles.
        limit: int = self.processor.image_processor.size["longest_edge"]
        return min(math.ceil(longest_side / self._tile) * self._tile, limit)

    def image_options(self, canvas: int) -> dict[str, Any]:
        return {"size": {"longest_edge": canvas}}

    def grid(self, size: Size, canvas: int) -> Grid:
        if canvas <= self._tile or not self.processor.image_processor.do_image_splitting:
            return 0, 0
        # The processor's two resizes, with its rounding: to the canvas with even sides, then to whole tiles.
        short = _short_side(size, canvas)
        short = max(1, short + short % 2)
        resized = (canvas, short) if size[0] >= size[1] else (short, canvas)
        along = math.ceil(canvas / self._tile)
        across = math.ceil(_short_side(resized, along * self._tile) / self._tile)
        return (across, along) if size[0] >= size[1] else (along, across)

    def image_text(self, grid: Grid) -> str:
        edge, tile = self.processor.fake_image_token, self.image_token * self.processor.image_seq_len
        rows = [
            "".join(f"{edge}<row_{row + 1}_col_{column + 1}>{tile}" for column in range(grid[1])) + "\n"
            for row in range(grid[0])
        ]
        return "\n".join(filter(None, ["".join(rows), f"{edge}<global-img>{tile}{edge}"]))


def _short_side(size: Size, long_side: int) -> int:
    ratio = size[0] / size[1]
    return int(long_side / ratio if ratio >= 1 else long_side * ratio)
