"""The `lcbench` command."""

from __future__ import annotations

import gc
from collections.abc import Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import runkit

if TYPE_CHECKING:
    from lcbench.comparison import Comparison
    from lcbench.results import Result
    from lcbench.settings import Evaluation

PATH = click.Path(path_type=Path)
STORE_FILE = "replies.sqlite"


_shared_options = runkit.options(
    click.argument("benchmark"),
    click.option("--data", type=PATH, help="The benchmark's file or folder. Default: download it."),
    click.option("--judge", help="The model that reads replies, where the benchmark has one."),
    click.option("--judge-base-url", help="The judge's server, if it is not --base-url."),
    click.option("--judge-api-key-env", metavar="NAME", help="The variable that holds the judge's key."),
    click.option("--limit", type=int, help="Questions to draw; for each task, where there are tasks."),
    click.option("--seed", type=int, help="Decides which questions are drawn. Default: 0."),
    click.option("--task", "tasks", multiple=True, help="Only this task or category; repeatable."),
    click.option("--length", "lengths", multiple=True, help="32k or 128k. Default: both."),
    click.option("--tokenizer", help="Measures the texts that helmet and longbench-v2 cut."),
    click.option("--prompts", type=PATH, help="A TOML file of prompts; see `lcbench prompts`."),
    click.option("--recipe", type=PATH, help="A TOML file of settings, which options override."),
    runkit.json_option,
)


@click.group(cls=runkit.Commands)
@click.version_option(package_name="tracemill-lcbench")
def main() -> None:
    """Long-context and geometry benchmarks, scored by the official rule and by a strict one."""


@main.command()
@_shared_options
@runkit.model_options
@click.option("--out", type=PATH, required=True, help="The folder for replies, scores and the report.")
@click.option("--cot/--no-cot", default=None, help="Put <cot> in the system prompt and allow 48K tokens.")
@click.option("--thinking/--no-thinking", default=None, help="For a hybrid model. Default: its own choice.")
@click.option("--system", help="The system prompt, in place of the benchmark's.")
@click.option("--chat/--no-chat", default=None, help="Ask in chat, with no raw completion or prefill.")
@click.option("--max-pages", type=int, help="Show only a document's first pages.")
@click.option("--max-side", type=int, help="The longest side of an image, in pixels.")
@click.option("--max-tokens", type=int, help="New tokens for each reply.")
@click.option("--max-input-tokens", type=int, help="longbench-v2 loses the middle of a longer prompt.")
@click.option("--pages", type=PATH, help="A folder of rendered pages to share between runs.")
def run(benchmark: str, as_json: bool, **options: Any) -> None:
    """Put a model through BENCHMARK. The same command resumes it, and retries what failed."""
    from lcbench.running import evaluate
    from vlmcall import Models

    settings, store = _settings(**options), options["out"] / STORE_FILE

    async def work() -> Result:
        async with Models(store) as models:
            return await evaluate(benchmark, models, settings)

    _finish(work(), as_json)


@main.command()
@_shared_options
@click.option("--predictions", type=PATH, required=True, help="JSONL: key fields, response, maybe pred.")
@click.option("--base-url", help="The judge's server.")
@runkit.api_key_option
@click.option("--out", type=PATH, help="Keep the scores and a report here, for `lcbench compare`.")
def score(benchmark: str, predictions: Path, as_json: bool, **options: Any) -> None:
    """Score replies that you already have."""
    # Every row lives to the end, so frequent collections would only walk them again and again.
    gc.set_threshold(200_000)
    from lcbench import scoring

    options["judge_base_url"] = options["judge_base_url"] or options["base_url"]
    if options["judge_base_url"] and not options["base_url"]:  # the judge's is the only server here
        options["judge_api_key_env"] = options["judge_api_key_env"] or options["api_key_env"]
    settings = _settings(**options)

    async def work() -> Result:
        if not settings.judge:
            return await scoring.score(benchmark, predictions, settings)
        from vlmcall import Models

        async with Models(settings.out and settings.out / STORE_FILE) as models:
            return await scoring.score(benchmark, predictions, settings, models)

    _finish(work(), as_json)


