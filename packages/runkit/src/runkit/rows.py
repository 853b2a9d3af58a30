"""A run's input tables, as people save them: JSONL, a JSON list, CSV with any usual separator, or .xlsx."""

import csv
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from runkit.console import note
from runkit.errors import UserError
from runkit.files import BadRow, Row, open_text, read_json, read_jsonl, refuse

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (*JSON_SUFFIXES, ".csv", ".tsv", ".txt", ".xlsx")
SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 50
MAX_CELL_CHARACTERS = 2**30  # benchmark TSV files hold a whole PDF in one cell

_Cells = Iterator[tuple[int, tuple[str, ...], Iterable[Any]]]
"""Each row's line, column names and values."""


def read_rows(
    path: Path, required: Sequence[str], aliases: Mapping[str, str] | None = None
) -> Iterator[tuple[int, Row]]:
    """Stream each row with its line number, as `Table` reads it. A bad row is an error."""
    return iter(Table(path, required, aliases))


def is_json_list(path: Path) -> bool:
    """Whether a JSON file holds one list, and not an object on each line."""
    with open_text(path) as file:
        return file.read(4096).lstrip().startswith("[")


class Table:
    """A user's table. Iterating streams each row with its line number.

    Column names come back in lower snake case, renamed through `aliases`. Where two names for one column
    disagree, its own name counts, or else the earlier alias, and `note` is told. Blank cells are left out.
    A row that cannot be read, or lacks one of the `required` columns, goes to `on_bad_row`.
    """

    def __init__(
        self,
        path: Path,
        required: Sequence[str],
        aliases: Mapping[str, str] | None = None,
        *,
        on_bad_row: Callable[[BadRow], object] = refuse,
        note: Callable[[str], object] = note,
    ) -> None:
        self.path = path
        self.separator = ""
        """Of a CSV file, once its first row is read."""
        self._required, self._aliases = required, aliases or {}
        self._on_bad_row, self._note = on_bad_row, note
        self._overruled: set[str] = set()

    def __iter__(self) -> Iterator[tuple[int, Row]]:
        suffix = self.path.suffix.lower()
        if suffix not in TABLE_SUFFIXES:
            raise UserError(f"{self.path}: expected a {', '.join(TABLE_SUFFIXES[:-1])} or .xlsx file")
        read = self._json if suffix in JSON_SUFFIXES else self._workbook if suffix == ".xlsx" else self._csv
        return self.rows_of(read())

    @property
    def is_spreadsheet(self) -> bool:
        """Whether every cell is text. Known once the first row is read."""
        return bool(self.separator) or self.path.suffix.lower() == ".xlsx"

    def again(self) -> Iterator[Row]:
        """The good rows from the start, with no note, while this table is being read."""
        quiet = Table(
            self.path, self._required, self._aliases, on_bad_row=lambda _: None, note=lambda _: None
        )
        return (row for _, row in quiet)

    def rows_of(self, cells: _Cells) -> Iterator[tuple[int, Row]]:
        """The same rules for cells that another library has read."""
        required, last, columns, repeats = set(self._required), None, [], False
        for number, names, values in cells:
            if names != last:  # most rows have the names of the one before
                last, columns = names, [self._column(name) for name in names]
                repeats = len(set(columns) - {""}) < len(columns)
            row: dict[Any, Any] = {}
            try:
                # Where names repeat, `_merged` goes by position.
                for column, cell in zip(itertools.count() if repeats else columns, values, strict=False):
                    if type(cell) is str:
                        if cell := cell.strip():
                            row[column] = cell
                    # NaN is what a data frame's empty cell becomes in `json.dumps`.
                    elif cell is not None and not (type(cell) is float and math.isnan(cell)):
                        row[column] = cell
                if repeats:
                    row = self._merged(number, names, columns, row)
                if row and not required <= row.keys():
                    missing = next(column for column in self._required if column not in row)
                    raise BadRow(self.path, number, f"has no '{missing}' (it has: {', '.join(row)})")
            except BadRow as bad:
                self._on_bad_row(bad)
            else:
                if row:
                    yield number, row

    def _merged(self, number: int, names: Sequence[str], columns: list[str], cells: dict[Any, Any]) -> Row:
        row: Row = {}
        sources: dict[str, int] = {}
        for place, cell in cells.items():
            if (column := columns[place]) and row.setdefault(column, cell) != cell:
                first, second = sorted((sources[column], place), key=lambda each: self._rank(names[each]))
                used, unused = _snake_case(names[first]), _snake_case(names[second])
                if used == unused:
                    raise BadRow(self.path, number, f"has two different values for '{column}'")
                if unused not in self._overruled:
                    self._overruled.add(unused)
                    self._note(
                        f"{self.path}, line {number}: '{used}' and '{unused}' differ. '{used}' is read; "
                        f"to have '{unused}' read, delete the other column."
                    )
                row[column], sources[column] = cells[first], first
            sources.setdefault(column, place)
        return row

    def _rank(self, name: str) -> int:
        name = _snake_case(name)
        return list(self._aliases).index(name) if name in self._aliases else -1

    def _column(self, name: str) -> str:
        column = _snake_case(name)
        return self._aliases.get(column, column)

    def _is_header(self, cells: Sequence[str]) -> bool:
        columns = set(map(self._column, cells)) - {""}
        return bool(columns) and columns >= set(self._required)

    def _no_header(self) -> UserError:
        return UserError(f"{self.path} has no header row that names the columns {', '.join(self._required)}")

    def _json(self) -> _Cells:
        is_list = is_json_list(self.path)
        rows = enumerate(read_json(self.path), 1) if is_list else read_jsonl(self.path, self._on_bad_row)
        for number, row in rows:
            if isinstance(row, dict):
                yield number, tuple(row), row.values()
            else:
                self._on_bad_row(BadRow(self.path, number, "is not a JSON object"))

    def _csv(self) -> _Cells:
        csv.field_size_limit(MAX_CELL_CHARACTERS)
        with open_text(self.path) as file:
            for start, line in enumerate(itertools.islice(file, MAX_TITLE_LINES), 1):  # noqa: B007
                splits = {
                    separator: next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                    for separator in SEPARATORS
                }
                fitting = [separator for separator, cells in splits.items() if self._is_header(cells)]
                if fitting and not line.startswith("sep="):
                    break
            else:
                raise self._no_header()
            self.separator = max(fitting, key=lambda separator: len(splits[separator]))
            header = splits[self.separator]
            names = tuple(header)
            reader = csv.reader(file, delimiter=self.separator, skipinitialspace=True, strict=True)
            try:
                for cells in reader:
                    if len(cells) > len(header) and "".join(cells[len(header) :]).strip():
                        fix = f"put quotes around text that holds {self.separator!r}"
                        problem = f"has more cells than the header; {fix}"
                        self._on_bad_row(BadRow(self.path, start + reader.line_num, problem))
                    elif cells != header:  # files joined end to end repeat it
                        yield start + reader.line_num, names, cells
            except csv.Error as error:
                # No later row can be trusted, as the quote may have swallowed its start.
                place = f"{self.path}, line {start + reader.line_num}"
                raise UserError(f"{place}: bad quoting ({error})") from error

    def _workbook(self) -> _Cells:
        from runkit.workbooks import open_sheets

        with open_sheets(self.path) as sheets:
            tables = []
            for title, sheet in sheets.items():
                rows = enumerate(sheet, 1)
                top = (cells for _, cells in itertools.islice(rows, MAX_TITLE_LINES))
                if header := next(filter(self._is_header, top), None):
                    tables.append((title, header, rows))
            if not tables:
                raise self._no_header()
            title, header, rows = tables[0]
            if others := ", ".join(f"'{other}'" for other, _, _ in tables[1:]):
                self._note(f"{self.path}: only the sheet '{title}' is read, and not {others}.")
            names = tuple(header)
            yield from ((number, names, cells) for number, cells in rows if cells != header)


@functools.lru_cache(maxsize=1024)
def _snake_case(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())
