"""MMLongBench-Doc-V2: corrected questions, and a judge that compares the whole reply with the gold."""

from pathlib import Path
from typing import ClassVar

from lcbench.benchmark import Grade, Marks, Question
from lcbench.documents import accuracy_and_f1, answer_marks
from lcbench.judging import EQUIVALENT, Judge
from lcbench.metrics.text import NOT_ANSWERABLE, abstains
from lcbench.metrics.typed_strict import strict_score
from lcbench.sources import download
from lcbench.statistics import Estimates, Sample
from lcbench.suite.mmlongbench_doc import MMLongBenchDoc
from runkit import Row

SOURCE = (
    "https://raw.githubusercontent.com/VectifyAI/MMLongBench-Doc-V2/"
    "3aba3c6831a432ee882f763435f9ebe92ab75ed9/data/samples.json"
)
MD5 = "3a0b509755b676860b2e70e7c9e34808"
JUDGED_CHARACTERS = 12_000


class MMLongBenchDocV2(MMLongBenchDoc):
    templates: ClassVar[dict[str, str]] = {"question": "{question}", "equivalent": EQUIVALENT}
    has_own_documents = False

    def table(self) -> Path:
        return super().table() if self.settings.data else download(SOURCE, MD5)

    def audit(self, questions: list[Question]) -> None:
        """The faults that the first version is audited for do not affect a judge."""

    async def judge(self, question: Question, answer: str, judge: Judge) -> Row:
        asked = question.text, question.answer, question.details["answer_format"]
        verdict = await judge.equivalent(*asked, answer[:JUDGED_CHARACTERS])
        if len(answer) > JUDGED_CHARACTERS:  # the official cut can remove the final answer
            verdict["uncut"] = await judge.equivalent(*asked, answer)
        return verdict

    def grade(self, question: Question, answer: str, verdict: Row | None) -> Grade:
        pred = (verdict or {}).get("pred")
        if pred is not None:
            self.note("Rows with a 'pred' were compared by the strict rule, not by the benchmark's judge.")
            golds = question.answer.split(" or ") if abstains(question.answer) else [question.answer]
            best = max(strict_score(gold, pred, question.details["answer_format"]) for gold in golds)
            verdict = {"equivalent": best == 1, "abstained": abstains(pred)}
        verdict = verdict or {"equivalent": False, "abstained": True}
        return Grade(_marks(question, verdict), _marks(question, verdict.get("uncut", verdict)), pred or "")

    @classmethod
    def totals(cls, sample: Sample) -> dict[str, Estimates]:
        return {name: total for name, total in accuracy_and_f1(sample).items() if name != "f1_vlmevalkit"}


def _marks(question: Question, verdict: Row) -> Marks:
    answerable = not question.answer.startswith(NOT_ANSWERABLE)
    return answer_marks(verdict["equivalent"], answerable=answerable, answered=not verdict["abstained"])


BENCHMARK = MMLongBenchDocV2
