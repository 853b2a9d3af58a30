"""MMLongBench at 32K and 128K: visual RAG, many-shot classification, summaries and document questions."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from lcbench.benchmark import Grade, Prompt, Question
from lcbench.judging import COUNT, Judge, as_text
from lcbench.metrics.cued import after_cue, class_match, stated_label, substring_match, word_match
from lcbench.metrics.document_qa import document_qa_score
from lcbench.metrics.free_text import free_text_score
from lcbench.metrics.text import harmonic_mean
from lcbench.mmlongbench_data import MMLongBenchData
from lcbench.summaries import grade_summary, judge_summary, summary_templates
from lcbench.task_suites import TaskSuite
from runkit import Row
from tracefmt import escape_tags

if TYPE_CHECKING:
    from vlmcall import Image, Part

CUES = {"rag": "Answer:", "icl": "label:", "summary": "Summary:", "docqa": "Answer:"}
SUMMARY_TOKENS = 384

TEMPLATES = {
    "rag": (
        "The question is about what the picture shows, and the passages hold its answer. "
        'Write "Answer:" and then a few words.\n\n{context}\n\nQuestion: {question}'
    ),
    "icl": (
        "Each picture below is followed by the number of its class.\n\n{context}\n\n"
        'Give the class of this last picture as "label:" and the number, and nothing more. {question}'
    ),
    "gov": (
        "{context}\n\nThese pages are a report of the U.S. Government Accountability Office. Summarise it in "
        "about 550 words: why the study was made, what it found, and what it recommends."
    ),
    "lexsum": (
        "{context}\n\nThese pages are the filings of a civil rights case. In one paragraph of 200 to 250 "
        "words, give its background, its parties and how it ended."
    ),
    "docqa": (
        '{context}\n\nWrite "Answer:" and then a phrase or one sentence, or "Not answerable" if the pages do '
        "not say.\n\nQuestion: {question}"
    ),
    "docqa_judge": (
        "Does the response give the reference answer? Wording, units and sensible rounding do not matter; "
        "several guesses are wrong.\n\nQuestion: {question}\n\nReference: {reference}\n\n"
        'Response: {prediction}\n\nReply in JSON: {{"answer_score": 1 if it does, else 0}}'
    ),
    "docqa_list_judge": (
        "The reference is a list. Count the separate items that the response offers, and the items of the "
        "reference that are among them, in any wording.\n\nQuestion: {question}\n\nReference: {reference}\n\n"
        'Response: {prediction}\n\nReply in JSON: {{"student_answer_count": offered, "covered_count": found}}'
    ),
    **summary_templates("gov", "lexsum"),
}


class MMLongBench(TaskSuite):
    data_sets: ClassVar[dict[str, tuple[str, ...]]] = {
        "rag": ("infoseek", "viquae"),
        "icl": ("cars196", "food101", "inat2021", "sun397"),
        "summary": ("gov", "lexsum"),
        "docqa": ("longdocurl", "mmlongdoc", "slidevqa"),
    }
    templates: ClassVar[dict[str, str]] = TEMPLATES
    max_tokens = 128

    def load(self) -> list[Question]:
        data = self.settings.data
        tables = (
            [data] if data and data.is_file() else sorted(data.glob("MMLongBench_*K.tsv")) if data else []
        )
        return (
            [question for table in tables for question in MMLongBenchData(self).prebuilt(table)]
            if tables
            else super().load()
        )

    def load_task(self, task: str) -> Iterator[Question]:
        return MMLongBenchData(self).questions(task)

    def prompt(self, question: Question, images: Sequence[Image]) -> Prompt:
        _, category, name = question.task.split("/")
        details, text = question.details, escape_tags(question.text)
        parts: list[Part]
        if "prebuilt" in details:
            *texts, last = map(escape_tags, details["prebuilt"])
            parts = [part for pair in zip(texts, images, strict=False) for part in pair] + [last]
        elif category == "rag":
            parts = self.prompts.parts(
                "rag", context=escape_tags(details["context"]), question=[images[0], text]
            )
        elif category == "icl":
            shots = zip(images, details["labels"], strict=False)
            context: list[Part] = [
                part for image, label in shots for part in (image, f"\nlabel: {label}\n\n")
            ]
            parts = self.prompts.parts("icl", context=context, question=images[-1:])
        else:
            context = [
                part for pair in zip(details["labels"], images, strict=True) for part in (*pair, "\n\n")
            ]
            parts = self.prompts.parts(
                name if category == "summary" else category, context=context, question=text
            )
        budget = SUMMARY_TOKENS if category == "summary" else None
        return Prompt([part for part in parts if part], cue=CUES[category], max_tokens=budget)

    def needs_judge(self, question: Question) -> bool:
        return "/summary/" in question.task

    def takes_judge(self, question: Question) -> bool:
        return "/summary/" in question.task or "/docqa/" in question.task

    async def judge(self, question: Question, answer: str, judge: Judge) -> Row:
        if "/summary/" in question.task:
            return await judge_summary(judge, question, answer)
        prediction = after_cue("Answer:", answer, one_line=False)
        values = {"question": question.text, "reference": as_text(question.answer), "prediction": prediction}
        if question.details["answer_format"] == "List":
            return await judge.ask(
                "docqa_list_judge", {"student_answer_count": COUNT, "covered_count": COUNT}, values
            )
        return await judge.ask("docqa_judge", {"answer_score": COUNT | {"maximum": 1}}, values)

    def grade(self, question: Question, answer: str, verdict: Row | None) -> Grade:
        category, gold = question.task.split("/")[1], question.answer
        if category == "summary":
            return grade_summary(question, verdict)
        if verdict and "pred" not in verdict:
            return _judged(gold, verdict)
        cue, answer = CUES[category], verdict["pred"] if verdict else answer
        text = after_cue(cue, answer, one_line=False)
        if category == "rag":
            return Grade.of(
                substring_match(gold, cue, answer, one_line=False), word_match(gold, cue, answer), text
            )
        if category == "icl":
            return Grade.of(class_match(gold, cue, answer), stated_label(cue, answer) == str(gold), text)
        kind = question.details["answer_format"]
        strict = free_text_score(question.text, as_text(gold), text, kind)
        return Grade.of(document_qa_score(gold, text, kind), strict, text)


def _judged(gold: Any, verdict: Row) -> Grade:
    if "answer_score" in verdict:
        return Grade.of(verdict["answer_score"], verdict["answer_score"])
    wanted = len(json.loads(gold) if isinstance(gold, str) else gold)
    offered, covered = verdict["student_answer_count"], verdict["covered_count"]
    if not (wanted and offered):
        return Grade.of(0, 0)
    possible = min(covered, offered, wanted)
    official = min(1.0, harmonic_mean(covered / offered, covered / wanted))
    return Grade.of(official, harmonic_mean(possible / offered, possible / wanted))


BENCHMARK = MMLongBench
