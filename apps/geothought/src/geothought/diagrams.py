"""Whether two pictures show one diagram, though it was resized or recompressed."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

import tracefmt

SIDE = 64
# A line that only one diagram has differs by half of the darkest ink or more; resampling by about a tenth.
MAX_DIFFERENCE = 0.3

Ink = NDArray[np.float32]


def ink(path: Path) -> Ink:
    """A blurred thumbnail at a fixed contrast, so that thin lines on white count as much as bold ones."""
    picture = tracefmt.load_picture(path, 512).convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    levels = np.asarray(picture.filter(ImageFilter.GaussianBlur(1)), dtype=np.float32).ravel()
    levels -= levels.mean()
    return levels / np.float32(max(float(np.linalg.norm(levels)), 1))


def copies(one: Ink, others: Ink) -> list[int]:
    """The rows of `others` that differ nowhere from `one`. A mean would be lost in the white."""
    darkest = np.maximum(np.abs(others).max(axis=1), np.abs(one).max())
    return [int(row) for row in np.flatnonzero(np.abs(others - one).max(axis=1) <= MAX_DIFFERENCE * darkest)]
