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
_ALL_IN_ONE = re.compile(
    r"(?!n_|num)(?:\w+_)?(?:options|choices|alternatives|candidates)|(?:option|choice)(?:_list)?"
)
_ONE_EACH = re.compile(r"(?:option|choice|answer|opt?)_?([a-h]|\d)|\(?([a-h])\)?")
_LABELLED = re.compile(r"\(?([A-Z])(?:[.):：、]\s*(.*))?", re.DOTALL | re.IGNORECASE)


@functools.lru_cache(maxsize=256)
def choice_columns(columns: tuple[str, ...]) -> tuple[str, ...]:
    """The one column that lists the choices, or those that hold one each."""
    if lists := sorted(filter(_ALL_IN_ONE.fullmatch, columns), key=len):
        return (lists[0],)
    found = {match[1] or match[2]: match[0] for match in map(_ONE_EACH.fullmatch, columns) if match}
    labels = "".join(sorted(found))
    # `answer_1` and `answer_2` are accepted answers, and a lone `a` is no choice.
    are_answers = labels.isdigit() and all(name.startswith("answer") for name in found.values())
    is_series = labels.startswith(("ab", "01", "12")) and not are_answers
    return tuple(found[label] for label in labels) if is_series else ()


@dataclass(frozen=True)
class Choices:
    texts: tuple[str, ...]

    @classmethod
    def of(cls, row: Row) -> "Choices | None":
        """None for a row without any. Raises `Dropped` for choices that cannot be told apart."""
        if not (columns := choice_columns(tuple(row))):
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
        return cls(tuple(_without_labels(texts)))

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
        places = {self.texts.index(text)} if text in self.texts else set()
        labelled = _LABELLED.fullmatch(text)
        if labelled and not (labelled[2] and places):
            if (place := _LETTERS.find(labelled[1].upper())) in range(count):
                places.add(place)
            elif not places:
                raise Dropped("unclear answer", f"{text!r:.40} is none of the {count} choices")
        elif not places and re.fullmatch(r"[A-H](?:[\s,;]*[A-H])+|\[.*'[A-H]'\]", text):
            raise Dropped("unclear answer", f"{text!r:.40} names several choices; give their values")
        elif not places and not any(_gist(text) == _gist(choice) for choice in self.texts):
            # A small number may count the choices, but from 0 or from 1.
            raise Dropped("unclear answer", f"{text!r:.40} is not among the choices; give its letter")
        if len(places) > 1:
            raise Dropped("unclear answer", f"{text!r} is one choice's letter and another's text")
        return places.pop() if places else None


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
