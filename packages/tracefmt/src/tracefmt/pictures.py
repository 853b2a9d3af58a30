"""Image files as a person sees them: upright, opaque and in RGB."""

from pathlib import Path
from typing import BinaryIO

from PIL import Image, ImageOps


def load_picture(path: Path | BinaryIO, max_side: int, frame: int = 0) -> Image.Image:
    """The image on white, shrunk to `max_side` if it is larger."""
    with Image.open(path) as file:
        file.seek(frame)
        scale = min(1, max_side / max(file.size))
        file.draft(None, (max(1, int(file.width * scale)), max(1, int(file.height * scale))))
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I;16"):
        # convert() would clip all but the darkest 256 values to white.
        image = image.convert("I").point(lambda value: value / 257)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    image.thumbnail((max_side, max_side), Image.Resampling.LANCZOS)
    return image
