"""What the benchmarks that ask about whole documents share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from lcbench.benchmark import Benchmark, Marks, Prompt, Question
from lcbench.judging import EXTRACT, Judge
from lcbench.statistics import Estimates, Sample, f1, ratio
from runkit import Row
from tracefmt import document_parts, system_prompt

if TYPE_CHECKING:
    from vlmcall import Image


class DocumentBenchmark(Benchmark):
    """Labelled pages and then the question, as in training; a judge extracts the short answer."""

    templates: ClassVar[dict[str, str]] = {"question": "{question}", "extract": EXTRACT}
    max_pages = 336
    max_side = 1024

    def prompt(self, question: Question, images: Sequence[Image]) -> Prompt:
        text = self.prompts.text("question", question=question.text)
        numbers = question.page_numbers
        # Pages with gaps between them cannot be counted, so they are always labelled.
        parts = document_parts(
            images, text, numbers=numbers, labels=self.settings.page_labels or bool(numbers)
        )
        return Prompt(parts, system_prompt(self.settings.cot))

    def needs_judge(self, question: Question) -> bool:
        return True

    async def judge(self, question: Question, answer: str, judge: Judge) -> Row:
        return await judge.extract(question.text, answer)


def answer_marks(score: float, *, answerable: bool, answered: bool) -> Marks:
    return {"score": float(score), "answerable": answerable, "answered": answered}


def accuracy_and_f1(sample: Sample) -> dict[str, Estimates]:
    """F1 weighs the score on answerable questions against the number that the model chose to answer."""
    score, answerable, answered = sample["score"], sample["answerable"], sample["answered"]
    hits = sample.sum(score * answerable)
    recall = ratio(hits, sample.sum(answerable))
    return {
        "accuracy": sample.mean(),
        "f1": f1(ratio(hits, sample.sum(answered)), recall),
        "f1_vlmevalkit": f1(ratio(sample.sum(score * answered), sample.sum(answered)), recall),
    }
