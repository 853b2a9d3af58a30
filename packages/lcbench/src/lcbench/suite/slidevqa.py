"""SlideVQA Mini: questions on slide decks, scored by ANLS."""

from pathlib import Path

from lcbench.benchmark import Grade, Question
from lcbench.documents import DocumentBenchmark
from lcbench.metrics.text import NOT_ANSWERABLE, anls, harmonic_mean, token_f1, words
from lcbench.metrics.typed_strict import strict_score
from lcbench.sources import download, find_file
from lcbench.statistics import Estimates, Sample
from lcbench.vlmevalkit import BLANK_CELLS, SOURCE, read_tsv
from runkit import Row


class SlideVQA(DocumentBenchmark):
    max_pages = 120
    file, md5 = "SLIDEVQA_MINI.tsv", "6d9a8d8814fa5b7669deb2af3a3208eb"

    def load(self) -> list[Question]:
        table = find_file(
            self.settings.data or download(f"{SOURCE}/{self.file}", self.md5), self.file, "*.tsv"
        )
        return [_question(row, files) for row, files in read_tsv(table, self.unpack_to)]

    def grade(self, question: Question, answer: str, verdict: Row | None) -> Grade:
        pred = verdict["pred"] if verdict else ""
        gold, lowered = official_gold(question).replace("\n", ""), pred.lower()
        wanted, given = gold.split(), lowered.split()
        hits = sum(token in wanted for token in given)  # a repeated token counts each time
        official = {
            "score": anls(gold, lowered),
            "exact_match": float(gold.strip() == lowered.strip()),
            "token_f1": harmonic_mean(hits / len(given), hits / len(wanted)) if hits else 0.0,
        }
        score = strict_score(question.answer, pred)
        overlap = token_f1(words(question.answer), words(pred))
        return Grade(official, {"score": score, "exact_match": float(score == 1), "token_f1": overlap}, pred)

    @classmethod
    def totals(cls, sample: Sample) -> dict[str, Estimates]:
        others = {name: sample.mean(name) for name in ("exact_match", "token_f1") if sample.has(name)}
        return {"accuracy": sample.mean(), "anls": sample.mean(), **others}


def official_gold(question: Question) -> str:
    return (NOT_ANSWERABLE if question.answer in BLANK_CELLS else str(question.answer)).lower()


def _question(row: Row, files: list[Path]) -> Question:
    key: dict[str, str] = {name: str(row[name]) for name in ("index", "doc_id", "question") if name in row}
    is_pdf = bool(files) and files[0].suffix.lower() == ".pdf"
    return Question(
        key,
        key["question"],
        str(row.get("answer", NOT_ANSWERABLE)),
        document=files[0] if is_pdf else None,
        images=[] if is_pdf else files,
        evidence=[1, 2, 3],  # the file does not say which pages hold the answer
    )


BENCHMARK = SlideVQA
