"""The `pagescore` command."""

from collections.abc import Coroutine
from pathlib import Path
from typing import Any

import click

import runkit

positive = click.IntRange(1)

rendering_options = runkit.options(
    click.option("--max-pages", type=positive, help="Refuse a document with more pages."),
    click.option("--password", envvar="PAGESCORE_PASSWORD", show_envvar=True, help="For locked PDFs."),
    click.option("--workers", type=positive, help="Rendering processes.  [default: one a core]"),
    click.option(
        "--page-timeout",
        type=click.FloatRange(0, 86_400, min_open=True),
        default=60,
        show_default=True,
        help="Seconds after which a page that is being drawn fails.",
    ),
)


@click.group(cls=runkit.Commands)
@click.version_option(package_name="tracemill-pagescore")
def main() -> None:
    """Render documents, and rank their pages for a question."""


@main.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@click.option("--out", required=True, type=click.Path(path_type=Path), help="The folder for the pages.")
@click.option("--max-side", type=int, default=1400, show_default=True, help="The longest side, in pixels.")
@rendering_options
@runkit.json_option
def render(**options: Any) -> None:
    """Render PDFs, folders of PDFs and folders of page images to JPEG pages.

    OUT/documents.jsonl says where each document's pages are. A bad file or page stops no other, and makes the
    exit status 1.
    """
    from pagescore import render_command

    _run(render_command.render(**options))


@main.command()
@click.argument("path", type=click.Path(path_type=Path))
@click.option("-q", "--question", "questions", multiple=True, required=True, help="Can be repeated.")
@runkit.model_options
@click.option("--thinking/--no-thinking", default=None, help="For a hybrid model.  [default: off]")
@click.option("--top-k", type=positive, default=24, show_default=True, help="How many pages to keep.")
@click.option("--threshold", type=float, default=1.0, show_default=True, help="The least score to keep.")
@click.option("--scores-first", is_flag=True, help="Score all pages, then get evidence for the top only.")
@click.option("--temperature", type=float, help="[default: 0.7]")
@click.option("--quotes/--no-quotes", default=None, help="Evidence is copied from the page's text layer.")
@click.option("--seed", type=int, default=0, show_default=True)
@click.option("--max-evidence", type=int, help="In characters; 0 is no limit.  [default: 4000]")
@click.option("--max-tokens", type=positive, help="For each reply.  [default: 16384]")
@click.option("--max-side", type=int, help="In pixels.  [default: 1400]")
@rendering_options
@click.option(
    "--cache",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where pages and replies are kept.  [default: your cache folder]",
)
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write a web page here.")
@runkit.json_option
def rank(**options: Any) -> None:
    """Score each page of a document against each question, and list the best with their evidence.

    Replies are stored, so running it again repeats no model call. The exit status is 1 if a page could not be
    drawn or scored.

    SmolVLM-256M has its own defaults: short quotes as evidence, temperature 0 and, on a CPU, 512 px pages.
    """
    from pagescore import rank_command

    _run(rank_command.rank(**options))


def _run(command: Coroutine[Any, Any, bool]) -> None:
    import asyncio  # slow, and --help does without it

    if not asyncio.run(command):
        raise SystemExit(1)
