"""A worker process. It reads one JSON job a line, and answers with one line for each page.

A job without `pages` asks for the page count.
"""

import contextlib
import faulthandler
import functools
import io
import json
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

from PIL import Image, ImageOps

import runkit

JPEG_QUALITY = 90
# Qwen's image processors refuse sides in a ratio over 200, and some refuse a side under one patch.
MAX_ASPECT_RATIO = 50
MIN_SIDE = 32
MAX_TEXT_CHARACTERS = 200_000
MAX_MEMORY_BYTES = 4 * 2**30


class Pages(Protocol):
    page_count: int
    reshaped: frozenset[int]
    """The pages whose pixels are not square."""

    def draw(self, number: int, max_side: int) -> tuple[Image.Image, str]: ...

    def text(self, number: int) -> str: ...


@functools.lru_cache(maxsize=4)
def _open(digest: str, path: str, images: tuple[str, ...] | None, password: str | None) -> Pages:
    """`digest` is there for the cache, which must miss when a file has changed."""
    if images is not None:
        from pagescore.scans import Scans

        return Scans([Path(image) for image in images])
    from pagescore.pdf import Pdf

    return Pdf(Path(path), password)


def _answer(job: dict[str, Any]) -> Iterator[dict[str, Any]]:
    images = None if job["images"] is None else tuple(job["images"])
    try:
        pages = _open(job["digest"], job["path"], images, job["password"])
        if "pages" not in job:
            yield {"page_count": pages.page_count, "reshaped": sorted(pages.reshaped)}
        for number, target, stored in job.get("pages", ()):
            record = stored or _write_page(pages, number, job["max_side"], Path(target))
            yield _with_text(record, pages, number) if job["with_text"] and "bytes" in record else record
    except runkit.Dropped as error:
        yield {"dropped": [error.reason, error.detail]}
    except ImportError as error:
        yield {"broken": str(error)}
    except OSError as error:
        yield {"os_error": [error.errno, error.strerror, error.filename]}


def _write_page(pages: Pages, number: int, max_side: int, target: Path) -> dict[str, Any]:
    try:
        image, warning = pages.draw(number, max_side)
    except Exception as error:  # noqa: BLE001  (decoders raise all kinds, and the page must fail alone)
        return {"failure": f"cannot be drawn ({runkit.one_line(error, 160)})"}
    warning = runkit.one_line(warning, 160) if warning else ""
    blank = image.getcolors(maxcolors=1) is not None
    if blank and warning:
        return {"failure": f"is damaged, and nothing of it can be drawn ({warning})", "final": True}

    jpeg = io.BytesIO()
    _padded(image).save(jpeg, "JPEG", quality=JPEG_QUALITY)
    with runkit.atomic_path(target) as partial:
        return {"bytes": partial.write_bytes(jpeg.getbuffer()), "blank": blank, "warning": warning}


def _with_text(record: dict[str, Any], pages: Pages, number: int) -> dict[str, Any]:
    try:
        return record | {"text": pages.text(number)[:MAX_TEXT_CHARACTERS]}
    except Exception as error:  # noqa: BLE001
        return {"failure": f"has text that cannot be read ({runkit.one_line(error, 160)})"}


def _padded(image: Image.Image) -> Image.Image:
    least = max(MIN_SIDE, -(-max(image.size) // MAX_ASPECT_RATIO))
    right, bottom = (max(0, least - side) for side in image.size)
    return ImageOps.expand(image, (0, 0, right, bottom), "white") if right or bottom else image


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
    if sys.platform == "linux":
        import resource

        # A page that wants all memory fails by itself, before the system picks a process to kill.
        with contextlib.suppress(ValueError):  # the limit is lower already
            resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    # Keep the pipe to ourselves: libraries print to standard output.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    for line in sys.stdin:
        job = json.loads(line)
        # A stuck page must not outlive a parent that was killed.
        faulthandler.dump_traceback_later(2 * job["timeout"] * (len(job.get("pages", ())) + 1), exit=True)
        try:
            for answer in _answer(job):
                print(json.dumps(answer), file=answers)
        except BrokenPipeError:
            os._exit(0)
        faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    main()
