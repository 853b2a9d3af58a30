"""Image files as a person sees them: upright, opaque and in RGB."""

import base64
import io
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO, NamedTuple

from PIL import ExifTags, Image, ImageOps

# A fax has 204 by 98, 196 or 391 dots to the inch. Beyond these ratios the stated resolution is a mistake.
_PIXEL_RATIOS = (1.02, 4.5)
_SIDEWAYS = (5, 6, 7, 8)


class Embedded(NamedTuple):
    """A picture for a web page that fetches nothing."""

    number: int
    url: str
    width: int
    height: int


def load_picture(
    path: Path | BinaryIO,
    max_side: int,
    frame: int = 0,
    resample: Image.Resampling = Image.Resampling.LANCZOS,
) -> Image.Image:
    """The image on white and in its true shape, shrunk to `max_side` if it is larger."""
    with Image.open(path) as file:
        file.seek(frame)
        stretch = pixel_shape(file)
        scale = min(1, max_side / max(file.size))
        file.draft(None, (max(1, int(file.width * scale)), max(1, int(file.height * scale))))
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I;16"):
        # convert() would clip all but the darkest 256 values to white.
        image = image.convert("I").point(lambda value: value / 257)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    if stretch != 1:
        size = image.width * max(1, stretch), image.height * max(1, 1 / stretch)
        image = image.resize((round(size[0]), round(size[1])), resample)
    image.thumbnail((max_side, max_side), resample)
    return image


def pixel_shape(file: Image.Image) -> float:
    """How much wider than tall the pixels of an open, unloaded file are, once it is upright."""
    across, down = (float(each) for each in file.info.get("dpi") or file.info.get("resolution") or (1, 1))
    least, most = _PIXEL_RATIOS
    if not (across > 0 and down > 0 and least < max(across / down, down / across) < most):
        return 1
    return across / down if file.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS else down / across


def png_bytes(path: Path, max_side: int, size: tuple[int, int] | None = None) -> bytes:
    """`load_picture`'s image as a PNG file. With `size`, it is then resized to that width and height."""
    picture = load_picture(path, max_side)
    picture.resize(size or picture.size, Image.Resampling.LANCZOS).save(encoded := io.BytesIO(), "PNG")
    return encoded.getvalue()


def embed_pictures(paths: Iterable[Path], max_side: int) -> dict[Path, Embedded]:
    """Each file once, as a JPEG data URL. One that cannot be read is left out."""
    files = list(dict.fromkeys(paths))

    def embed(number: int, path: Path) -> Embedded | None:
        try:
            # A narrower filter than Lanczos is quicker, and enough for a preview.
            image = load_picture(path, max_side, resample=Image.Resampling.HAMMING)
        except OSError:
            return None
        image.save(jpeg := io.BytesIO(), "JPEG", quality=65)
        return Embedded(
            number, f"data:image/jpeg;base64,{base64.b64encode(jpeg.getbuffer()).decode()}", *image.size
        )

    with ThreadPoolExecutor() as pool:
        pictures = pool.map(embed, range(len(files)), files)
        return {path: picture for path, picture in zip(files, pictures, strict=True) if picture}
