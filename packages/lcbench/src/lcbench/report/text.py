"""The report in the terminal and as Markdown."""

import re

import click

import runkit
from lcbench.comparison import Comparison
from lcbench.report.tables import Table, as_comparison, benchmark_tables, notes, overview
from lcbench.results import Result
from tracefmt import printable

TERMINAL_DIFFERENCES, MARKDOWN_DIFFERENCES = 5, 50

_MARKUP = re.compile(r"[\\`*|<>&$~\[\]]|(?<![^\W_])_|_(?![^\W_])")


def print_report(subject: Result | Comparison) -> None:
    comparison = as_comparison(subject)
    for name in comparison.results:
        for table in benchmark_tables(comparison, name, TERMINAL_DIFFERENCES):
            _print_table(table)
        for note in notes(comparison, name):
            click.echo(printable(note))
    for table in overview(comparison):
        _print_table(table)


def _print_table(table: Table) -> None:
    columns, *rows = (list(map(printable, row)) for row in (table.columns, *table.rows))
    runkit.print_table(table.title, columns, rows)


def markdown_report(subject: Result | Comparison) -> str:
    comparison = as_comparison(subject)
    blocks = ["# Evaluation", *(_table(table, "##") for table in overview(comparison))]
    for name in comparison.results:
        blocks += [f"## {name}", *(f"> {_escape(note)}" for note in notes(comparison, name))]
        blocks += [_table(table, "###") for table in benchmark_tables(comparison, name, MARKDOWN_DIFFERENCES)]
    return "\n\n".join(blocks) + "\n"


def _table(table: Table, heading: str) -> str:
    header, *rows = ([_escape(cell) for cell in row] for row in (table.columns, *table.rows))
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
    return "\n".join([f"{heading} {_escape(table.title)}", "", *lines])


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(" ".join(text.split())))
