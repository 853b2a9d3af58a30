"""A multiple-choice row: its choices, however they are stored, and the one that its answer names."""

import ast
import contextlib
import functools
import re
import string
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from runkit.errors import Dropped, one_line
from runkit.files import Row

_HEADING = "\nChoices:\n"
_LETTERS = string.ascii_uppercase
_ALL_IN_ONE = re.compile(r"(?:(?:answer|mcq?|multiple)_)?(?:options|choices)|(?:option|choice)(?:_list)?")
_ONE_EACH = re.compile(r"(?:option|choice|opt?)_?([a-h]|\d)|\(?([a-h])\)?")
# These may as well hold two models' replies, or the pages that a search found.
_LOOSE_ALL_IN_ONE = re.compile(r"(?!n_|num)(?:\w+_)?(?:options|choices|alternatives|candidates)")
_LOOSE_ONE_EACH = re.compile(r"answer_?([a-h]|\d)")
_LABELLED = re.compile(r"\(?([A-Z])(?:[.):：、]\s*(.*))?", re.DOTALL | re.IGNORECASE)
_LETTER_GOLD = re.compile(
    r"(?:<answer>|\\boxed\{)?\W{0,3}[A-H](?:\).*|(?:\W{1,4}[A-H])*\W{0,3}(?:</answer>)?)", re.IGNORECASE
)


def choice_columns(row: Row) -> tuple[str, ...]:
    """The one column that lists the choices, or those that hold one each."""
    plain, loose = _columns(tuple(row))
    return plain or (loose if loose and _LETTER_GOLD.fullmatch(str(_gold(row))) else ())


