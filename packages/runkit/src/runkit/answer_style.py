"""What a table's other rows show about an answer that is unclear alone."""

import dataclasses
import functools

from runkit.cells import may_be_a_list, with_decimal_point
from runkit.choices import Choices, answers_are_values
from runkit.files import Row
from runkit.rows import Table


class AnswerStyle:
    """The table is read again only for a row that needs it."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def choices(self, row: Row) -> Choices | None:
        """As `Choices.of`, but a spreadsheet's cell does not say whether it is a number or a text."""
        if (choices := Choices.of(row)) and self._table.is_spreadsheet and not self._are_values:
            return dataclasses.replace(choices, may_count=True)
        return choices

    @functools.cached_property
    def _are_values(self) -> bool:
        return answers_are_values(self._table.again())

    @functools.cached_property
    def has_decimal_commas(self) -> bool:
        """Whether an answer may have one."""
        return any(with_decimal_point(row.get("answer", "")) for row in self._table.again())

    @functools.cached_property
    def has_clear_decimal_commas(self) -> bool:
        for row in self._table.again():
            answer, kind = row.get("answer", ""), row.get("answer_format", "").lower()
            is_clear = kind == "float" or (kind not in ("list", "str") and not may_be_a_list(answer))
            if is_clear and with_decimal_point(answer):
                return True
        return False
