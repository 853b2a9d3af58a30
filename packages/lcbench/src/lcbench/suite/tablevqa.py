"""TableVQA-Bench: questions on one picture of a table, in four splits. It needs no judge."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from lcbench.benchmark import Benchmark, Grade, Prompt, Question
from lcbench.metrics.tables import fintabnet_scores, fintabnet_strict, tabfact_score, wtq_score
from lcbench.sources import download, find_file
from lcbench.statistics import Estimates, Sample
from lcbench.vlmevalkit import read_tsv
from runkit import Row
from tracefmt import escape

if TYPE_CHECKING:
    from vlmcall import Image

SOURCE = "https://pai-aigc-photog.oss-cn-hangzhou.aliyuncs.com/mentor-vil/datasets/tablevqa-bench.tsv"
MD5 = "2550adc61bdc82d8e62f3b003de7c62d"
PROMPT_OF_SPLIT = {"vwtq": "vwtq", "vwtq_syn": "vwtq", "vtabfact": "vtabfact", "fintabnetqa": "fintabnetqa"}


class TableVQA(Benchmark):
    templates: ClassVar[dict[str, str]] = {
        "vwtq": (
            "Use the table to answer. Write only the value, such as 14 or Lisbon, with no sentence. "
            "Put || between several values, as in Lisbon||Porto.\n\n{question}"
        ),
        "vtabfact": "Does the table bear out this statement? Write only True or False.\n\n{question}",
        "fintabnetqa": (
            "Use the table to answer in a few words, with no sentence around them. Keep the currency sign "
            "and the scale that the table gives, as in $48.2 million or 7.5%.\n\n{question}"
        ),
    }

    def load(self) -> list[Question]:
        table = find_file(self.settings.data or download(SOURCE, MD5), "*.tsv", "*.jsonl")
        questions = []
        for row, files in read_tsv(table, self.unpack_to):
            if row["split"] not in PROMPT_OF_SPLIT:
                raise ValueError(f"'{row['split']}' is none of the splits {', '.join(PROMPT_OF_SPLIT)}")
            key: dict[str, str] = {
                name: str(row[name]) for name in ("index", "split", "qa_id", "question") if name in row
            }
            gold = str(row.get("answer", ""))
            questions.append(Question(key, key["question"], gold, row["split"], images=files, evidence=[1]))
        return questions

    def prompt(self, question: Question, images: Sequence[Image]) -> Prompt:
        return Prompt(
            [*images, self.prompts.text(PROMPT_OF_SPLIT[question.task], question=escape(question.text))]
        )

    def grade(self, question: Question, answer: str, verdict: Row | None) -> Grade:
        gold, pred = question.answer, (verdict["pred"] if verdict else answer).removeprefix("Answer: ")
        if question.task != "fintabnetqa":
            rule = tabfact_score if question.task == "vtabfact" else wtq_score
            return Grade.of(rule(gold, pred), rule(gold, pred, strict=True), pred)
        (relieved, exact), strict = fintabnet_scores(gold, pred), fintabnet_strict(gold, pred)
        official = {"score": float(relieved), "exact": float(exact)}
        return Grade(official, {"score": float(strict), "exact": float(strict and exact)}, pred)

    @classmethod
    def totals(cls, sample: Sample) -> dict[str, Estimates]:
        totals = {"accuracy": sample.nested_mean()} | {
            split: sample.mean(task=split) for split in sample.tasks
        }
        if sample.has("exact"):
            totals["fintabnetqa_exact"] = sample.mean("exact", "fintabnetqa")
        return totals


BENCHMARK = TableVQA
