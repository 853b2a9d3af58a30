"""Qwen2.5-VL: images at their own resolution, with rotary positions over time, height and width."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from torch import Tensor
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

from cpsft.families.base import Family, Grid, Ints
from cpsft.images import Size
from runkit import Dropped


class Qwen25VL(Family):
    tower = ("visual",)

    def grid(self, size: Size, canvas: int) -> Grid:
        images = self.processor.image_processor
        cell = images.patch_size * images.merge_size
        try:
            height, width = smart_resize(
                size[1], size[0], cell, images.size["shortest_edge"], images.size["longest_edge"]
            )
        except ValueError as error:
            raise Dropped("image too narrow for the model", str(error)) from error
        return height // cell, width // cell

    def image_settings(self, sizes: Collection[Size], max_side: int, exact: Size | None) -> dict[str, Any]:
        # The processor limits an image's area, not its side: so, that of the roomiest shape at `max_side`.
        images = self.processor.image_processor
        cell = (images.patch_size * images.merge_size) ** 2
        squarest = max(min(size) / max(size) for size in sizes)
        tokens = math.prod(self.grid(exact or (max_side, math.ceil(max_side * squarest)), 0))
        least = tokens * cell if exact else images.size["shortest_edge"]
        # Nearly a token to spare, as the processor rounds a shrunk image down.
        return {"size": {"shortest_edge": least, "longest_edge": (tokens + 1) * cell - 1}}

    def image_text(self, grid: Grid) -> str:
        return self.image_token * grid[0] * grid[1]

    def positions(self, tokens: Ints, grids: list[Grid]) -> Ints:
        ids = np.tile(np.arange(len(tokens)), (3, 1))
        places, seen, skipped = np.flatnonzero(tokens == self.image_id), 0, np.zeros(len(tokens) + 1, int)
        for rows, columns in grids:
            start, count = places[seen], rows * columns
            ids[:, start : start + count] = start + np.indices((1, rows, columns)).reshape(3, -1)
            # Text goes on from the image's largest position, not from its token count.
            skipped[start + count] = count - max(rows, columns)
            seen += count
        ids -= skipped.cumsum()[:-1]
        return ids

    def decoder_inputs(
        self, embeddings: Tensor, rows: Tensor, features: Tensor, ids: Tensor
    ) -> dict[str, Any]:
        return super().decoder_inputs(embeddings, rows, features, ids[:, None])
