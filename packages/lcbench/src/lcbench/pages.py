"""The images of each question, prepared once however many questions show them."""

from __future__ import annotations

import asyncio
import importlib.util
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Self

import PIL.Image
from PIL.ExifTags import Base as ExifTags

import runkit
import tracefmt
from lcbench.benchmark import Question
from runkit import Dropped, UserError
from vlmcall import Image

if TYPE_CHECKING:
    from pagescore import Renderer

SENDABLE = ("JPEG", "PNG", "WEBP")


def files_digest(questions: Sequence[Question]) -> str | None:
    """Identifies the documents and images. Any that is missing is an error, before a model is paid."""
    documents = list(dict.fromkeys(question.document for question in questions if question.document))
    images = list(dict.fromkeys(image for question in questions for image in question.images))
    if missing := [path for path in (*documents, *images) if not path.exists()]:
        more = f" (nor do {len(missing) - 1} more)" if len(missing) > 1 else ""
        raise UserError(f"{missing[0]} does not exist{more}; --data must hold the benchmark's documents too")
    digests = [runkit.file_digest(image) for image in images]
    if documents:
        if not importlib.util.find_spec("pagescore"):
            raise UserError("reading PDFs needs pagescore; install tracemill-lcbench[pdf]")
        from pagescore import Source

        digests += [Source.at(document).digest() for document in documents]
    return runkit.fingerprint(digests)[:16] if digests else None


class Pages:
    """`size` is an exact width and height for images, in place of `max_side`."""

    def __init__(self, folder: Path, max_side: int | None, size: tuple[int, int] | None) -> None:
        self._folder, self._max_side, self._size = folder, max_side, size
        self._documents: dict[tuple[Path, int, int | None], asyncio.Task[tuple[list[Image], int]]] = {}
        self._images: dict[Path, asyncio.Task[Image]] = {}
        self._renderer: Renderer | None = None
        self._cleanup = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        tasks = [*self._documents.values(), *self._images.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._cleanup.aclose()

    async def document(self, path: Path, side: int, first_pages: int | None) -> tuple[list[Image], int]:
        """A document's pages, or its first ones, and the number that it has in all."""
        if (key := (path, side, first_pages)) not in self._documents:
            self._documents[key] = asyncio.create_task(self._render(*key))
        return await self._documents[key]

    async def images(self, paths: Sequence[Path]) -> list[Image]:
        """Image files, each upright, opaque and of the size to send."""
        for path in paths:
            if path not in self._images:
                self._images[path] = asyncio.create_task(asyncio.to_thread(self._fit, path))
        return [await self._images[path] for path in paths]

    async def _render(self, path: Path, side: int, first_pages: int | None) -> tuple[list[Image], int]:
        from pagescore import Renderer

        if self._renderer is None:
            self._renderer = Renderer(self._folder)
            await self._cleanup.enter_async_context(self._renderer)
        try:
            document = await self._renderer.render(path, first_pages=first_pages, max_side=side)
        except Dropped as error:
            raise Dropped(error.reason, f"{path.name}, {error.detail}") from error
        return [Image(page) for page in document.pages], document.page_count

    def _fit(self, path: Path) -> Image:
        try:
            if self._size:
                return Image(tracefmt.png_bytes(path, sys.maxsize, self._size))
            with PIL.Image.open(path) as picture:
                side = min(self._max_side or max(picture.size), max(picture.size))
                if side == max(picture.size) and _looks_the_same_everywhere(picture):
                    return Image(path)
            fitted = self._folder / "images" / f"{runkit.file_digest(path)[:20]}-{side}.jpg"
            smaller = None if fitted.exists() else tracefmt.load_picture(path, side)
        except (OSError, PIL.Image.DecompressionBombError) as error:
            raise Dropped("unreadable image", f"{path}, {error}") from error
        if smaller:
            with runkit.atomic_path(fitted) as partial:
                smaller.save(partial, "JPEG", quality=95)
        return Image(fitted)


def _looks_the_same_everywhere(picture: PIL.Image.Image) -> bool:
    """Some servers turn transparency black, clip 16-bit grey to white, or ignore a photograph's rotation."""
    is_plain = picture.mode in ("RGB", "L", "P", "1") and not picture.has_transparency_data
    return picture.format in SENDABLE and is_plain and picture.getexif().get(ExifTags.Orientation, 1) == 1
