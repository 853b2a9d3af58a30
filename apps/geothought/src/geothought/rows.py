"""The rows of a run's files. Users may write these files too, so each is checked as it is read."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

import runkit


class Question(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    format_version: Literal[1] = 1
    id: str
    image: str
    """Relative to RUN/data."""
    question: str = Field(min_length=1)

    def row(self, **added: object) -> runkit.Row:
        return self.model_dump() | added


class Problem(Question):
    gold: str


class Solved(Question):
    accepted: bool
    thinking: str = ""
    answer: str = ""


class Traced(Solved):
    gold: str
    verdict: str = ""


class Voted(Solved):
    agreement: int = 0
    samples: int = 0
    ballots: list[dict[str, str | None]] = []


Checked = TypeVar("Checked", bound=Question)


def checked(model: type[Checked], row: runkit.Row, file: str) -> Checked:
    return runkit.validate(model, row, f"{file}.jsonl, a row about {row['image']}")


def read(model: type[Checked], path: Path) -> Iterator[Checked]:
    return (runkit.validate(model, row, f"{path}, line {number}") for number, row in runkit.read_jsonl(path))


def wording(question: str) -> str:
    """The same for two spellings of a question that differ in case, spacing, punctuation or 80 and 80.0."""
    text = re.sub(r"(?<=\d)\.0+(?!\d)", "", question.casefold().replace("<image>", ""))
    return " ".join(re.findall(r"\d+(?:\.\d+)?|[^\W\d_]+|[^\w\s.,;?!$(){}\\]", text))
