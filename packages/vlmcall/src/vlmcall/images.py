"""How a model in this process reads an image: its pixels, and the size that its processor is asked for."""

import functools
import io
from typing import Any

from PIL import ExifTags, ImageOps, UnidentifiedImageError
from PIL import Image as Pillow

from runkit import one_line
from vlmcall.errors import RequestRefused
from vlmcall.messages import Image

# Their processors would blow every image up to 17 tiles.
TILING_FAMILIES = ("idefics3", "smolvlm")
_SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations


def tiling_options(image_processor: Any, images: list[Image]) -> dict[str, Any]:
    """No more tiles than the largest image fills, unless the processor was saved as it was in training."""
    if not images or getattr(image_processor, "as_trained", False):
        return {}
    tile, most = image_processor.max_image_size["longest_edge"], image_processor.size["longest_edge"]
    longest = max(max(_open(image).size) for image in images)
    return {"size": {"longest_edge": min(most, -(-longest // tile) * tile)}}


def size_of(image: Image) -> tuple[int, int]:
    """The width and height of `pixels_of(image)`."""
    opened = _open(image)
    try:
        is_sideways = opened.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS
    except OSError as error:
        raise RequestRefused("unreadable image", one_line(error)) from error
    return (opened.height, opened.width) if is_sideways else opened.size


def pixels_of(image: Image) -> Pillow.Image:
    """Upright and opaque. Transparent parts go white, as plain conversion would make them black."""
    opened = _open(image)
    try:
        upright = ImageOps.exif_transpose(opened)
        if upright.mode.startswith("I;16"):  # conversion would clip all but the darkest values to white
            upright = upright.convert("I").point(lambda value: value / 257)
        upright = upright.convert("RGBA")
    except OSError as error:
        raise RequestRefused("unreadable image", one_line(error)) from error
    return Pillow.alpha_composite(Pillow.new("RGBA", upright.size, "white"), upright).convert("RGB")


@functools.lru_cache(maxsize=16)
def blank_image(size: tuple[int, int]) -> Image:
    encoded = io.BytesIO()
    Pillow.new("RGB", size, "white").save(encoded, "JPEG")
    return Image(encoded.getvalue())


def _open(image: Image) -> Pillow.Image:
    try:
        return Pillow.open(io.BytesIO(image.read()))
    except (UnidentifiedImageError, Pillow.DecompressionBombError) as error:
        raise RequestRefused("unreadable image", one_line(error)) from error
