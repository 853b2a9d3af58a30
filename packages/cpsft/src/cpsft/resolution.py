"""The sides that images may be lowered to, and an image's size and tokens at each."""

from functools import lru_cache

from cpsft.config import Training
from cpsft.families.base import Family
from cpsft.images import Size, shrunk

SIDE_STEP = 28


class Resolution:
    def __init__(self, family: Family, training: Training) -> None:
        self._family, self._exact = family, training.image_size
        lowest = min(training.min_side, training.max_side)
        self.sides = [*range(training.max_side, lowest, -SIDE_STEP), lowest]
        """Limits on an image's longest side, from the largest."""
        self.grid = lru_cache(maxsize=2**16)(family.grid)
        self.tokens = lru_cache(maxsize=2**16)(self._tokens)

    def resized(self, size: Size, side: int) -> Size:
        return self._exact or shrunk(size, side)

    def canvas(self, side: int, longest: int | None = None) -> int:
        """For images whose files have no side above `longest`. See `Family.canvas`."""
        return self._family.canvas(max(self._exact) if self._exact else min(side, longest or side))

    def _tokens(self, size: Size, side: int, canvas: int) -> int:
        return len(self._family.image_tokens(self.grid(self.resized(size, side), canvas)))
