"""The main commands and library calls, on a small input and on one ten times as large.

    uv run python benchmarks/sweep.py [--only TEXT] [--scale N] [--keep DIR] [--json]

A command is timed as a whole process, against a loopback server that replies at once where it needs a model.
A library call is timed alone. Exits with 1 if a time grows much faster than its input.
"""

import asyncio
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import click
from huggingface_hub.constants import HF_HOME

import consensus
import lcbench
import runkit
import tracefmt
import vlmcall
from runkit import Row

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
import sweep_inputs

from fake_server import Chat, FakeServer
from geometry_teacher import Teacher
from processes import command
from teachers import teach

MAX_GROWTH = 1.5
"""Of the time for each unit of input."""
RENDER = "pagescore render documents --out pages"
COMMANDS = {
    "pagescore render": RENDER,
    "pagescore rank": "pagescore rank long.pdf -q one -q two --cache ranked --html ranked.html {server}",
    "longdoc build": "longdoc build documents --questions questions.jsonl --out run {server}",
    "longdoc build, again": "longdoc build documents --questions questions.jsonl --out run {server}",
    "longdoc ask": "longdoc ask long.pdf why {server}",
    "longdoc ask --retrieve": "longdoc ask long.pdf how --retrieve {server}",
    "geothought build": "geothought build problems/problems.jsonl --out geo {server}",
    "geothought solve": "geothought solve problems/0.png 'Find angle 0. [say 0]' {server}",
    "tracefmt validate": "tracefmt validate examples.jsonl",
    "tracefmt stats": "tracefmt stats examples.jsonl",
    "tracefmt show --html": "tracefmt show examples.jsonl --html examples.html",
    "tracefmt export": "tracefmt export examples.jsonl",
    "tracefmt export --format swift": "tracefmt export examples.jsonl --format swift",
    "consensus equal": "consensus equal 2√3 '\\sqrt{{12}}'",
    "consensus vote": "consensus vote votes.jsonl",
    "cpsft plan": "cpsft plan plan.toml",
    "cpsft train": "cpsft train train.toml",
    "taskmerge merge": "taskmerge merge base tuned --alpha 0.25 --out merged",
    "taskmerge merge, an adapter": "taskmerge merge base adapter --alpha 0.25 --out adapted",
    "lcbench run": "lcbench run custom --data questions.jsonl --out evaluated {server}",
    "lcbench score": "lcbench score geoqa --data before.jsonl --predictions before.jsonl --out before",
    "lcbench score, another": "lcbench score geoqa --data after.jsonl --predictions after.jsonl --out after",
    "lcbench compare": "lcbench compare before after --report compared.html",
}


def run_command(line: str, folder: Path, url: str) -> Row:
    name, *arguments = shlex.split(line.format(server=f"--base-url {url}"))
    with (log := folder / "log.txt").open("w") as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            [command(name), *arguments],
            cwd=folder,
            stdout=output,
            stderr=output,
            env=os.environ | {"XDG_CACHE_HOME": str(folder / "cache"), "HF_HOME": HF_HOME},
        )
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"`{line}` failed: {log.read_text()[-1000:]}")
    return {"seconds": time.perf_counter() - start, "cpu_seconds": usage.ru_utime + usage.ru_stime}


def library_calls(folder: Path, url: str) -> dict[str, Callable[[], object]]:
    rows = [row for _, row in runkit.read_jsonl(folder / "after.jsonl")]
    replies, golds = ([row[key] for row in rows] for key in ("response", "ground_truth"))
    examples = folder / "examples.jsonl"

    async def ask() -> None:
        async with vlmcall.Models(folder / "replies.sqlite") as models:
            client = await models.client(vlmcall.ModelSpec(base_url=url))
            await vlmcall.gather(client.reply(vlmcall.Request((vlmcall.user(text),))) for text in replies)

    return {
        "consensus.accuracy_reward": lambda: consensus.accuracy_reward(replies, answer=golds),
        "tracefmt.read_examples, write_examples": lambda: tracefmt.write_examples(
            folder / "copy.jsonl", tracefmt.read_examples(examples)
        ),
        "vlmcall Client.reply": lambda: asyncio.run(ask()),
        "vlmcall Client.reply, stored": lambda: asyncio.run(ask()),
        "lcbench.load_runs, compare": lambda: lcbench.compare(
            lcbench.load_runs([folder / "before", folder / "after"])
        ),
    }


def run_call(call: Callable[[], object]) -> Row:
    start, cpu = time.perf_counter(), time.process_time()
    call()
    return {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu}


def sweep(folder: Path, scale: int, only: str) -> Iterator[tuple[str, Row]]:
    folder.mkdir(parents=True)
    geometry = Teacher()

    def respond(chat: Chat) -> object:
        return geometry(chat) if "Find angle" in chat.text else teach(chat)

    with FakeServer(respond, record=False) as server:
        sweep_inputs.write_documents(folder, scale)
        yield "pagescore render", run_command(RENDER, folder, server.url)
        sweep_inputs.write_examples(folder, scale)
        sweep_inputs.write_geometry(folder, scale)
        sweep_inputs.write_models(folder, scale)
        for name, line in COMMANDS.items():
            if only in name and line != RENDER:
                yield name, run_command(line, folder, server.url)
        for name, call in library_calls(folder, server.url).items():
            if only in name:
                yield name, run_call(call)


@click.command(help=__doc__)
@click.option("--only", default="", help="Only the cases whose name holds this.")
@click.option("--scale", default=10, show_default=True, help="The large input, in small ones.")
@click.option("--keep", type=click.Path(path_type=Path), help="Leave the files in this new folder.")
@runkit.json_option
def main(only: str, scale: int, keep: Path | None, as_json: bool) -> None:
    figures: dict[str, Row] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for size, factor in (("small", 1), ("large", scale)):
            for name, figure in sweep((keep or Path(scratch)).resolve() / size, factor, only):
                figures.setdefault(name, {})[size] = figure
                runkit.note(
                    f"{name}, {size}: {figure['seconds']:.2f} s, {figure['cpu_seconds']:.2f} s of CPU"
                )
    times = {name: [each[size]["seconds"] for size in ("small", "large")] for name, each in figures.items()}
    if as_json:
        runkit.print_json(figures)
    else:
        rows = [[name, *(f"{value:.2f}" for value in pair)] for name, pair in times.items()]
        runkit.print_table("Seconds", ["Case", "Small", "Large"], rows)
    sys.exit(any(large > MAX_GROWTH * scale * small for small, large in times.values()))


if __name__ == "__main__":
    main()
