"""MMLongBench-Doc: questions on long PDFs, with typed answers."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from lcbench.benchmark import Grade, Question
from lcbench.documents import DocumentBenchmark, accuracy_and_f1, answer_marks
from lcbench.judging import as_text
from lcbench.metrics.text import NOT_ANSWERABLE, abstains, literal_list
from lcbench.metrics.typed_official import official_score
from lcbench.metrics.typed_strict import strict_score
from lcbench.sources import find_file, from_hub, read_table
from lcbench.statistics import Estimates, Sample
from lcbench.vlmevalkit import read_tsv
from runkit import Row

HUB = "yubo2333/MMLongBench-Doc"
FILES = ("samples.json", "data/samples.json", "data/train-*.parquet", "*.tsv", "*.parquet")
FORMATS = ("Int", "Float", "Str", "List", "None")


class MMLongBenchDoc(DocumentBenchmark):
    has_own_documents = True
    documents_revision: str | None = None

    def load(self) -> list[Question]:
        questions = [_question(row, document) for row, document in self.rows(self.table())]
        self.audit(questions)
        return questions

    def table(self) -> Path:
        return find_file(self.settings.data or from_hub(HUB, "data/*.parquet"), *FILES)

    def documents(self, table: Path) -> Path:
        """The folder of PDFs: beside the table or its folder, or else the published one."""
        if self.settings.data:
            near = [table.parent / "documents", table.absolute().parent.parent / "documents"]
            if folder := next(filter(Path.is_dir, near), None):
                return folder
            if self.has_own_documents or any(table.parent.glob("*.pdf")):
                return table.parent
        return from_hub(HUB, "documents/*", revision=self.documents_revision) / "documents"

    def rows(self, table: Path) -> Iterator[tuple[Row, Path | None]]:
        if table.suffix.lower() == ".tsv":
            yield from ((row, files[0] if files else None) for row, files in read_tsv(table, self.unpack_to))
            return
        folder = self.documents(table) if self.unpack_to else None
        for row in read_table(table, ["doc_id", "question", "answer"]):
            yield row, folder and folder / row["doc_id"]

    def audit(self, questions: list[Question]) -> None:
        golds = [(question.answer, question.details["answer_format"]) for question in questions]
        faults = {
            "golds that score 0 against themselves": sum(
                not official_score(gold, gold, kind) for gold, kind in golds
            ),
            "rows that cite page 0": sum(0 in question.evidence for question in questions),
            "unanswerable rows that cite pages": sum(
                bool(question.evidence) and abstains(question.answer) for question in questions
            ),
            "repeated questions": len(questions)
            - len({(each.key["doc_id"], each.text) for each in questions}),
        }
        if found := [f"{fault}: {count}" for fault, count in faults.items() if count]:
            self.note(f"Faults in the data ({'; '.join(found)}).")

    def grade(self, question: Question, answer: str, verdict: Row | None) -> Grade:
        gold, kind = question.answer, question.details["answer_format"]
        pred = verdict["pred"] if verdict else ""
        official = official_score(gold, pred, kind) if verdict else 0.0
        gave_up = not pred or abstains(pred) or pred.lower().startswith("fail to answer")
        return Grade(
            answer_marks(official, answerable=gold != NOT_ANSWERABLE, answered=pred != NOT_ANSWERABLE),
            answer_marks(
                strict_score(gold, pred, kind) if pred else 0,
                answerable=not abstains(gold),
                answered=not gave_up,
            ),
            pred,
        )

    @classmethod
    def totals(cls, sample: Sample) -> dict[str, Estimates]:
        return accuracy_and_f1(sample)


def _question(row: Row, document: Path | None) -> Question:
    gold, kind = as_text(row["answer"]), row.get("answer_format") or "None"
    if kind not in FORMATS or (kind == "None" and "answer_format" not in row and not abstains(gold)):
        raise ValueError(
            f"answer_format must be one of {', '.join(FORMATS)}, not {row.get('answer_format')!r}"
        )
    pages = [page for page in _items(as_text(row.get("evidence_pages", ""))) if isinstance(page, int)]
    slices = [f"source: {source}" for source in _items(as_text(row.get("evidence_sources", "")))]
    if len(pages) == 1:
        slices.append("evidence: single-page")
    if abstains(gold):
        slices.append("evidence: unanswerable")
    elif len(pages) != 1:
        slices.append("evidence: cross-page")
    if "doc_type" in row:
        slices.append(f"document: {row['doc_type']}")
    key = {name: str(row[name]) for name in ("doc_id", "question", "index") if name in row or name != "index"}
    details = {"answer_format": kind}
    return Question(
        key, key["question"], gold, slices=slices, details=details, document=document, evidence=pages
    )


@cache
def _items(cell: str) -> tuple[object, ...]:
    return tuple(literal_list(cell) or ())


BENCHMARK = MMLongBenchDoc
