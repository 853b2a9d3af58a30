"""`longdoc build` against an instant server on loopback, which shares the machine's cores.

speed:  the whole command on the MMLongBench-Doc PDFs and questions under TRACEMILL_DATA, beside the paper's
        way on a sample of the same pairs: pdfium to PNG for each pair of page and question, on all cores.
client: page requests a second through vlmcall alone, each stored.
scale:  time and peak memory for 100 and 1,000 documents.
"""

import argparse
import asyncio
import base64
import http.client
import io
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

import pypdfium2

import vlmcall

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from fake_server import FakeServer
from processes import command
from teachers import write_pdf

TARGETS = {"ratio": 10, "client_requests_per_second": 300}
LIMITS = {"memory_growth": 1.2, "time_growth": 11}
PEER_PAIRS = 200
CLIENT_REQUESTS = 4000
# A child's peak memory starts from its parent's, so a small process stands between.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def respond(chat):
    if "response_format" in chat.body:
        return json.dumps(
            {
                "evidence": "The table gives the totals by year. " * 8,
                "relevance_score": chat.body["seed"] % 11,
            }
        )
    return f"What is item {chat.body['seed']}?"


def serve(urls):
    with FakeServer(respond, record=False) as server:
        urls.put(server.url)
        time.sleep(3600)


def build(url, *arguments):
    """Seconds, the largest process's peak megabytes, and the summary."""
    longdoc = [command("longdoc"), "build", *arguments, "--base-url", url, "--json"]
    done = subprocess.run([sys.executable, "-c", MEASURE, *longdoc], stdout=subprocess.PIPE, check=True)
    *summary, figures = done.stdout.splitlines()
    seconds, kilobytes = map(float, figures.split())
    return seconds, kilobytes / 1024, json.loads(b"".join(summary))


def papers_way(job):
    url, path, page_index, question = job
    with pypdfium2.PdfDocument(path) as pdf:
        page = pdf[page_index]
        # Its own size, which is smaller than our 1400.
        image = page.render(scale=1280 / max(page.get_size())).to_pil()
    encoded = io.BytesIO()
    image.save(encoded, "PNG")
    part = {
        "type": "image_url",
        "image_url": {"url": "data:image/png;base64," + base64.b64encode(encoded.getvalue()).decode()},
    }
    body = {
        "model": "fake",
        "seed": 0,
        "messages": [{"role": "user", "content": [part, {"type": "text", "text": question}]}],
    }
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.request("POST", "/v1/chat/completions", json.dumps(body))
    return connection.getresponse().status


def speed(url, folder):
    data = Path(os.environ["TRACEMILL_DATA"], "mmlongbench-doc")
    rows = json.loads((data / "samples.json").read_text())
    questions = [{"doc_id": row["doc_id"], "question": row["question"]} for row in rows]
    (folder / "questions.json").write_text(json.dumps(questions))
    (folder / "recipe.toml").write_text("[pages]\nmax_pages = 500")
    options = ["--questions", folder / "questions.json", "--recipe", folder / "recipe.toml"]
    seconds, _, summary = build(url, data / "documents", "--out", folder / "run", *options)
    again, _, _ = build(url, "--out", folder / "run")
    pairs = summary["spending"]["extractor"]["calls"]

    paths = [data / "documents" / row["doc_id"] for row in questions]
    jobs = [
        (url, path, index, row["question"])
        for path, row in zip(paths, questions, strict=True)
        for index in range(len(pypdfium2.PdfDocument(path)))
    ]
    with multiprocessing.Pool() as pool:
        start = time.perf_counter()
        statuses = pool.map(papers_way, random.Random(0).sample(jobs, PEER_PAIRS), chunksize=1)
        peer_rate = statuses.count(200) / (time.perf_counter() - start)
    return {
        "ratio": pairs / seconds / peer_rate,
        "pairs": pairs,
        "pairs_per_second": pairs / seconds,
        "papers_way_pairs_per_second": peer_rate,
        "finished_build_again_seconds": again,
    }


async def client(url, folder):
    pages = [vlmcall.Image(path) for path in sorted((folder / "run/data/pages").glob("*/*.jpg"))]
    pages = random.Random(0).sample(pages, CLIENT_REQUESTS // 8)
    async with vlmcall.Models(folder / "client.sqlite") as models:
        client = await models.client(vlmcall.ModelSpec(base_url=url))
        start = time.perf_counter()
        requests = (
            vlmcall.Request((vlmcall.user(page, f"Question {n}"),)) for page in pages for n in range(8)
        )
        replies = await vlmcall.gather(map(client.reply, requests))
        return {"client_requests_per_second": len(replies) / (time.perf_counter() - start)}


def scale(url, folder):
    (folder / "small.toml").write_text("[pages]\nmax_side = 256\n[questions]\nper_document = 4")
    figures = {}
    for count in (100, 1000):
        for number in range(count):
            write_pdf(folder / f"pdfs-{count}" / f"{number}.pdf", pages=4)
        options = ["--out", folder / f"run-{count}", "--recipe", folder / "small.toml"]
        figures[f"seconds_{count}"], figures[f"megabytes_{count}"], _ = build(
            url, folder / f"pdfs-{count}", *options
        )
    return figures | {
        "memory_growth": figures["megabytes_1000"] / figures["megabytes_100"],
        "time_growth": figures["seconds_1000"] / figures["seconds_100"],
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", choices=["speed", "scale"])
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.only != "scale" and not os.environ.get("TRACEMILL_DATA"):
        sys.exit("set TRACEMILL_DATA to the folder that holds mmlongbench-doc, or give --only scale")
    urls = multiprocessing.Queue()
    multiprocessing.Process(target=serve, args=(urls,), daemon=True).start()
    url, figures = urls.get(), {}
    with tempfile.TemporaryDirectory() as scratch:
        if options.only != "speed":
            figures |= scale(url, Path(scratch))
        if options.only != "scale":
            figures |= speed(url, Path(scratch))
            figures |= asyncio.run(client(url, Path(scratch)))
    figures = {name: round(value, 2) for name, value in figures.items()}
    missed = [name for name, least in TARGETS.items() if figures.get(name, least) < least]
    missed += [name for name, most in LIMITS.items() if figures.get(name, most) > most]
    figures["missed"] = missed
    print(
        json.dumps(figures)
        if options.json
        else "\n".join(f"{name}: {value}" for name, value in figures.items())
    )
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
