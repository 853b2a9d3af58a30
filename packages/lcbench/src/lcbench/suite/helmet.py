"""HELMET at 32K and 128K: recall, RAG, re-ranking, many-shot classification and summaries. Text only."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from lcbench.benchmark import Grade, Prompt, Question
from lcbench.helmet_data import DATA_SETS, HelmetData
from lcbench.judging import Judge
from lcbench.metrics import cued
from lcbench.metrics.text import squad_form
from lcbench.summaries import grade_summary, judge_summary, summary_templates
from lcbench.task_suites import TaskSuite
from runkit import Row
from tracefmt import escape_tags

if TYPE_CHECKING:
    from vlmcall import Image

CUES = {"json_kv": "Corresponding value:", "rag": "Answer:", "rerank": "Ranking:", "icl": "label:"}
NEW_TOKENS = {"ruler_mk_2": 50, "ruler_mk_3": 100, "ruler_mv": 50, "json_kv": 100, "msmarco": 200}
NEW_TOKENS |= {"infbench_sum": 1200, "multi_lexsum": 400}

TEMPLATES = {
    "ruler": (
        "Lines in this text pair a name with special magic {type_needle_v}.\n{context}\n"
        "Which one goes with {query}?"
    ),
    "ruler_cue": "According to the text, the special magic {type_needle_v} for {query}:",
    "ruler_mv": (
        "Lines in this text pair a name with special magic {type_needle_v}.\n{context}\n"
        "List every one that goes with {query}."
    ),
    "ruler_mv_cue": "According to the text, all the special magic {type_needle_v} for {query}:",
    "json_kv": "{context}\n\nLook up each key in the JSON object above.\n\n{demos}Key: {question}",
    "rag": (
        'The passages hold the answer to the question after them. Write "Answer:" and then a few words.'
        "\n\n{demos}{context}\n\nQuestion: {question}"
    ),
    "rerank": (
        'Order all the passages from most to least relevant to the query. Write "Ranking:" and then only '
        "their ids, as in 7 > 3 > 9.\n\n{demos}{context}\n\nQuery: {question}"
    ),
    "icl": (
        'Each text is followed by the number of its class. For the last one, write only "label:" and the '
        "number.\n\n{context}\n\n{question}"
    ),
    "infbench_sum": (
        "Retell the plot of the book below in 1000 to 1200 words. Keep to its events and characters, and "
        "leave out themes and commentary.\n\n{demo}{context}\n\nWrite that summary now."
    ),
    "multi_lexsum": (
        "Below are the filings of a civil rights case. In one paragraph of 200 to 250 words, give its "
        "background, its parties and how it ended.\n\n{demo}{context}\n\nWrite that paragraph now."
    ),
    **summary_templates("infbench_sum", "multi_lexsum"),
}


class Helmet(TaskSuite):
    data_sets: ClassVar[dict[str, tuple[str, ...]]] = DATA_SETS
    templates: ClassVar[dict[str, str]] = TEMPLATES
    max_tokens = 20
    protocol_settings = ("tokenizer",)

    @cached_property
    def _data(self) -> HelmetData:
        return HelmetData(self)

    def load_task(self, task: str) -> Iterable[Question]:
        return self._data.questions(task)

    def prompt(self, question: Question, images: Sequence[Image]) -> Prompt:
        _, category, name = question.task.split("/")
        values = {field: value for field, value in question.details.items() if isinstance(value, str)}
        if category == "icl":
            values["context"] = self._data.shots(question)
        text = escape_tags(self.prompts.text(_kind(question), question=question.text, **values))
        if category == "summary":
            return Prompt([text], max_tokens=NEW_TOKENS[name], text_cut=question.details["is_cut"])
        stop = () if category == "recall" else ("\n",)
        return Prompt([text], cue=self._cue(question), raw=True, stop=stop, max_tokens=NEW_TOKENS.get(name))

    def _cue(self, question: Question) -> str:
        kind = _kind(question)
        return CUES.get(kind) or self.prompts.text(f"{kind}_cue", **question.details)

    def needs_judge(self, question: Question) -> bool:
        return "/summary/" in question.task

    async def judge(self, question: Question, answer: str, judge: Judge) -> Row:
        return await judge_summary(judge, question, answer)

    def grade(self, question: Question, answer: str, verdict: Row | None) -> Grade:
        if self.needs_judge(question):
            return grade_summary(question, verdict)
        kind, gold, cue = _kind(question), question.answer, self._cue(question)
        answer = verdict["pred"] if verdict else answer
        if kind.startswith("ruler"):
            return Grade.of(
                cued.recall(gold, cue + answer), cued.recall(gold, answer, whole_words=True), answer
            )
        if kind == "rerank":
            ranking = cued.read_ranking(answer)
            score = cued.ndcg(question.details["labels"], ranking)
            return Grade.of(score, score, " > ".join(ranking[: cued.NDCG_DEPTH]))
        line = cued.after_cue(cue, answer, one_line=True)
        if kind == "icl":
            return Grade.of(squad_form(line) == gold, cued.stated_label(cue, answer) == gold, line)
        official = cued.substring_match(gold, cue, answer, one_line=True)
        return Grade.of(official, cued.word_match(gold, cue, answer), line)


def _kind(question: Question) -> str:
    """The name of the question's prompt."""
    _, category, name = question.task.split("/")
    return name if name in TEMPLATES else "ruler" if category == "recall" else category


BENCHMARK = Helmet
