"""Your own documents and questions: rows of doc_id, question, answer[, path, answer_format, source_pages]."""

import functools
from pathlib import Path
from typing import ClassVar

import runkit
from lcbench.benchmark import Grade, Question
from lcbench.documents import DocumentBenchmark
from lcbench.judging import EQUIVALENT, Judge, as_text
from lcbench.metrics.free_text import free_text_score
from lcbench.sources import find_file
from runkit import Dropped, Row, UserError

FILES = ("questions.*", "samples.json")
_loose = functools.lru_cache(maxsize=1024)(runkit.loose_name)


class Custom(DocumentBenchmark):
    """A judge says whether a reply means the reference; with none, a rule does. Both scores are the same."""

    templates: ClassVar[dict[str, str]] = {"question": "{question}", "equivalent": EQUIVALENT}

    def load(self) -> list[Question]:
        if not self.settings.data:
            raise UserError("the benchmark 'custom' needs --data, a file of doc_id, question and answer")
        table = find_file(self.settings.data, *FILES)
        if not self.settings.judge:
            self.note("Replies without a verdict were scored by rule, which cannot see a paraphrase.")
        file = runkit.QuestionFile(table, needs_answers=True, note=self.note)
        folder, questions = _Folder(table.parent), []
        slices: dict[str, str] = {}
        for given in file:
            try:
                document = folder.document(given.doc_id, given.path) if self.unpack_to else None
            except Dropped as why:
                file.drop(given.line, why)
                continue
            questions.append(
                Question(
                    {"doc_id": given.doc_id, "question": given.typed},
                    given.question,
                    as_text(given.answer),
                    slices=[slices.setdefault(_loose(given.doc_id), f"document: {given.doc_id}")],
                    details={"answer_format": (given.answer_format or "").capitalize()},
                    document=document,
                    evidence=given.source_pages or given.ranked_pages,
                )
            )
        return questions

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


class _Folder:
    """The documents beside a file of questions, or in `documents/` there."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._bases = (path, path / "documents")

    def document(self, doc_id: str, place: str | None) -> Path:
        if place:
            return self._path / Path(place).expanduser()
        places = [base / f"{doc_id}{end}" for base in self._bases for end in ("", ".pdf")]
        if exact := next(filter(Path.exists, places), None):
            return exact
        return self._files.get(self._names.find(doc_id), places[0])

    @functools.cached_property
    def _files(self) -> dict[str, Path]:
        # Two levels only, as the file may lie in a home folder.
        found = ((base, file) for base in self._bases for depth in ("*", "*/*") for file in base.glob(depth))
        names: dict[Path, str] = {file: file.relative_to(base).as_posix() for base, file in found}
        return {name: file for file, name in reversed(names.items())}

    @functools.cached_property
    def _names(self) -> runkit.DocumentNames:
        return runkit.DocumentNames(self._files)


BENCHMARK = Custom
