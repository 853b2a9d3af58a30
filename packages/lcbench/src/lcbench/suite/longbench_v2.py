"""LongBench v2: four-way choices on texts of up to two million words. It needs no judge."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from lcbench.benchmark import Benchmark, Grade, Prompt, Question
from lcbench.sources import find_file, from_hub, read_table
from lcbench.tokens import load_tokenizer, without_middle
from runkit import Row
from tracefmt import escape_tags

if TYPE_CHECKING:
    from tokenizers import Tokenizer

    from vlmcall import Image

HUB = "THUDM/LongBench-v2"
CHOICES = [f"choice_{letter}" for letter in "abcd"]
QUESTION = """\
<text>
{context}
</text>

Use the text above to choose one option. {question}

(A) {choice_a}
(B) {choice_b}
(C) {choice_c}
(D) {choice_d}

Reply with one sentence that begins "The correct answer is" and ends with your letter in round brackets."""

_OFFICIAL = [re.compile(r"The correct answer is \(([A-D])\)"), re.compile(r"The correct answer is ([A-D])")]
_STATED = re.compile(
    r"(?i:\b(?:answer|(?:correct|best) (?:option|choice))(?: is|:)[:\s]*(?:option |choice )?)"
    r"[(\[]?(?!A [a-z]{3})([A-D])\b[)\]]?(?:(?:,| or| and) \(?([A-D])\b(?! [a-z]))?|\\boxed\{\(?([A-D])\)?\}"
)
_OPENING = re.compile(r"\s*\(?([A-D])(?:[).:]|\s*\Z|\n)")


class LongBenchV2(Benchmark):
    templates: ClassVar[dict[str, str]] = {"question": QUESTION}
    max_tokens = 128
    protocol_settings = ("max_input_tokens", "tokenizer")
    _tokenizer: Tokenizer | None = None

    def load(self) -> list[Question]:
        table = find_file(
            self.settings.data or from_hub(HUB, "data.json"), "data.json", "*.json*", "*.parquet"
        )
        questions = []
        for found in read_table(table, ["_id", "answer"]):
            row = {name.lower(): value for name, value in found.items()}
            slices = [f"{name}: {row[name]}" for name in ("difficulty", "length", "domain") if name in row]
            wanted = ("context", *CHOICES)
            details = {name: str(row[name]) for name in wanted if name in row or self.unpack_to}
            key = {"_id": str(row["_id"])}
            questions.append(
                Question(key, row.get("question", ""), row["answer"], slices=slices, details=details)
            )
        return questions

    def prepare(self, questions: Sequence[Question], model: str) -> None:
        # A token is at least a byte, so short prompts need no tokenizer.
        if any(len(self._text(each).encode()) > self.settings.max_input_tokens for each in questions):
            self._tokenizer = load_tokenizer(self.settings.tokenizer or model)

    def prompt(self, question: Question, images: Sequence[Image]) -> Prompt:
        text = whole = escape_tags(self._text(question))
        if self._tokenizer:
            text = without_middle(self._tokenizer, whole, self.settings.max_input_tokens)
        return Prompt([text], temperature=0.1, text_cut=len(text) < len(whole))

    def _text(self, question: Question) -> str:
        return self.prompts.text("question", question=question.text, **question.details)

    def grade(self, question: Question, answer: str, verdict: Row | None) -> Grade:
        given = verdict["pred"] if verdict else None
        official, strict = given or official_letter(answer), strict_letter(answer)
        if given and given != official_letter(answer):  # it was extracted by other means
            strict = given
        return Grade.of(official == question.answer, strict == question.answer, strict or "")


def official_letter(reply: str) -> str | None:
    reply = reply.replace("*", "")
    return next((found[1] for pattern in _OFFICIAL if (found := pattern.search(reply))), None)


def strict_letter(reply: str) -> str | None:
    """The last choice that the reply states, or the letter that it opens with. Two letters are no choice."""
    reply = reply.replace("*", "")
    if stated := _STATED.findall(reply):
        letter, second, boxed = stated[-1]
        return None if second else letter or boxed
    opening = _OPENING.match(reply)
    return opening[1] if opening else None


BENCHMARK = LongBenchV2
