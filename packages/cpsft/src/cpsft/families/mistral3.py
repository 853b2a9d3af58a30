"""Mistral3 (Mistral Small 3.1): Pixtral's rows of image tokens, each ended by a break token."""

import math
from collections.abc import Collection
from typing import Any

from cpsft.families.base import Family, Grid
from cpsft.images import Size


class Mistral3(Family):
    tower = ("vision_tower", "multi_modal_projector")

    def grid(self, size: Size, canvas: int) -> Grid:
        cell = self.processor.patch_size * self.processor.spatial_merge_size
        excess = max(1, max(size) / self.processor.image_processor.size["longest_edge"])
        columns, rows = (math.ceil(math.floor(side / excess) / cell) for side in size)
        return rows, columns

    def image_settings(self, sizes: Collection[Size], max_side: int, exact: Size | None) -> dict[str, Any]:
        limit = self.processor.image_processor.size["longest_edge"]
        return {"size": {"longest_edge": min(max(exact) if exact else max_side, limit)}}

    def image_text(self, grid: Grid) -> str:
        rows = [self.image_token * grid[1]] * grid[0]
        return f"{self.processor.image_break_token.join(rows)}{self.processor.image_end_token}"
