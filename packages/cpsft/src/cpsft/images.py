"""Image files: their sizes, read from the header alone, and their pixels at the size to train on."""

import sys
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from runkit import Dropped, UserError, one_line
from tracefmt import load_picture

Size = tuple[int, int]
"""Width and height."""

_SIDEWAYS = (5, 6, 7, 8)
_METADATA = {"exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp"}


class View(NamedTuple):
    """An image as the model sees it. Equal views have equal features."""

    path: str
    size: Size
    canvas: int
    """What the family needs to know of the conversation's other images; see `Family.canvas`."""


@lru_cache(maxsize=2**17)
def read_size(path: str) -> Size:
    """The size of the upright image."""
    try:
        with Image.open(path) as image:
            # A TIFF's size is upright already, and a PNG's own getexif would decode it to look for more.
            tagged = image.format != "TIFF" and not _METADATA.isdisjoint(image.info)
            sideways = tagged and Image.Image.getexif(image).get(ExifTags.Base.Orientation) in _SIDEWAYS
            return (image.height, image.width) if sideways else image.size
    except FileNotFoundError as error:
        raise UserError(f"image {path} does not exist; paths are relative to the example file") from error
    except (UnidentifiedImageError, Image.DecompressionBombError) as error:
        raise Dropped("unreadable image", path) from error


@lru_cache(maxsize=2**16)
def shrunk(size: Size, side: int) -> Size:
    """`size` with its longest side at most `side`."""
    scale = min(1, side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def load_image(path: str, size: Size) -> Image.Image:
    try:
        picture = load_picture(Path(path), sys.maxsize)
    except OSError as error:
        raise UserError(f"image {path} cannot be decoded ({one_line(error)}); replace it") from error
    if picture.size != (planned := read_size(path)):
        # A PNG may give its turn after its pixels, where planning does not look.
        picture = ImageOps.pad(picture, planned, Image.Resampling.LANCZOS, "white")
    return picture.resize(size, Image.Resampling.LANCZOS)
