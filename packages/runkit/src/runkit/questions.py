"""A user's file of questions about documents: the one reader, for building and for scoring."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from runkit.answer_style import AnswerStyle
from runkit.cells import check_answer, may_be_a_list, page_numbers, with_decimal_point
from runkit.columns import Columns, check_text
from runkit.console import note
from runkit.errors import Dropped, UserError
from runkit.files import BadRow, Row
from runkit.rows import Table

MAX_DROP_SHARE = 0.5
MAX_DROPS_EXPLAINED = 10
_ALIASES = dict.fromkeys(["document", "file", "filename", "file_name"], "doc_id")
_ALIASES |= dict.fromkeys(["answers", "ground_truth", "gold"], "answer")
_ALIASES |= dict.fromkeys(["evidence_pages", "source_page", "pages", "page"], "source_pages")
_COLUMNS = ("doc_id", "question", "answer", "answer_format", "source_pages", "path", "choices")
_THOUSANDS = re.compile(r"\W{0,4}[1-9]\d{0,2}([.,])\d{3}(?:\.\d{3})*\D{0,20}")


class GivenQuestion(NamedTuple):
    line: int
    doc_id: str
    typed: str
    """The question's own cell, which names it in a file of predictions."""
    question: str
    """With its choices, if it has any."""
    answer: Any
    answer_format: str | None
    source_pages: list[int]
    ranked_pages: list[int]
    """The pages that scored best, in a run's own file."""
    path: str | None


class QuestionFile:
    """Iterating streams the usable questions, and then tells `note` of the dropped rows and unused columns.

    A file is refused if over half of its rows are dropped.
    """

    def __init__(
        self, path: Path, *, needs_answers: bool = False, note: Callable[[str], object] = note
    ) -> None:
        self.path = path
        self.dropped: dict[int, Dropped] = {}
        """By line."""
        self._note = note
        required = ["doc_id", "question", *(["answer"] if needs_answers else [])]
        self._table = Table(path, required, _ALIASES, on_bad_row=self._drop_bad_row, note=note)
        self._columns = Columns([*_COLUMNS, "ranked_pages"])
        self._style = AnswerStyle(self._table)
        self._respelled = ""

    def drop(self, line: int, why: Dropped) -> None:
        """For a question that the caller cannot use, while it iterates."""
        self.dropped[line] = why

    def __iter__(self) -> Iterator[GivenQuestion]:
        kept = 0
        for line, row in self._table:
            try:
                question = self._question(line, row)
            except Dropped as why:
                self.drop(line, why)
            else:
                yield question
                kept += line not in self.dropped
        self._report(kept)

    def _drop_bad_row(self, bad: BadRow) -> None:
        self.drop(bad.line, Dropped("unreadable row", f"it {bad.problem}"))

    def _question(self, line: int, row: Row) -> GivenQuestion:
        doc_id, typed, answer = row["doc_id"], row["question"], row.get("answer")
        if type(doc_id) is not str or type(typed) is not str:
            if isinstance(doc_id, list | dict) or isinstance(typed, list | dict):
                raise Dropped("unreadable row", "'doc_id' and 'question' must each be one text")
            doc_id, typed = str(doc_id), str(typed)
        question = typed
        # A run's own file has further columns, and its answers were checked, or are a model's words.
        if "format_version" not in row:
            self._columns.check(row)
            if choices := self._style.choices(row):
                question, answer = choices.posed(typed, answer)
            elif type(answer) is str:
                answer = self._answer(line, answer, row)
        check_text(doc_id, question, str(answer))
        return GivenQuestion(
            line,
            doc_id,
            typed,
            question,
            answer,
            str(row["answer_format"]) if "answer_format" in row else None,
            _pages(row, "source_pages") if "source_pages" in row else [],
            _pages(row, "ranked_pages") if "ranked_pages" in row else [],
            str(row["path"]) if "path" in row else None,
        )

    def _answer(self, line: int, answer: str, row: Row) -> str:
        check_answer(answer)
        # Spreadsheets save with semicolons where the comma is the decimal mark.
        has_semicolons = self._table.separator == ";"
        if "," not in answer and not (has_semicolons and "." in answer):
            return answer
        kind = str(row.get("answer_format", "")).lower()
        if kind in ("list", "str") or answer.startswith(("(", "[", "{")):
            return answer
        if (decimal := with_decimal_point(answer)) is None:
            found = has_semicolons and _THOUSANDS.fullmatch(answer)
            if found and (found[1] == "," or self._style.has_decimal_commas):
                fix = "write thousands with no mark, and decimals with a point"
                raise Dropped("ambiguous answer", f"'{answer}' may be thousands or decimals; {fix}")
            return answer
        is_clear = self._table.separator in (";", "\t") and not may_be_a_list(answer)
        if not (kind == "float" or is_clear or (has_semicolons and self._style.has_clear_decimal_commas)):
            fix = f"write '{decimal}' or '{answer.replace(',', ', ')}'"
            raise Dropped("ambiguous answer", f"'{answer}' may be one number or two; {fix}")
        self._respelled = self._respelled or f"'{answer}' on line {line} is {decimal}"
        return decimal

    def _report(self, kept: int) -> None:
        drops = [f"{self.path}, line {line}: {why}" for line, why in self.dropped.items()]
        if len(drops) > MAX_DROP_SHARE * (total := kept + len(drops)):
            raise UserError(drops[0] + (f" ({len(drops)} of {total} rows are unusable)" if total > 1 else ""))
        for drop in drops[:MAX_DROPS_EXPLAINED]:
            self._note(f"Dropped {drop}")
        if more := ", ".join(map(str, list(self.dropped)[MAX_DROPS_EXPLAINED:])):
            self._note(f"Also dropped from {self.path}: lines {more}")
        if self._respelled:
            self._note(f"{self.path}: commas in numbers are read as decimal points; {self._respelled}.")
        self._columns.name_unused(self.path, ", ".join(_COLUMNS), self._note)


def _pages(row: Row, column: str) -> list[int]:
    try:
        return page_numbers(row[column])
    except ValueError as error:
        raise Dropped(f"'{column}' is unreadable", str(error)) from error