@functools.lru_cache(maxsize=256)
def _columns(names: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return _named(names, _ALL_IN_ONE, _ONE_EACH), _named(names, _LOOSE_ALL_IN_ONE, _LOOSE_ONE_EACH)


def _named(names: tuple[str, ...], all_in_one: re.Pattern[str], one_each: re.Pattern[str]) -> tuple[str, ...]:
    if lists := sorted(filter(all_in_one.fullmatch, names), key=len):
        return (lists[0],)
    found = {match[1] or match[2]: match[0] for match in map(one_each.fullmatch, names) if match}
    labels = "".join(sorted(found))
    # A lone `a` is no choice.
    return tuple(found[label] for label in labels) if labels.startswith(("ab", "01", "12")) else ()


def _gold(row: Row) -> Any:
    return next((row[name] for name in ("answer", "ground_truth", "solution") if name in row), "")


def answers_are_values(rows: Iterable[Row]) -> bool:
    """Whether more rows have an answer that can only be a choice's value than only a choice's number."""
    lead = 0
    for row in rows:
        with contextlib.suppress(Dropped):
            if (choices := Choices.of(row)) and not _LABELLED.fullmatch(text := str(_gold(row))):
                lead += bool(choices._valued(text)) - bool(choices._counted(text))
    return lead > 0


@dataclass(frozen=True)
class Choices:
    texts: tuple[str, ...]
    may_count: bool = False
    """Whether a small whole number as the answer may be a choice's number, and not its value."""

    @classmethod
    def of(cls, row: Row) -> "Choices | None":
        """None for a row without any. Raises `Dropped` for choices that cannot be told apart."""
        if not (columns := choice_columns(row)):
            return None
        cells = [row[column] for column in columns]
        items = _items(cells[0]) if len(cells) == 1 else cells
        texts = ["" if item is None else str(item).strip() for item in items]
        while texts and not texts[-1]:
            texts.pop()
        if not texts:
            return None
        labels = [ord(column.rstrip(")")[-1]) for column in columns]
        has_gap = labels[-1] - labels[0] >= len(labels)
        if has_gap or not all(texts) or not 2 <= len(texts) <= len(_LETTERS):
            raise Dropped("unreadable choices", f'{one_line(cells, 60)}; write them as ["30", "40"]')
        return cls(tuple(_without_labels(texts)), may_count=not isinstance(_gold(row), str))

    @staticmethod
    def stem(question: str) -> str:
        """The question without the choices that `posed` has added."""
        return question.partition(_HEADING)[0]

    def posed(self, question: str, answer: Any, *, by_letter: bool = False) -> tuple[str, Any]:
        """The question with its choices, and the answer that a reader of it would give.

        The choices are listed without letters, and a letter becomes its value, so a reply has one right form.
        Letters stay where the question or its picture has them already, or if `by_letter`.
        """
        place = None if answer in (None, "") else self._place(answer)
        letter = answer if place is None else _LETTERS[place]
        pairs = list(zip(_LETTERS, self.texts, strict=False))
        if all(text == label for label, text in pairs) or all(_lists(question, *pair) for pair in pairs):
            return question, letter
        if by_letter:
            return _listed(question, (f"({label}) {text}" for label, text in pairs)), letter
        value = answer if place is None else self.texts[place]
        return _listed(question, (f"• {text}" for text in self.texts)), value

    def _place(self, answer: Any) -> int | None:
        """None for an answer that is a value in another spelling."""
        text, count = str(answer).strip(), len(self.texts)
        counted = self._counted(text) if self.may_count or not isinstance(answer, str) else set()
        if len(counted) > 1 or not counted <= self._valued(text):
            fix = "give the letter of the right choice"
            raise Dropped("unclear answer", f"{text} may be a value, or count the choices from 0 or 1; {fix}")
        places = {self.texts.index(text)} if text in self.texts else set()
        labelled = _LABELLED.fullmatch(text)
        if labelled and not (labelled[2] and places):
            if (place := _LETTERS.find(labelled[1].upper())) in range(count):
                places.add(place)
            elif not places:
                raise Dropped("unclear answer", f"{text!r:.40} is none of the {count} choices")
        elif not places and re.fullmatch(r"[A-H](?:[\s,;]*[A-H])+|\[.*'[A-H]'\]", text):
            raise Dropped("unclear answer", f"{text!r:.40} names several choices; give their values")
        elif not places and not self._valued(text):
            raise Dropped("unclear answer", f"{text!r:.40} is not among the choices; give its letter")
        if len(places) > 1:
            raise Dropped("unclear answer", f"{text!r} is one choice's letter and another's text")
        return places.pop() if places else None

    def _valued(self, text: str) -> set[int]:
        return {place for place, choice in enumerate(self.texts) if _gist(choice) == _gist(text)}

    def _counted(self, text: str) -> set[int]:
        """The places that a whole number names, counted from 0 and from 1."""
        found = re.fullmatch(r"(\d\d?)(?:\.0)?", text)
        return {int(found[1]), int(found[1]) - 1} & set(range(len(self.texts))) if found else set()


def _items(cell: Any) -> list[Any]:
    if isinstance(cell, str) and cell.startswith(("[", "{", "(")):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            # NumPy prints no commas, and a lone backslash is LaTeX.
            spelled = re.sub(r"""(?<=['"])\s+(?=['"])""", ", ", cell)
            cell = ast.literal_eval(re.sub(r"""\\\\|\\(?!['"]|u[0-9a-f]{4})""", r"\\\\", spelled))
    if isinstance(cell, dict):
        return _items(cell["text"]) if "text" in cell else [cell[label] for label in sorted(cell, key=str)]
    if isinstance(cell, list | tuple):
        return [item.get("text") if isinstance(item, dict) else item for item in cell]
    text = "" if cell is None else str(cell)
    _, *pieces = re.split(r"(?:^|(?<=[\s,;|]))\(?([A-Z])[.):：、]", text)
    if len(pieces) > 2 and _LETTERS.startswith("".join(pieces[::2])):
        return [piece.strip().rstrip(",;|") for piece in pieces[1::2]]
    separator = next((each for each in ("\n", "|", ";") if each in text), ", ")
    return list(text.split(separator))


def _without_labels(texts: list[str]) -> list[str]:
    found = [match for match in map(_LABELLED.fullmatch, texts) if match]
    if "".join(match[1] for match in found).upper() != _LETTERS[: len(texts)]:
        return texts
    return [match[2] or match[1].upper() for match in found]


def _gist(text: str) -> list[float] | list[str]:
    """The same for `40`, `40.0` and `$40°$`, and for words in another case."""
    return [float(number) for number in re.findall(r"-?\d+(?:\.\d+)?", text)] or re.findall(
        r"\w+", text.casefold()
    )


def _lists(question: str, label: str, text: str) -> bool:
    return bool(re.search(rf"\b{label}[.):：、]\s*{re.escape(text)}", question))


def _listed(question: str, lines: Iterable[str]) -> str:
    return question + _HEADING + "\n".join(lines)
