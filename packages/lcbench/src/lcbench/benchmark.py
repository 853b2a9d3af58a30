"""What a benchmark is: questions, a prompt for each, a rule for a reply, and a way to total the rows."""

from __future__ import annotations

import importlib
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import lcbench.suite
from lcbench.prompts import Prompts
from runkit import Row, UserError, seeded

if TYPE_CHECKING:
    from lcbench.judging import Judge
    from lcbench.settings import Evaluation
    from lcbench.statistics import Estimates, Sample
    from vlmcall import Image, Part

Marks = dict[str, float]
"""A row's `score` from 0 to 1, and whatever else the benchmark totals."""


@dataclass(slots=True)
class Question:
    key: dict[str, str]
    """The benchmark's own fields that name this row in a predictions file."""
    text: str
    answer: Any
    task: str = ""
    group: str = ""
    """Rows that repeat one question, such as at several depths, are drawn and counted together."""
    slices: Sequence[str] = ()
    details: Row = field(default_factory=dict)
    """Whatever else the prompt or the score needs."""
    document: Path | None = None
    """A PDF, or a folder of page images."""
    images: Sequence[Path] = ()
    evidence: Sequence[int] = ()
    """The pages or images, from 1, that the report shows beside a wrong answer."""
    page_numbers: Sequence[int] | None = None
    """Given to `prompt` where the pages that are shown are not the document's first ones."""


@dataclass(frozen=True)
class Prompt:
    parts: Sequence[Part]
    system: str = ""
    cue: str = ""
    """The words that the reply continues."""
    raw: bool = False
    """Completed without a chat template."""
    stop: tuple[str, ...] = ()
    max_tokens: int | None = None
    temperature: float = 0.0
    text_cut: bool = False


@dataclass(slots=True)
class Grade:
    official: Marks
    strict: Marks
    read_as: str = ""
    """The short answer that was compared."""

    @classmethod
    def of(cls, official: float, strict: float, read_as: str = "") -> Grade:
        return cls({"score": float(official)}, {"score": float(strict)}, read_as)


class Benchmark(ABC):
    """Each module of `lcbench.suite` names one subclass as `BENCHMARK`, and is named after it."""

    headline: ClassVar[str] = "accuracy"
    templates: ClassVar[Mapping[str, str]] = {}
    max_tokens: ClassVar[int] = 1024
    max_pages: ClassVar[int | None] = None
    max_side: ClassVar[int | None] = None
    limit: ClassVar[int | None] = None
    protocol_settings: ClassVar[tuple[str, ...]] = ()
    """Further settings that change this benchmark's scores."""
    has_cues: ClassVar[bool] = False
    """The published protocol starts the model's reply for it."""
    cuts_replies: ClassVar[bool] = False
    """Its small token budgets are what ends a reply, so a cut-off answer still counts."""

    def __init__(self, settings: Evaluation, unpack_to: Path | None = None) -> None:
        """Without `unpack_to`, replies are only scored, so no image or long context is needed."""
        self.settings = settings
        self.unpack_to = unpack_to
        self.prompts = Prompts(self.templates, settings.prompts)
        self.notes: list[str] = []

    @abstractmethod
    def load(self) -> list[Question]: ...

    @abstractmethod
    def prompt(self, question: Question, images: Sequence[Image]) -> Prompt: ...

    @abstractmethod
    def grade(self, question: Question, answer: str, verdict: Row | None) -> Grade:
        """`answer` has no thinking, and is empty if the reply gave none.

        `verdict` is what `judge` returned, or `{"pred": ...}` for an answer that is already extracted.
        """

    def prepare(self, questions: Sequence[Question], model: str) -> None:  # noqa: B027
        """Called before the first `prompt`."""

    def needs_judge(self, question: Question) -> bool:
        return False

    def takes_judge(self, question: Question) -> bool:
        """A judge is used if there is one."""
        return self.needs_judge(question)

    async def judge(self, question: Question, answer: str, judge: Judge) -> Row:
        raise NotImplementedError

    @classmethod
    def totals(cls, sample: Sample) -> dict[str, Estimates]:
        return {"accuracy": sample.mean()}

    def questions(self) -> list[Question]:
        """The questions that the settings select, in the data's order."""
        questions = self.loaded()
        tasks = self.select(sorted({question.task for question in questions}))
        return [question for question in self._draw(questions) if question.task in tasks]

    def loaded(self) -> list[Question]:
        try:
            questions = self.load()
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            cause = f"a row has no {error}" if isinstance(error, KeyError) else error
            raise UserError(
                f"{self.settings.data or 'the data'} is not in the published layout: {cause}"
            ) from error
        if not questions:
            raise UserError(f"{self.settings.data or 'the data'} holds no questions")
        return questions

    def note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)

    def select(self, tasks: Sequence[str]) -> list[str]:
        """The tasks, named as paths such as `rag/nq`, that have a part named in the settings."""
        known = {part for task in tasks for part in task.split("/") if part}
        if unknown := [name for name in self.settings.tasks if name not in known]:
            raise UserError(
                f"there is no task '{unknown[0]}'; there are: {', '.join(sorted(known)) or 'none'}"
            )
        wanted = set(self.settings.tasks)
        return [task for task in tasks if not wanted or wanted & set(task.split("/"))]

    def lot(self, group: object) -> float:
        """The lowest lots are drawn. So a smaller limit draws a subset, and so does each context length."""
        return seeded(self.settings.seed, "draw", group).random()

    def _draw(self, questions: list[Question]) -> list[Question]:
        if not (limit := self.settings.limit or self.limit):
            return questions
        lots = [self.lot(question.group or question.key) for question in questions]
        by_task: dict[str, set[float]] = {}
        for question, lot in zip(questions, lots, strict=True):
            by_task.setdefault(question.task, set()).add(lot)
        last = {task: sorted(found)[:limit][-1] for task, found in by_task.items()}
        return [question for question, lot in zip(questions, lots, strict=True) if lot <= last[question.task]]


def benchmark_names() -> list[str]:
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(lcbench.suite.__path__)]


def find_benchmark(name: str) -> type[Benchmark]:
    if name not in benchmark_names():
        raise UserError(f"there is no benchmark '{name}'; there are: {', '.join(benchmark_names())}")
    benchmark: type[Benchmark] = importlib.import_module(f"lcbench.suite.{name.replace('-', '_')}").BENCHMARK
    return benchmark


def load_questions(name: str, data: Path | None = None) -> list[Question]:
    """A benchmark's questions with the paths of their files, downloaded if there is no `data`."""
    from lcbench.settings import Evaluation
    from lcbench.sources import cache_folder

    return find_benchmark(name)(Evaluation(data=data), cache_folder()).questions()
