"""What a person sees: progress and notes on standard error, tables on standard output."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from tqdm import tqdm


def progress(description: str, total: float | None, unit: str, shown: bool = True) -> "tqdm[Any]":
    """A bar with the time left. Work that ends at once shows none, and in a log file it writes rarely."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        mininterval=interval,
        smoothing=0.05,
        delay=2,
        disable=not shown,
    )


def note(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    # Only here, as rich is slow to import and a progress bar does not need it.
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(title=Text(title), title_justify="left", box=box.SIMPLE_HEAD, min_width=len(title))
    for column in columns:
        table.add_column(Text(column), overflow="fold")
    for row in rows:
        # Text() keeps brackets in a document's words from being read as rich markup.
        table.add_row(*(Text(str(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 160).print(table)