@main.command()
@click.argument("folders", nargs=-1, required=True, type=PATH, metavar="DIR...")
@click.option("--vary", multiple=True, help="A part of the protocol that may differ, such as cot.")
@click.option("--report", "reports", multiple=True, type=PATH, help="Also write this .md or .html file.")
@runkit.json_option
def compare(
    folders: tuple[Path, ...], vary: tuple[str, ...], reports: tuple[Path, ...], as_json: bool
) -> None:
    """Show runs beside the first. A DIR is one result, or holds one model's results on several benchmarks."""
    from lcbench import comparison

    names = [name.strip().replace("-", "_") for listed in vary for name in listed.split(",")]
    _show(comparison.compare(comparison.load_runs(folders), vary=names), as_json, list(reports))


@main.command("list")
@runkit.json_option
def list_benchmarks(as_json: bool) -> None:
    """Name the benchmarks."""
    import sys

    from lcbench.benchmark import benchmark_names, find_benchmark

    modules = {name: sys.modules[find_benchmark(name).__module__] for name in benchmark_names()}
    about = {name: (module.__doc__ or "").partition("\n")[0] for name, module in modules.items()}
    if as_json:
        runkit.print_json(about)
    else:
        runkit.print_table("Benchmarks", ["Name", "What it is"], about.items())


@main.command()
@click.argument("benchmark")
def prompts(benchmark: str) -> None:
    """Print BENCHMARK's prompts as TOML. Edit them, and give the file to --prompts."""
    import tomlkit

    from lcbench.benchmark import find_benchmark

    templates = find_benchmark(benchmark).templates
    # In literal strings, a pasted prompt's backslashes and quotes need no escaping.
    texts = {name: tomlkit.string(text, literal=True, multiline=True) for name, text in templates.items()}
    click.echo(tomlkit.dumps(texts))


def _settings(
    recipe: Path | None,
    judge: str | None,
    judge_base_url: str | None,
    judge_api_key_env: str | None,
    base_url: str | None,
    api_key_env: str | None,
    model: str | None = None,
    thinking: bool | None = None,
    **options: Any,
) -> Evaluation:
    from lcbench.settings import Evaluation

    stored = runkit.read_toml(recipe) if recipe else {}
    options["lengths"] = tuple(length.lower() for length in options["lengths"])
    given = {name: value for name, value in options.items() if value != ()}
    stored["model"] = own = runkit.with_model_options(stored.get("model"), model, base_url, api_key_env)
    given["model"] = {"thinking": thinking}
    if judge or judge_base_url or (judge_api_key_env and "judge" in stored):
        url = judge_base_url or (None if "judge" in stored else base_url)
        stored["judge"] = runkit.with_model_options(stored.get("judge"), judge, url, judge_api_key_env)
    table = stored.get("judge")
    if isinstance(table, dict) and "api_key_env" in own and table.get("base_url") == own.get("base_url"):
        table.setdefault("api_key_env", own["api_key_env"])  # one server has one key
    return runkit.validate(Evaluation, runkit.overlay(stored, given), recipe or "options")


def _finish(work: Coroutine[None, None, Result], as_json: bool) -> None:
    import asyncio

    from lcbench.results import Incomplete

    failure = None
    try:
        result = asyncio.run(work)
    except Incomplete as error:
        result, failure = error.result, error
    _show(result, as_json, [result.folder / f"report.{kind}" for kind in ("md", "html") if result.folder])
    if failure:
        raise failure
    if as_json and not result.complete:
        runkit.note(f"Incomplete: only {result.scored} of {result.total} rows have a prediction.")


def _show(subject: Result | Comparison, as_json: bool, reports: list[Path]) -> None:
    if as_json:
        runkit.print_json(subject.to_json())
    else:
        from lcbench.report.text import print_report

        print_report(subject)
    for path in reports:
        from lcbench.report.page import write_report

        write_report(subject, path)
        runkit.note(f"Wrote {path}")
