"""InternVL3: tiles chosen by an image's aspect ratio, and a thumbnail."""

from typing import Any

from cpsft.families.base import Family, Grid
from cpsft.images import Size


class InternVL(Family):
    tower = ("vision_tower", "multi_modal_projector")

    def image_options(self, canvas: int) -> dict[str, Any]:
        return {"crop_to_patches": True}

    def grid(self, size: Size, canvas: int) -> Grid:
        images = self.processor.image_processor
        return 1, images.get_number_of_image_patches(size[1], size[0], self.image_options(canvas))

    def image_text(self, grid: Grid) -> str:
        tiles = self.image_token * self.processor.image_seq_length * grid[1]
        return f"{self.processor.start_image_token}{tiles}{self.processor.end_image_token}"
