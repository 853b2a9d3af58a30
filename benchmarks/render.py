"""`pagescore render` beside pdfium to PNG, on the same cores: each page once, at 1400 px, into files.

    uv run python benchmarks/render.py [FOLDER_OF_PDFS] [--json]

The folder defaults to MMLongBench-Doc's documents under TRACEMILL_DATA. Our time is the whole command's,
start-up included. The target is against PNG at Pillow's default compression, as in the paper's pipeline.
pdfium also runs with the fastest PNG level, and with our JPEG settings. Exits with 1 if the target is missed.
"""

import functools
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import pypdfium2

import runkit

MAX_SIDE = 1400
TARGET_RATIO = 3
PAGESCORE = Path(sys.executable).with_name("pagescore")


@functools.lru_cache(maxsize=2)
def open_pdf(path: Path) -> pypdfium2.PdfDocument:
    document = pypdfium2.PdfDocument(path)
    document.init_forms()
    return document


def write_page(out: Path, suffix: str, options: dict[str, int], path: Path, index: int) -> None:
    page = open_pdf(path)[index]
    image = page.render(scale=MAX_SIDE / max(page.get_size()), rev_byteorder=True).to_pil()
    image.save(out / f"{path.stem}-{index}.{suffix}", **options)


def pdfium(pages: list[tuple[Path, int]], out: Path, workers: int, suffix: str, **options: int) -> None:
    out.mkdir()
    with multiprocessing.Pool(workers) as pool:
        pool.starmap(functools.partial(write_page, out, suffix, options), pages, chunksize=16)


def ours(pdfs: list[Path], out: Path, workers: int) -> None:
    options = ["--out", str(out), "--max-side", str(MAX_SIDE), "--workers", str(workers)]
    subprocess.run([PAGESCORE, "render", *pdfs, *options], check=True, stdout=subprocess.DEVNULL)


def measure(work: Callable[[], None], out: Path, pages: int) -> dict[str, float]:
    start = time.perf_counter()
    work()
    seconds = time.perf_counter() - start
    sizes = [file.stat().st_size for file in out.rglob("*") if file.suffix in (".png", ".jpg")]
    if len(sizes) != pages:
        raise click.ClickException(f"{out.name} holds {len(sizes)} pages, not {pages}; are some PDFs copies?")
    return {"seconds": seconds, "pages_per_second": pages / seconds, "kb_per_page": sum(sizes) / pages / 1000}


@click.command()
@click.argument("folder", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--workers", type=click.IntRange(1), default=os.cpu_count(), show_default=True)
@runkit.json_option
def main(folder: Path | None, workers: int, as_json: bool) -> None:
    folder = folder or Path(os.environ.get("TRACEMILL_DATA", ".")) / "mmlongbench-doc/documents"
    pdfs = sorted(folder.glob("*.pdf"))
    if not pdfs:
        raise click.ClickException(f"{folder} holds no PDFs; name a folder, or set TRACEMILL_DATA")
    pages = [(path, index) for path in pdfs for index in range(len(pypdfium2.PdfDocument(path)))]

    with tempfile.TemporaryDirectory() as scratch:
        jpeg, png, fast_png, peer_jpeg = (Path(scratch, name) for name in ("ours", "png", "fast", "jpeg"))
        runs = {
            "pagescore": (lambda: ours(pdfs, jpeg, workers), jpeg),
            "pagescore_again": (lambda: ours(pdfs, jpeg, workers), jpeg),
            "pdfium_png": (lambda: pdfium(pages, png, workers, "png"), png),
            "pdfium_fast_png": (lambda: pdfium(pages, fast_png, workers, "png", compress_level=1), fast_png),
            "pdfium_jpeg": (lambda: pdfium(pages, peer_jpeg, workers, "jpg", quality=90), peer_jpeg),
        }
        results = {name: measure(work, out, len(pages)) for name, (work, out) in runs.items()}

    ratio, fast_ratio, jpeg_ratio = (
        results[peer]["seconds"] / results["pagescore"]["seconds"]
        for peer in ("pdfium_png", "pdfium_fast_png", "pdfium_jpeg")
    )
    if as_json:
        summary = {"ratio": ratio, "fast_png_ratio": fast_ratio, "jpeg_ratio": jpeg_ratio}
        runkit.print_json(summary | {"pages": len(pages), "workers": workers} | results)
    else:
        rows = [(name, *(f"{value:.1f}" for value in result.values())) for name, result in results.items()]
        title = f"{len(pages)} pages: {ratio:.1f}x pdfium to PNG"
        runkit.print_table(title, ["", "seconds", "pages/s", "kB a page"], rows)
    sys.exit(ratio < TARGET_RATIO)


if __name__ == "__main__":
    main()
