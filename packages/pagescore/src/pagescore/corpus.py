"""Many documents rendered at once, as `pagescore render` does it."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Iterable

import runkit
from pagescore.documents import Document
from pagescore.renderer import Renderer
from pagescore.sources import Source


async def render_all(
    renderer: Renderer, sources: Iterable[Source], max_pages: int | None = None
) -> AsyncGenerator[tuple[Source, Document | runkit.Dropped], None]:
    """Each source in order, with its document or the reason that it has none. See `Document.failed`."""

    async def render(source: Source) -> tuple[Source, Document | runkit.Dropped]:
        try:
            return source, await renderer.render(source, max_pages, keep_failed=True)
        except runkit.Dropped as error:
            return source, error

    ahead: deque[asyncio.Task[tuple[Source, Document | runkit.Dropped]]] = deque()
    try:
        for source in sources:
            ahead.append(asyncio.create_task(render(source)))
            if len(ahead) > 4 * renderer.workers:
                yield await ahead.popleft()
        while ahead:
            yield await ahead.popleft()
    finally:
        for task in ahead:
            task.cancel()
        await asyncio.gather(*ahead, return_exceptions=True)
