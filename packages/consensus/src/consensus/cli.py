"""The `consensus` command."""

from pathlib import Path

import click

import runkit

MAX_ROWS_SHOWN = 100


class _Commands(runkit.Commands):
    error_exit_code = 2  # 1 means "different"


@click.group(cls=_Commands)
@click.version_option(package_name="tracemill-consensus")
def main() -> None:
    """Are two answers the same, and do enough of them agree?"""


# Unknown options are answers such as -3.
@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("a")
@click.argument("b")
@click.option("--rounding", is_flag=True, help="Grade against a gold: 3.46 matches 2√3, and 25 matches 25%.")
@runkit.json_option
def equal(a: str, b: str, rounding: bool, as_json: bool) -> None:
    """Compare two answers. Exits 0 if they are equal, 1 if they differ and 2 if it cannot tell."""
    from consensus.comparing import compare

    result = compare(a, b, rounding=rounding)
    if as_json:
        runkit.print_json({"equal": result.matches, "verdict": result.verdict, "reason": result.reason})
    else:
        click.echo(f"{result.verdict}: {result.reason}")
    raise SystemExit(0 if result.matches else 1 if result.decided else 2)


@main.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--quorum", type=click.IntRange(min=1), default=8, show_default=True, help="How many must agree."
)
@runkit.json_option
def vote(file: Path, quorum: int, as_json: bool) -> None:
    """Vote on each question in FILE (JSONL, JSON, CSV or .xlsx).

    A row holds a question's `samples` as a list, or one `response` with the `id` of its question.
    """
    from consensus.vote_files import vote_on_file

    report = vote_on_file(file, quorum)
    if as_json:
        runkit.print_json(report)
        return
    rows = [
        (
            row["id"],
            f"{row['agreement']}/{row['samples']}",
            runkit.one_line(row["answer"] or "-"),
            row["unreadable"],
            row["cut_off"],
            row["identical"],
        )
        for row in report["questions"][:MAX_ROWS_SHOWN]
    ]
    total = len(report["questions"])
    title = "Votes" if total == len(rows) else f"The first {len(rows)} votes; --json lists all"
    runkit.print_table(
        title, ["id", "agreement", "accepted answer", "unreadable", "cut off", "identical"], rows
    )
    runkit.print_table("Agreement", ["samples that agree", "questions"], report["histogram"].items())
    click.echo(f"{report['accepted']} of {total} questions reach the quorum of {quorum}")
