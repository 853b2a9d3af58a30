"""Your own documents and questions: rows of doc_id, question, answer[, path, answer_format, source_pages]."""

import re
from pathlib import Path
from typing import ClassVar

import runkit
from lcbench.benchmark import Grade, Question
from lcbench.documents import DocumentBenchmark
from lcbench.judging import EQUIVALENT, Judge, as_text
from lcbench.metrics.free_text import free_text_score
from lcbench.sources import find_file
from runkit import Row, UserError

FILES = ("questions.*", "samples.json")
ALIASES = {"document": "doc_id", "evidence_pages": "source_pages"}


class Custom(DocumentBenchmark):
    """A judge says whether a reply means the reference; with none, a rule does. Both scores are the same."""

    templates: ClassVar[dict[str, str]] = {"question": "{question}", "equivalent": EQUIVALENT}

    def load(self) -> list[Question]:
        if not self.settings.data:
            raise UserError("the benchmark 'custom' needs --data, a file of doc_id, question and answer")
        table = find_file(self.settings.data, *FILES)
        if not self.settings.judge:
            self.note("Replies without a verdict were scored by rule, which cannot see a paraphrase.")
        rows = runkit.read_rows(table, ["doc_id", "question", "answer"], ALIASES)
        return [
            Question(
                {"doc_id": str(row["doc_id"]), "question": str(row["question"])},
                str(row["question"]),
                as_text(row["answer"]),
                slices=[f"document: {row['doc_id']}"],
                details={"answer_format": str(row.get("answer_format", "")).capitalize()},
                document=_document(table.parent, row) if self.unpack_to else None,
                evidence=_pages(row.get("source_pages") or row.get("ranked_pages", "")),
            )
            for _, row in rows
        ]

    def needs_judge(self, question: Question) -> bool:
        return False

    def takes_judge(self, question: Question) -> bool:
        return True

    async def judge(self, question: Question, answer: str, judge: Judge) -> Row:
        kind = question.details["answer_format"] or "text"
        return await judge.equivalent(question.text, question.answer, kind, answer)

    def grade(self, question: Question, answer: str, verdict: Row | None) -> Grade:
        if verdict and "pred" not in verdict:
            return Grade.of(verdict["equivalent"], verdict["equivalent"])
        text = verdict["pred"] if verdict else answer
        score = free_text_score(question.text, question.answer, text, question.details["answer_format"])
        return Grade.of(score, score)


def _pages(cell: object) -> list[int]:
    return [int(page) for page in re.findall(r"\d{1,9}", str(cell))]


def _document(folder: Path, row: Row) -> Path:
    if "path" in row:
        return folder / Path(row["path"]).expanduser()
    places = [
        base / f"{row['doc_id']}{end}" for base in (folder, folder / "documents") for end in ("", ".pdf")
    ]
    return next(filter(Path.exists, places), places[0])


BENCHMARK = Custom
