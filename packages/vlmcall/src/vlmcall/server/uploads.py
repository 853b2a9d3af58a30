"""Request bodies that hold one image in memory at a time, and a bound on the bytes under way."""

import asyncio
import base64
import contextlib
import functools
import secrets
from collections.abc import AsyncIterator, Iterator
from typing import Any

import aiohttp
import orjson
from aiohttp.abc import AbstractStreamWriter

from vlmcall.messages import Image

# For each server, which has to hold them: about 18 documents of 160 pages.
MAX_BYTES_UNDER_WAY = 512 * 2**20
# A body up to this size is written at once, and is bounded by the number of requests alone.
SMALL_BYTES = 2**20
_PLACE = secrets.token_hex(16)


@functools.lru_cache(maxsize=16)
def _encoded(image: Image, digest: str) -> bytes:
    """A page's questions come together, so it is encoded once. `digest` tells a changed file apart."""
    return base64.b64encode(image.read())


class Upload(aiohttp.Payload):
    """A JSON body in which each `Image` stands for its base64 text. It can be sent more than once."""

    def __init__(self, body: dict[str, Any]) -> None:
        super().__init__(body, content_type="application/json")
        self._images: list[Image] = []
        self._texts = orjson.dumps(body, self._place, orjson.OPT_PASSTHROUGH_DATACLASS).split(_PLACE.encode())
        encoded = (4 * -(-image.byte_count // 3) for image in self._images)
        self._size = self.byte_count = sum(map(len, self._texts)) + sum(encoded)

    def _place(self, image: Image) -> str:
        self._images.append(image)
        return f"data:{image.mime_type};base64,{_PLACE}"

    def _pieces(self) -> Iterator[bytes]:
        for text, image in zip(self._texts, self._images, strict=False):
            yield text
            yield _encoded(image, image.digest)
        yield self._texts[-1]

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return b"".join(self._pieces()).decode(encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        for piece in [b"".join(self._pieces())] if self.byte_count <= SMALL_BYTES else self._pieces():
            await writer.write(piece)


class ByteBudget:
    """Large bodies go in the order that they came. One that is over the whole budget goes alone."""

    def __init__(self) -> None:
        self._taken = 0
        self._queue, self._freed = asyncio.Lock(), asyncio.Event()

    def room_for(self, upload: Upload) -> contextlib.AbstractAsyncContextManager[None]:
        return contextlib.nullcontext() if upload.byte_count <= SMALL_BYTES else self._take(upload.byte_count)

    @contextlib.asynccontextmanager
    async def _take(self, count: int) -> AsyncIterator[None]:
        async with self._queue:
            while self._taken and self._taken + count > MAX_BYTES_UNDER_WAY:
                self._freed.clear()
                await self._freed.wait()
            self._taken += count
        try:
            yield
        finally:
            self._taken -= count
            self._freed.set()
