"""Image files as a person sees them: upright, opaque and in RGB."""

import base64
import io
from pathlib import Path

from PIL import Image, ImageOps


def load_picture(path: Path, max_side: int, frame: int = 0) -> Image.Image:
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


def thumbnail_url(path: Path, max_side: int) -> str:
    jpeg = io.BytesIO()
    load_picture(path, max_side).save(jpeg, "JPEG", quality=70)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
