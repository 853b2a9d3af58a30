"""The rows of a run's files. Users may write these files too, so each is checked as it is read."""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

import runkit
from tracefmt import Evidence

MAX_QUESTION_CHARACTERS = 20_000


def _page_numbers(cell: Any) -> list[int]:
    return sorted(runkit.page_numbers(cell))


def _text(cell: Any) -> Any:
    return (
        ", ".join(map(str, cell)) if isinstance(cell, list) else str(cell) if isinstance(cell, bool) else cell
    )


class Question(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    format_version: Literal[1] = 1
    id: str = ""
    doc_id: str
    question: str = Field(min_length=1, max_length=MAX_QUESTION_CHARACTERS)
    source_pages: Annotated[list[int], BeforeValidator(_page_numbers)] = []
    type: str = "given"
    answer: Annotated[str | None, BeforeValidator(_text)] = None
    """The user's own, for evaluation."""
    answer_format: str | None = None

    @model_validator(mode="after")
    def _identify(self) -> Self:
        self.id = self.id or f"{self.doc_id}#{runkit.fingerprint(self.question)[:8]}"
        return self

    @property
    def is_unanswerable(self) -> bool:
        return self.type == "unanswerable"

    def row(self, **added: object) -> runkit.Row:
        """What every later file carries of the question, and that file's own fields."""
        return self.model_dump(include=set(Question.model_fields), exclude_none=True) | added


class Scored(Question):
    pages: list[Evidence] = []


class Answered(Question):
    ranked: list[Evidence] = []
    branch: str = "given"
    teacher_answer: str
    teacher_thinking: str = ""


Checked = TypeVar("Checked", bound=Question)


def checked(model: type[Checked], rows: list[runkit.Row], file: str) -> list[Checked]:
    return [runkit.validate(model, row, f"{file}, a row of {row['doc_id']}") for row in rows]
