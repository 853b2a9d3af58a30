import asyncio
import errno
import shutil
import subprocess
import sys
import time
import zlib
from pathlib import Path

import pytest
from PIL import Image

import runkit
from made_pdfs import BLACK_SQUARE, numbered_pdf, page, pdf, stream
from pagescore import Renderer, find_documents, pool

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def three_pages(tmp_path):
    path = tmp_path / "three.pdf"
    path.write_bytes(numbered_pdf(3))
    return path


def start_workers_with(monkeypatch, code):
    imports = "import os\nfrom pagescore import worker\nfrom pagescore.scans import Scans"
    script = f"{imports}\ndraw = Scans.draw\n{code}\nworker.main()"
    monkeypatch.setattr(pool, "WORKER_COMMAND", (sys.executable, "-c", script))


def forbid_workers(monkeypatch):
    monkeypatch.setattr(pool, "WORKER_COMMAND", ("a worker must not start",))


async def test_each_page_is_drawn_once_and_then_needs_no_worker(three_pages, tmp_path, monkeypatch):
    copy = shutil.copy(three_pages, tmp_path / "copy.pdf")
    async with Renderer(tmp_path / "out", 256) as renderer:
        start = await renderer.render(three_pages, first_pages=1)
        assert (len(start.pages), start.page_count, renderer.pages_drawn) == (1, 3, 1)
        first, second = await asyncio.gather(renderer.render(three_pages), renderer.render(copy))
        assert (first.pages, renderer.pages_drawn) == (second.pages, 3)

        whole = first.pages[1].read_bytes()
        first.pages[1].write_bytes(whole[:100])
        first.pages[2].unlink()
        await renderer.render(three_pages)
        assert (first.pages[1].read_bytes(), renderer.pages_drawn) == (whole, 5)

        Path(copy).write_bytes(numbered_pdf(2))
        assert len((await renderer.render(copy)).pages) == 2

    forbid_workers(monkeypatch)
    async with Renderer(tmp_path / "out", 256) as renderer:
        assert await renderer.render(three_pages) == first
        with pytest.raises(runkit.Dropped, match="it has 3, and the limit is 2"):
            await renderer.render(three_pages, max_pages=2)


async def test_text_is_added_without_drawing_again_and_then_kept(three_pages, scans, tmp_path, monkeypatch):
    async with Renderer(tmp_path / "out", 64, workers=1) as renderer:
        assert (await renderer.render(three_pages, first_pages=2)).texts == ()
    for newly_drawn in (4, 0):
        async with Renderer(tmp_path / "out", 64, workers=1, with_text=True) as renderer:
            assert (await renderer.render(three_pages)).texts == tuple(f"This is page {n}" for n in (1, 2, 3))
            assert (await renderer.render(scans)).texts == ("", "", "")
        assert renderer.pages_drawn == newly_drawn
        forbid_workers(monkeypatch)


async def test_a_damaged_page_is_remembered(tmp_path, monkeypatch):
    path = tmp_path / "torn.pdf"
    path.write_bytes(pdf(page(), page(stream_entries=b"/Filter /FlateDecode")))
    for _ in range(2):
        async with Renderer(tmp_path, 64, workers=1) as renderer:
            with pytest.raises(runkit.Dropped, match="page 2 is damaged"):
                await renderer.render(path)
        forbid_workers(monkeypatch)


async def test_pages_stored_in_format_1_are_reused(three_pages, tmp_path, monkeypatch):
    folder = tmp_path / f"{runkit.file_digest(three_pages)[:20]}-1400"
    folder.mkdir()
    shutil.copy(FIXTURES / "pages-v1.json", folder / "pages.json")
    for number in (1, 2, 3):
        (folder / f"{number:04}.jpg").write_bytes(b"jpeg")
    forbid_workers(monkeypatch)
    async with Renderer(tmp_path) as renderer:
        document = await renderer.render(three_pages)
    assert (document.blank, document.warnings, len(document.pages)) == ({2}, {3: "a font is missing"}, 3)


async def test_a_page_that_hangs_fails_alone_and_stalls_nothing_else(tmp_path):
    # Each of twelve forms draws the next ten times.
    form = b"/Subtype /Form /BBox [0 0 300 200] /Resources << /XObject << /X %d 0 R >> >>"
    forms = [stream(b"/X Do " * 10 * (level < 12), form % (level + 4)) for level in range(13)]
    path = tmp_path / "slow.pdf"
    path.write_bytes(pdf(page(), page(b"/X Do", resources=b"/XObject << /X 3 0 R >>"), page(), objects=forms))

    async with Renderer(tmp_path, 256, workers=1, page_timeout=1.5) as renderer:
        rendering, ticks = asyncio.create_task(renderer.render(path, keep_failed=True)), 0
        while not rendering.done():
            await asyncio.sleep(0.01)
            ticks += 1
    assert rendering.result().failed == {2: "took over 1.5 s"}
    assert [file.exists() for file in rendering.result().pages] == [True, False, True]
    assert ticks > 20


@pytest.fixture
def scans(tmp_path):
    (tmp_path / "scans").mkdir()
    for number in (1, 2, 3):
        Image.new("L", (64, 64), number).save(tmp_path / f"scans/{number}.png")
    return tmp_path / "scans"


async def test_time_that_the_caller_spends_elsewhere_is_not_blamed_on_a_page(scans, tmp_path, monkeypatch):
    slow = "import time\nScans.draw = lambda self, n, side: time.sleep(0.1) or draw(self, n, side)"
    start_workers_with(monkeypatch, slow)
    loop, pauses = asyncio.get_running_loop(), [1.2, 0, 0]
    async with Renderer(tmp_path / "out", workers=1, page_timeout=1) as renderer:
        document = await renderer.render(
            scans, keep_failed=True, on_page=lambda: loop.call_soon(time.sleep, pauses.pop(0))
        )
    assert document.failed == {}


