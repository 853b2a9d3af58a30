"""GeoQA without its choices: a diagram, a question and a short answer. Your own problems fit this layout."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import runkit
from lcbench.benchmark import Benchmark, Grade, Prompt, Question
from lcbench.metrics.verifier import verified
from lcbench.sources import download, find_file, unpack
from runkit import Row, UserError
from tracefmt import escape

if TYPE_CHECKING:
    from vlmcall import Image

SOURCE = (
    "https://raw.githubusercontent.com/xinlingdedeng/GeoThought/"
    "9895cc6bfe03df17956c47b503dba73b06a1670d/evaluation_script"
)
SYSTEM = (
    "Solve the geometry problem. Reason step by step inside <think> and </think>, "
    "then give only the final answer inside <answer> and </answer>."
)
COLUMNS = ("image_path", "question", "ground_truth")
ALIASES = {"image": "image_path", "answer": "ground_truth"}

_TAGGED = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL)


class GeoQA(Benchmark):
    templates: ClassVar[dict[str, str]] = {"system": SYSTEM, "question": "{question}"}
    max_tokens = 2048
    file, md5 = "geoqa_test_prompts.jsonl", "117f80ad2bed8c657406151125667d0e"
    archive = "Geo170K.zip"

    def load(self) -> list[Question]:
        if not importlib.util.find_spec("consensus"):
            raise UserError("geometry answers are checked by consensus; install tracemill-lcbench[geometry]")
        table = find_file(
            self.settings.data or download(f"{SOURCE}/{self.file}", self.md5), self.file, "*.jsonl"
        )
        cells = runkit.Table(table, COLUMNS, ALIASES)
        rows, style = list(cells), runkit.AnswerStyle(cells)
        folder = self._diagrams(table, rows[0][1]["image_path"]) if rows and self.unpack_to else None
        columns, questions = runkit.Columns([*COLUMNS, "format_version"]), []
        for line, row in rows:
            text, gold = str(row["question"]), str(row["ground_truth"])
            key = {"image_path": row["image_path"], "question": text}
            try:
                columns.check(row)
                if choices := style.choices(row):
                    text, gold = choices.posed(text, gold)
            except runkit.Dropped as why:
                raise UserError(f"{table}, line {line}: {why}") from why
            images = [folder / row["image_path"]] if folder else []
            questions.append(
                Question(key, text, gold, slices=[f"gold: {_kind(gold)}"], images=images, evidence=[1])
            )
        columns.name_unused(table, ", ".join([*COLUMNS, "choices"]), self.note)
        return questions

    def _diagrams(self, table: Path, first: str) -> Path:
        if not self.settings.data:
            return unpack(download(f"{SOURCE}/{self.archive}"))
        is_packed = not (table.parent / first).exists() and table.with_name(self.archive).exists()
        return unpack(table.with_name(self.archive)) if is_packed else table.parent

    def prompt(self, question: Question, images: Sequence[Image]) -> Prompt:
        text = self.prompts.text("question", question=escape(question.text))
        return Prompt([*images, text], self.prompts.text("system"))

    def grade(self, question: Question, answer: str, verdict: Row | None) -> Grade:
        import consensus

        text = verdict["pred"] if verdict else answer
        final = text if verdict else consensus.final_answer(text)
        comparison = consensus.compare(final, question.answer, rounding=True)
        if not comparison.decided and (why := consensus.why_unreadable(question.answer)):
            raise runkit.Dropped("unreadable gold", f"{question.answer!r:.60}, {why}")
        # math-verify finds no number that touches a tag.
        inside = (_TAGGED.findall(text) or [text])[-1].strip()
        read_as = f"{final} ({comparison.reason})" if final and not comparison.decided else final
        return Grade.of(verified(question.answer, inside), comparison.matches, read_as or "")


def _kind(gold: str) -> str:
    return "root, fraction or pi" if re.search(r"√|π|\\(?:sqrt|frac|pi)|/", gold) else "other"


BENCHMARK = GeoQA
