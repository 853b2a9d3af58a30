"""Excel workbooks, with each cell as the text that a CSV file would hold."""

import datetime
import re
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import openpyxl

from runkit.errors import UserError, one_line

# In a number format, what is quoted, escaped, a filler or in brackets does not scale the number.
_LITERAL = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*]')


@contextmanager
def open_sheets(path: Path) -> Iterator[dict[str, Iterator[list[str]]]]:
    """The rows of each visible sheet, streamed, by the sheet's name. A formula gives its saved value."""
    with path.open("rb") as file:
        with _reading(path), warnings.catch_warnings(action="ignore"):  # of styles, which hold no data
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        with closing(book):
            yield {
                sheet.title: _rows(path, sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"
            }


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zip, XML and openpyxl each raise kinds of their own
        raise UserError(
            f"{path} cannot be read as a workbook ({one_line(error, 80)}); save it as .xlsx, with no password"
        ) from error


def _rows(path: Path, sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some programs state a smaller size than they fill
    with _reading(path):
        for cells in sheet.iter_rows():
            yield [_text(cell) for cell in cells]


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and "%" in (shape := cell.number_format):
        if "%" in _LITERAL.sub("", shape):
            return f"{value * 100:.15g}%"
        if "%" in re.sub(r"[_*]%", "", shape):
            return f"{value:.15g}%"
    if isinstance(value, float):
        return f"{value:.15g}"  # the digits that Excel keeps
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)
