"""A run's input tables, as people save them: JSONL, a JSON list, or CSV with any usual separator."""

import csv
import functools
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from runkit.errors import UserError
from runkit.files import Row, open_text, read_json, read_jsonl

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 50
MAX_CELL_CHARACTERS = 2**30  # benchmark TSV files hold a whole PDF in one cell


def read_rows(
    path: Path, required: Sequence[str], aliases: Mapping[str, str] | None = None
) -> Iterator[tuple[int, Row]]:
    """Stream each row with its line number.

    Column names come back in lower snake case, renamed through `aliases`. Blank cells are left out,
    and a row without one of the `required` columns is an error.
    """
    aliases = aliases or {}
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        pairs = _csv_rows(path, required, aliases)
    elif suffix in (".jsonl", ".ndjson", ".json"):
        pairs = ((number, list(row.items())) for number, row in _json_rows(path))
    else:
        raise UserError(f"{path}: expected a .jsonl, .json, .csv or .tsv file")

    for number, cells in pairs:
        row: Row = {}
        for name, cell in cells:
            column, value = _column(name, aliases), cell.strip() if isinstance(cell, str) else cell
            if column and not _is_blank(value) and row.setdefault(column, value) != value:
                raise UserError(f"{path}, line {number} has two different values for '{column}'")
        missing = [column for column in required if column not in row]
        if row and missing:
            raise UserError(f"{path}, line {number} has no '{missing[0]}' (it has: {', '.join(row)})")
        if row:
            yield number, row


def _is_blank(value: object) -> bool:
    # NaN is what a data frame's empty cell becomes in `json.dumps`.
    return value in (None, "") or (isinstance(value, float) and math.isnan(value))


def _column(name: str, aliases: Mapping[str, str]) -> str:
    column = _snake_case(name)
    return aliases.get(column, column)


@functools.lru_cache(maxsize=1024)  # every row repeats its names
def _snake_case(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _json_rows(path: Path) -> Iterator[tuple[int, Row]]:
    with open_text(path) as file:
        is_list = file.read(4096).lstrip().startswith("[")
    if not is_list:
        yield from read_jsonl(path)
        return
    for number, row in enumerate(read_json(path), 1):
        if not isinstance(row, dict):
            raise UserError(f"{path}: item {number} is not a JSON object")
        yield number, row


def _csv_rows(
    path: Path, required: Sequence[str], aliases: Mapping[str, str]
) -> Iterator[tuple[int, list[tuple[str, str]]]]:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    with open_text(path) as file:
        for header_line, line in enumerate(itertools.islice(file, MAX_TITLE_LINES), 1):  # noqa: B007
            if found := _header(line, required, aliases):
                break
        else:
            raise UserError(f"{path} has no header row that names the columns {', '.join(required)}")
        separator, header = found
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for cells in reader:
                number = header_line + reader.line_num
                if any(cell.strip() for cell in cells[len(header) :]):
                    raise UserError(
                        f"{path}, line {number} has more cells than the header; "
                        f"put quotes around text that holds {separator!r}"
                    )
                if cells != header:  # files joined end to end repeat it
                    yield number, list(zip(header, cells, strict=False))
        except csv.Error as error:
            raise UserError(f"{path}, line {header_line + reader.line_num}: bad quoting ({error})") from error


def _header(line: str, required: Sequence[str], aliases: Mapping[str, str]) -> tuple[str, list[str]] | None:
    for separator in SEPARATORS:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        if {_column(cell, aliases) for cell in cells} >= set(required):
            return separator, cells
    return None