async def test_a_page_that_kills_its_worker_fails_alone_and_is_tried_again_later(
    scans, tmp_path, monkeypatch
):
    die = "Scans.draw = lambda self, n, side: os._exit(9) if n == 2 else draw(self, n, side)"
    with monkeypatch.context() as patch:
        start_workers_with(patch, die)
        async with Renderer(tmp_path / "out", workers=1) as renderer:
            with pytest.raises(runkit.Dropped, match=r"page 2 crashed the renderer \(exit status 9\)"):
                await renderer.render(scans)
    assert renderer.pages_drawn == 2
    async with Renderer(tmp_path / "out") as renderer:
        assert list((await renderer.render(scans)).drawn) == [1, 2, 3]
    assert renderer.pages_drawn == 1


@pytest.mark.skipif(sys.platform != "linux", reason="the memory limit is set on Linux only")
async def test_a_page_that_wants_too_much_memory_fails_alone(scans, tmp_path, monkeypatch):
    greedy = "Scans.draw = lambda self, n, side: bytes(5 * 2**30) if n == 2 else draw(self, n, side)"
    start_workers_with(monkeypatch, greedy)
    async with Renderer(tmp_path / "out", workers=1) as renderer:
        document = await renderer.render(scans, keep_failed=True)
    assert document.failed == {2: "cannot be drawn (MemoryError)"}


async def test_a_full_disk_is_not_blamed_on_the_document(scans, tmp_path, monkeypatch):
    start_workers_with(
        monkeypatch,
        "import pathlib\npathlib.Path.write_bytes = lambda *_: open('/dev/full', 'wb', 0).write(b'x')",
    )
    async with Renderer(tmp_path / "out", workers=1) as renderer:
        with pytest.raises(OSError, match="No space") as raised:
            await renderer.render(scans)
    assert raised.value.errno == errno.ENOSPC


async def test_a_worker_that_cannot_start_is_not_blamed_on_the_document(three_pages, tmp_path, monkeypatch):
    start_workers_with(monkeypatch, "import sys\nsys.modules['pymupdf'] = None")
    async with Renderer(tmp_path / "out") as renderer:
        with pytest.raises(runkit.UserError, match="pymupdf") as raised:
            await renderer.render(three_pages)
    assert not isinstance(raised.value, runkit.Dropped)


async def test_a_cancelled_render_leaves_no_answers_for_the_next(scans, tmp_path):
    async with Renderer(tmp_path / "out", workers=1) as renderer:
        task = asyncio.create_task(renderer.render(scans, on_page=lambda: task.cancel()))
        with pytest.raises(asyncio.CancelledError):
            await task
        assert (await renderer.render(scans / "3.png")).page_count == 1


def test_a_plain_script_renders_without_a_main_guard_or_pymupdf_in_its_process(three_pages):
    script = three_pages.with_name("script.py")
    script.write_text(
        "import asyncio, sys, pagescore\n"
        "async def go():\n"
        "    async with pagescore.Renderer('out', 64, workers=1) as renderer:\n"
        "        print(len((await renderer.render('three.pdf')).pages), 'pymupdf' in sys.modules)\n"
        "asyncio.run(go())"
    )
    done = subprocess.run([sys.executable, script], cwd=script.parent, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("3 False\n", "")


def test_ids_are_unique_and_do_not_depend_on_order(tmp_path):
    paths = [tmp_path / name for name in ("x/a/report.pdf", "y/a/report.pdf", "y/a/other.pdf")]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    expected = dict(zip(("x/a/report.pdf", "y/a/report.pdf", "other.pdf"), paths, strict=True))
    for named in (paths, paths[::-1], paths * 2, [tmp_path / "x/a", tmp_path / "y/a"]):
        assert {source.doc_id: source.path for source in find_documents(named)} == expected


def test_a_missing_path_or_an_empty_folder_is_an_error(tmp_path):
    with pytest.raises(runkit.UserError, match=r"nothing\.pdf does not exist"):
        find_documents([tmp_path / "nothing.pdf"])
    with pytest.raises(runkit.UserError, match="holds no PDFs"):
        find_documents([tmp_path])


async def test_a_folder_that_cannot_be_listed_fails_alone(three_pages, tmp_path, monkeypatch):
    (tmp_path / "lost+found").mkdir()
    iterdir = Path.iterdir

    def listing(folder):
        if folder.name == "lost+found":
            raise PermissionError(errno.EACCES, "Permission denied")
        return iterdir(folder)

    monkeypatch.setattr(Path, "iterdir", listing)
    readable, locked = find_documents([tmp_path])
    assert readable.path == three_pages
    with pytest.raises(runkit.Dropped, match="unreadable file: Permission denied"):
        await Renderer(tmp_path / "out").render(locked)


async def test_a_fault_that_the_page_before_had_too_is_no_blank_page(tmp_path):
    content = zlib.compress(BLACK_SQUARE + b" " * 99, level=0)
    partly, wholly = (page(content[:end], stream_entries=b"/Filter /FlateDecode") for end in (-20, 5))
    (tmp_path / "cut.pdf").write_bytes(pdf(partly, wholly))
    async with Renderer(tmp_path / "out", 100, workers=1, with_text=True) as renderer:
        document = await renderer.render(tmp_path / "cut.pdf", keep_failed=True)
    assert (list(document.warnings), list(document.failed)) == ([1], [2])
