"""`lcbench run` beside the reference way of sending MMLongBench-Doc, and `lcbench score` on 10,000 rows.

    uv run python benchmarks/evaluate.py [FOLDER] [--json]

FOLDER holds samples.json and documents/, and defaults to MMLongBench-Doc under TRACEMILL_DATA. Both sides
send every question, with at most 120 pages, to a loopback server that replies at once. The reference renders
each document once at 144 dpi and encodes its pages again for each question, here in one process for each
core. Our times are the whole command's: start-up, rendering, judging and the report. Exits with 1 if a
target is missed.
"""

import base64
import functools
import io
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

import click
import pymupdf
from PIL import Image

import runkit
from runkit import Row

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from fake_server import Chat, FakeServer

MAX_PAGES = 120
TARGET_RATIO = 3
TARGET_SECONDS = 2  # for 10,000 predictions
LCBENCH = Path(sys.executable).with_name("lcbench")
# Each benchmark's data, and real replies where there are some, under TRACEMILL_DATA.
SCORED = {
    "mmlongbench-doc": "mmlongbench-doc/official-scores.jsonl",
    "tablevqa": "model-outputs/tablevqa-gpt4v.jsonl",
    "longbench-v2": "model-outputs/longbench-v2-llama-3.1-8b.jsonl",
    "geoqa": "model-outputs/geoqa-qwen2-vl-7b.jsonl",
}


def render_at_144_dpi(scratch: Path, pdf: Path) -> None:
    with pymupdf.open(pdf) as document:
        for index in range(min(MAX_PAGES, len(document))):
            document[index].get_pixmap(dpi=144).save(scratch / f"{pdf.name}-{index:04}.png")


def send_encoded_again(scratch: Path, url: str, sample: Row) -> None:
    parts: list[Row] = [{"type": "text", "text": sample["question"]}]
    for page in sorted(scratch.glob(f"{sample['doc_id']}-*.png")):
        Image.open(page).save(encoded := io.BytesIO(), "JPEG")
        address = f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
        parts.append({"type": "image_url", "image_url": {"url": address}})
    body = json.dumps({"model": "fake", "messages": [{"role": "user", "content": parts}]})
    urllib.request.urlopen(f"{url}/chat/completions", body.encode()).close()


def reference(folder: Path, scratch: Path, url: str) -> None:
    samples = runkit.read_json(folder / "samples.json")
    pdfs = {folder / "documents" / sample["doc_id"] for sample in samples}
    with multiprocessing.get_context("spawn").Pool(len(os.sched_getaffinity(0))) as pool:
        pool.map(functools.partial(render_at_144_dpi, scratch), sorted(pdfs), chunksize=1)
        pool.map(functools.partial(send_encoded_again, scratch, url), samples, chunksize=1)


def lcbench(*arguments: object) -> Row:
    done = subprocess.run([LCBENCH, *map(str, arguments), "--json"], capture_output=True, check=False)
    if done.returncode:
        raise click.ClickException(done.stderr.decode())
    return json.loads(done.stdout)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def time_sending(folder: Path, scratch: Path) -> Row:
    pages: list[int] = []

    def respond(chat: Chat) -> str:
        pages.append(sum(part["type"] == "image_url" for part in chat.parts))
        return "3" if pages[-1] else '{"answer": "3"}'

    with FakeServer(respond, record=False) as server:
        options = [
            "--data",
            folder,
            "--base-url",
            server.url,
            "--max-pages",
            MAX_PAGES,
            "--out",
            scratch / "run",
        ]
        ours = seconds(lambda: lcbench("run", "mmlongbench-doc", *options))
        sent = sum(pages)
        theirs = seconds(lambda: reference(folder, scratch, server.url))
    if sum(pages) != 2 * sent:
        raise click.ClickException(f"we sent {sent} pages, but the reference sent {sum(pages) - sent}")
    return {"pages_sent": sent, "ours_seconds": ours, "reference_seconds": theirs, "ratio": theirs / ours}


def time_scoring(name: str, source: Path, scratch: Path, count: int) -> float:
    """The source's rows are drawn again and again, each time under a new key."""
    real = [row for _, row in runkit.read_jsonl(source)]
    keys = ("question", "doc_id", "_id", "qa_id", "image_path")
    rows = (
        row | dict.fromkeys(keys, f"row {n}") for n, row in enumerate(random.Random(0).choices(real, k=count))
    )
    runkit.write_jsonl(path := scratch / f"{name}.jsonl", rows)

    def score() -> None:
        if lcbench("score", name, "--data", path, "--predictions", path)["scored"] != count:
            raise click.ClickException(f"{name} left rows without a score")

    return seconds(score)


@click.command(help=__doc__)
@click.argument("folder", required=False, type=click.Path(exists=True, path_type=Path))
@click.option("--data", envvar="TRACEMILL_DATA", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--part", type=click.Choice(["all", "send", "score"]), default="all")
@click.option("--rows", default=10_000, help="Predictions to score.")
@runkit.json_option
def main(folder: Path | None, data: Path, part: str, rows: int, as_json: bool) -> None:
    figures: Row = {}
    with tempfile.TemporaryDirectory() as scratch:
        if part != "score":
            figures |= time_sending(folder or data / "mmlongbench-doc", Path(scratch))
        scoring = {
            name: time_scoring(name, data / source, Path(scratch), rows)
            for name, source in SCORED.items()
            if part != "send"
        }
    figures |= {f"score_{name}_seconds": value for name, value in scoring.items()}
    if as_json:
        runkit.print_json(figures)
    else:
        runkit.print_table(
            "lcbench", ["Figure", "Value"], [(name, round(v, 2)) for name, v in figures.items()]
        )
    is_slow = max(scoring.values(), default=0) > TARGET_SECONDS * max(1, rows / 10_000)
    sys.exit(is_slow or figures.get("ratio", TARGET_RATIO) < TARGET_RATIO)


if __name__ == "__main__":
    main()
