"""Documents to JPEG pages: in worker processes, and each page once."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self
from weakref import WeakValueDictionary

import runkit
from pagescore.documents import Document, PageFolder
from pagescore.pool import Pool, WorkerLost
from pagescore.sources import Source

MAX_SIDE = 1400
SIDE_RANGE = (64, 8192)
PAGE_TIMEOUT = 60.0
PAGE_LIMIT = 100_000
PAGES_PER_JOB = 16


class Renderer:
    """Renders into `out_dir`, where pages are kept by their document's content and their size.

    Use it with `async with`. Workers start only when there is a page to draw.
    """

    def __init__(
        self,
        out_dir: str | Path,
        max_side: int = MAX_SIDE,
        *,
        workers: int | None = None,
        page_timeout: float = PAGE_TIMEOUT,
        password: str | None = None,
        with_text: bool = False,
    ) -> None:
        if not SIDE_RANGE[0] <= max_side <= SIDE_RANGE[1]:
            raise runkit.UserError(f"max_side must be {SIDE_RANGE[0]} to {SIDE_RANGE[1]}, not {max_side}")
        self.out_dir = Path(out_dir)
        self.max_side = max_side
        self.with_text = with_text
        self.pages_drawn = 0
        self._password = password
        self._pool = Pool(workers, page_timeout)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @property
    def workers(self) -> int:
        return self._pool.size

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._pool.close()

    async def render(
        self,
        source: Source | str | Path,
        max_pages: int | None = None,
        *,
        first_pages: int | None = None,
        max_side: int | None = None,
        keep_failed: bool = False,
        on_page: Callable[[], object] = lambda: None,
    ) -> Document:
        """Render the document, or its `first_pages`. `max_side` replaces the renderer's own.

        `on_page` is called after each page that is drawn.
        Raises `runkit.Dropped` for a file that cannot be read or has over `max_pages`. So does a page that
        fails, once the others are stored, unless `keep_failed` asks for it in `Document.failed`.
        """
        max_side = max_side or self.max_side
        source = source if isinstance(source, Source) else Source.at(source)
        try:
            digest = await asyncio.to_thread(source.digest)
            images = source.images()
        except OSError as error:
            raise runkit.Dropped("unreadable file", error.strerror or str(error)) from error
        job = {
            "digest": digest,
            "path": str(source.path),
            "images": None if images is None else [str(image) for image in images],
            "password": self._password,
            "max_side": max_side,
            "with_text": self.with_text,
        }

        # A copy of the document waits here, and then finds its pages drawn.
        async with self._locks.setdefault(digest, asyncio.Lock()):
            folder = PageFolder(self.out_dir / f"{digest[:20]}-{max_side}")
            count = folder.page_count or 0
            # Of what 0.1.0 stored, a lone page may be a cover sheet, and a scan may be squashed.
            if not count or (not folder.inspected and (count == 1 or images is not None)):
                count = await self._inspect(job, folder)
            if count > (limit := max_pages or PAGE_LIMIT):
                raise runkit.Dropped("too many pages", f"it has {count}, and the limit is {limit}")
            numbers = range(1, min(count, first_pages or count) + 1)
            if missing := [number for number in numbers if not folder.has(number, self.with_text)]:
                await self._draw(job, folder, missing, on_page)

        document = folder.document(source.doc_id, digest, numbers, self.with_text)
        if (failed := document.failed) and not keep_failed:
            more = f" (and {len(failed) - 1} more pages)" if len(failed) > 1 else ""
            raise runkit.Dropped("a page failed", f"page {min(failed)} {failed[min(failed)]}{more}")
        return document

    async def _inspect(self, job: dict[str, Any], folder: PageFolder) -> int:
        """Open the document, and count its pages."""
        async with self._pool.worker() as worker:
            await worker.send(job)
            try:
                answer = await worker.receive()
            except WorkerLost as error:
                raise runkit.Dropped("damaged file", f"opening it {error}") from error
        folder.page_count, folder.inspected = answer["page_count"], True
        if folder.records:
            for number in answer["reshaped"]:
                folder.records.pop(number, None)
            folder.save()
        return int(answer["page_count"])

    async def _draw(
        self, job: dict[str, Any], folder: PageFolder, numbers: Sequence[int], on_page: Callable[[], object]
    ) -> None:
        # These are drawn, and lack only their text.
        stored = {number: folder.records[number] for number in numbers if folder.has(number)}

        async def draw_some(pending: deque[int]) -> None:
            while pending:
                async with self._pool.worker() as worker:
                    pages = [(n, str(folder.file(n).absolute()), stored.get(n)) for n in pending]
                    await worker.send(job | {"pages": pages})
                    try:
                        while pending:
                            answer = await worker.receive()
                            record(pending.popleft(), answer)
                    except WorkerLost as error:
                        record(pending.popleft(), {"failure": str(error)})

        def record(number: int, answer: dict[str, Any]) -> None:
            folder.records[number] = answer
            self.pages_drawn += "bytes" in answer and number not in stored
            on_page()

        size = min(PAGES_PER_JOB, -(-len(numbers) // self.workers))
        jobs = [draw_some(deque(numbers[start : start + size])) for start in range(0, len(numbers), size)]
        try:
            outcomes = await asyncio.gather(*jobs, return_exceptions=True)
        finally:
            folder.save()
        for outcome in outcomes:
            if outcome:
                raise outcome
