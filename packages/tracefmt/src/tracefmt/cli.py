"""The `tracefmt` command."""

import dataclasses
import itertools
from pathlib import Path
from typing import Any

import click

import runkit
import tracefmt

file_argument = click.argument("file", type=click.Path(path_type=Path))


@click.group(cls=runkit.Commands)
@click.version_option(package_name="tracemill-tracefmt")
def main() -> None:
    """Check, read, count and export files of training examples."""


@main.command()
@file_argument
@runkit.json_option
def validate(file: Path, as_json: bool) -> None:
    """Check every example and its images. Exits 1 if there is a problem."""
    result = tracefmt.validate_file(file)
    if as_json:
        runkit.print_json(dataclasses.asdict(result))
    else:
        for problem in result.problems:
            click.echo(tracefmt.printable(problem))
        click.echo(f"examples: {result.examples:,}, problems: {result.problem_count:,}")
    if result.problem_count:
        raise SystemExit(1)


@main.command()
@file_argument
@click.option("--id", "ids", multiple=True, help="Show the example with this id. Can be repeated.")
@click.option("-n", "--limit", type=click.IntRange(1), help="How many.  [default: 3; with --html, 20]")
@click.option("--skip", type=click.IntRange(0), default=0, help="Pass over this many first.")
@click.option("--html", type=click.Path(dir_okay=False, path_type=Path), help="Write a web page here.")
@runkit.json_option
def show(
    file: Path, ids: tuple[str, ...], limit: int | None, skip: int, html: Path | None, as_json: bool
) -> None:
    """Print examples, or write them to one self-contained web page with their pictures."""
    if html and html.exists() and html.samefile(file):
        raise runkit.UserError("--html names the example file itself; give another name")
    limit = limit or len(set(ids)) or (20 if html else 3)
    matching = (example for example in tracefmt.read_examples(file) if not ids or example.id in ids)
    examples = list(itertools.islice(matching, skip, skip + limit))
    if len(examples) < limit and (unknown := set(ids) - {example.id for example in examples}):
        raise runkit.UserError(f"{file} has no example with the id {min(unknown)!r}")
    if not examples:
        raise runkit.UserError(f"{file} has no examples" + (f" after the first {skip}" if skip else ""))

    if html:
        cards = [tracefmt.example_card(example, file.parent) for example in examples]
        summary = "" if ids else f"Examples {skip + 1} to {skip + len(cards)}."
        tracefmt.write_review(html, click.format_filename(file.name), cards, summary)
        runkit.note(f"Wrote {html}")
    if as_json:
        runkit.print_json([example.to_row() for example in examples])
    elif not html:
        for example in examples:
            _print_example(example)


def _print_example(example: "tracefmt.Example") -> None:
    click.secho(tracefmt.printable(f"=== {example.id} ==="), bold=True)
    images = iter(example.images)
    for message in example.messages:
        click.secho(f"[{message.role}]", fg="cyan")
        parts = (f" ({next(images)})\n" if part.text is None else part.text for part in message.content)
        click.echo(tracefmt.printable("".join(parts)))
    click.echo()


@main.command()
@file_argument
@runkit.json_option
def stats(file: Path, as_json: bool) -> None:
    """Count examples, images and traces, and give their sizes."""
    summary = tracefmt.summarize(tracefmt.read_examples(file))
    if as_json:
        runkit.print_json(summary)
        return
    sizes, meta = summary.pop("per_example"), summary.pop("meta")
    counts = [(name.replace("_", " "), count) for name, count in summary.items()]
    counts += [
        (tracefmt.printable(runkit.one_line(f"{key} = {value}", 80)), count)
        for key, seen in meta.items()
        for value, count in seen.items()
    ]
    runkit.print_table(file.name, ["", "count"], counts)
    rows = [(name.replace("_", " "), *spread.values()) for name, spread in sizes.items()]
    runkit.print_table("For each example", ["", "min", "median", "mean", "max"], rows)


@main.command()
@file_argument
@click.option(
    "--format",
    "format_",
    type=click.Choice(["parquet", "datasets", "trl", "swift"]),
    default="parquet",
    show_default=True,
    help="parquet or datasets: messages and images. trl: prompt and completion. swift: JSONL for ms-swift.",
)
@click.option("--out", type=click.Path(path_type=Path), help="A new folder.  [default: beside FILE]")
@click.option("--no-think", is_flag=True, help="The same answers, without traces or the control token.")
@runkit.json_option
def export(file: Path, format_: Any, out: Path | None, no_think: bool, as_json: bool) -> None:
    """Write the examples for another tool, with a data card."""
    out = out or file.parent / f"{file.stem}-{format_}{'-no-think' if no_think else ''}"
    count = tracefmt.export(file, out, format_, thinking=not no_think)
    if as_json:
        runkit.print_json({"out": str(out), "format": format_, "examples": count})
    else:
        click.echo(f"Wrote {count:,} examples to {out}")
