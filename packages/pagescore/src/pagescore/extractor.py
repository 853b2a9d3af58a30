"""What the extractor is asked about one page."""

import zlib
from dataclasses import dataclass
from enum import Enum
from typing import Any

import tracefmt
import vlmcall
from pagescore.passages import passages, support
from pagescore.settings import Scoring

EVIDENCE, SCORE = "evidence", "relevance_score"
MAX_QUOTE_CHARACTERS = 1000

# A range alone would let a constrained model write digits for ever, and not every server knows `multipleOf`.
# A grammar made from this list spells 8 but not 8.0, so the prompt writes whole numbers too.
_SCORES = [tenths / 10 if tenths % 10 else tenths // 10 for tenths in range(101)]

_OPENING = "This is one page of a longer document. Judge it by itself against the question at the end."
_EVIDENCE_RULE = (
    f'"{EVIDENCE}": all that this page offers towards an answer{{limit}}. Copy names, figures and units '
    "exactly, and describe the tables, charts and pictures that matter. Report only what the page shows: "
    "leave the answer to someone else, and mention no page number. If nothing here helps, say in one "
    "sentence what the page is about."
)
_QUOTE_RULE = f'"{EVIDENCE}": the sentences on this page that help most, copied word for word.'
_SCORE_RULE = (
    f'"{SCORE}": a number from 0 to 10. Give 0 if the page is of no use for the question, about 3 for '
    "background, about 6 for part of the answer, and 10 if it settles the question."
)
_SOURCE_HINT = "The question was written from this page, perhaps with others."


@dataclass(frozen=True)
class Question:
    text: str
    source_pages: tuple[int, ...] = ()
    """The pages that it was written from, if they are known."""


class Ask(Enum):
    """The keys of the reply, in order: evidence comes first, so that the score follows from it."""

    BOTH = (EVIDENCE, SCORE)
    SCORE_ONLY = (SCORE,)
    EVIDENCE_ONLY = (EVIDENCE,)


def is_hinted(question: Question, page: int, scoring: Scoring) -> bool:
    return scoring.source_hint and page in question.source_pages


def quotable(text: str, question: Question, scoring: Scoring) -> tuple[str, ...]:
    """The passages that a page's evidence must be one of, or none if it is free."""
    limit = min(scoring.max_evidence_characters or MAX_QUOTE_CHARACTERS, MAX_QUOTE_CHARACTERS)
    found = passages(text, limit) if scoring.quotes else ()
    if not scoring.quote_choices:
        return found
    closest = sorted(found, key=lambda passage: -(support(question.text, passage) or 0))
    return tuple(closest[: scoring.quote_choices])


def page_request(
    image: vlmcall.Image, page: int, question: Question, scoring: Scoring, ask: Ask = Ask.BOTH, text: str = ""
) -> vlmcall.Request:
    """The image, then the instructions, then the question: all of a page's requests share a prefix."""
    quotes = quotable(text, question, scoring)
    prompt = scoring.prompt or _prompt(ask, scoring.max_evidence_characters, bool(quotes))
    prompt = prompt.replace("{question}", tracefmt.escape(question.text))
    if is_hinted(question, page, scoring):
        bounds = f" Score it from {scoring.source_floor:g} to 10." if SCORE in ask.value else ""
        prompt += f"\n{_SOURCE_HINT}{bounds}"

    # One seed for all requests would give every page the same luck.
    seed = zlib.crc32(f"{scoring.seed} {page} {question.text}".encode(errors="replace")) >> 2
    sampling = vlmcall.Sampling(temperature=scoring.temperature, max_tokens=scoring.max_tokens, seed=seed)
    return vlmcall.Request((vlmcall.user(image, prompt),), sampling, schema=_schema(ask, scoring, quotes))


def _prompt(ask: Ask, limit: int, quoting: bool) -> str:
    free = _EVIDENCE_RULE.format(limit=f", in at most {limit} characters" if limit else "")
    rules = {EVIDENCE: _QUOTE_RULE if quoting else free, SCORE: _SCORE_RULE}
    lines = [_OPENING, "Reply with one JSON object and nothing else. Its keys:"]
    return "\n".join([*lines, *(rules[key] for key in ask.value), "", "Question: {question}"])


def _schema(ask: Ask, scoring: Scoring, quotes: tuple[str, ...]) -> dict[str, Any]:
    limit = scoring.max_evidence_characters
    bounds = {"minLength": 1, "maxLength": limit} if limit else {}
    properties = {
        EVIDENCE: {"type": "string", **({"enum": list(quotes)} if quotes else bounds)},
        SCORE: {"type": "number", "enum": _SCORES[::10] if scoring.whole_scores else _SCORES},
    }
    return {
        "type": "object",
        "properties": {key: properties[key] for key in ask.value},
        "required": list(ask.value),
        "additionalProperties": False,
    }
