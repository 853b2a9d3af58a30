"""Asking a judge, and reading what it says."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from lcbench.prompts import Prompts
from runkit import Row, one_line
from tracefmt import escape_tags, parse_reply

if TYPE_CHECKING:
    from vlmcall import Client, Reply

MAX_TOKENS = 4096  # room for a judge that thinks
WEAK_ANSWER_CHARACTERS = 80
COUNT = {"type": "integer", "minimum": 0, "maximum": 999}
YES_OR_NO = {"type": "boolean"}

EXTRACT = """\
Below are a question about a document and someone's response. Copy the response's final answer in its \
shortest form. Do not answer the question yourself, and do not correct the response.

- A number: digits only, without separators or units.
- A name or phrase: just those words.
- Several items: a list such as ['red', 'green'].
- If the response says that the document does not give the answer: Not answerable
- If the response says that it could not see or read the document: Fail to answer

Question: {question}

Response: {response}

Reply with a JSON object that has the response's final answer under the key "answer"."""

EQUIVALENT = """\
Decide whether a response gives the reference answer to a question. You do not need the document.

Other wording, units, sensible rounding and the order of a list do not matter, nor does an explanation. \
A different value, a missing or extra list member, or several guesses with no choice among them is not \
equivalent. Where the reference says that the question is not answerable, the response must say so and \
offer no value, unless the reference allows that value.

Question: {question}

Reference ({answer_format}): {reference}

Response: {response}

Reply in JSON, where "abstained" says that the response declines to answer:
{{"equivalent": true or false, "abstained": true or false}}"""

_PUBLISHED_EXTRACTION = re.compile(r"Extracted answer:(.*?)(?:Answer format:|\Z)", re.DOTALL)


@dataclass(frozen=True)
class Judge:
    client: Client
    prompts: Prompts
    attempts: int = 3

    @property
    def is_weak(self) -> bool:
        return "smolvlm" in self.client.name.lower()

    async def ask(
        self,
        template: str,
        fields: dict[str, Row],
        values: dict[str, str],
        read: Callable[[str], Row] | None = None,
    ) -> Row:
        """The judge's value for each of `fields`, which are JSON schemas by name."""
        from vlmcall import Request, Sampling, user

        def parse(reply: Reply) -> Row:
            answer = parse_reply(reply.text, reasoning=reply.reasoning).answer
            return read(answer) if read else read_fields(answer, fields)

        schema = {
            "type": "object",
            "properties": fields,
            "required": [*fields],
            "additionalProperties": False,
        }
        text = self.prompts.text(template, **{name: escape_tags(value) for name, value in values.items()})
        # A user's prompt asks for its own reply format, which our schema would forbid.
        is_ours = template not in self.prompts.replaced
        request = Request((user(text),), Sampling(max_tokens=MAX_TOKENS), schema=schema if is_ours else None)
        return await self.client.parsed(request, parse, self.attempts)

    async def extract(self, question: str, response: str) -> Row:
        """The response's short answer. The judge never sees the gold."""
        # In vLLM, a string of bounded length can hold no quote or backslash. A weak judge would never stop.
        bounds = {"minLength": 1, "maxLength": WEAK_ANSWER_CHARACTERS} if self.is_weak else {}
        fields = {"answer": {"type": "string", **bounds}}
        return await self.ask(
            "extract", fields, {"question": question, "response": response}, _read_extraction
        )

    async def equivalent(self, question: str, reference: str, answer_format: str, response: str) -> Row:
        values = {"question": question, "reference": reference, "response": response}
        fields = {"equivalent": YES_OR_NO, "abstained": YES_OR_NO}
        return await self.ask("equivalent", fields, values | {"answer_format": answer_format})


def read_fields(text: str, fields: dict[str, Row]) -> Row:
    found = _last_object(text, next(iter(fields)))
    for name, schema in fields.items():
        value = found.get(name)
        if not isinstance(value, int | float) or not 0 <= value <= schema.get("maximum", 1):
            raise ValueError(f"its '{name}' is {one_line(repr(value), 40)}")
    return {name: found[name] for name in fields}


def as_text(value: object) -> str:
    """An extracted answer as the scorers take it: a list in Python's spelling."""
    return value if isinstance(value, str) else repr(value)


def _read_extraction(text: str) -> Row:
    published = _PUBLISHED_EXTRACTION.search(text)
    answer = published[1] if published else _last_object(text, "answer")["answer"]
    if answer is None or not as_text(answer).strip():
        raise ValueError("its answer is empty")
    return {"pred": as_text(answer).strip()}


def _last_object(text: str, key: str) -> dict[str, Any]:
    for start in reversed([brace.start() for brace in re.finditer(r'\{\s*"', text)]):
        with suppress(json.JSONDecodeError, RecursionError):
            found: dict[str, Any] = json.JSONDecoder(strict=False).raw_decode(text, start)[0]
            if key in found:
                return found
    raise ValueError(f"it gave no JSON object with '{key}'")
