"""What the extractor is asked about one page."""

import zlib
from dataclasses import dataclass
from enum import Enum
from typing import Any

import tracefmt
import vlmcall
from pagescore.settings import Scoring

EVIDENCE, SCORE = "evidence", "relevance_score"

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


def page_request(
    image: vlmcall.Image, page: int, question: Question, scoring: Scoring, ask: Ask = Ask.BOTH
) -> vlmcall.Request:
    """The image, then the instructions, then the question: all of a page's requests share a prefix."""
    limit = scoring.max_evidence_characters
    rules = {
        EVIDENCE: _EVIDENCE_RULE.format(limit=f", in at most {limit} characters" if limit else ""),
        SCORE: _SCORE_RULE,
    }
    lines = [_OPENING, "Reply with one JSON object and nothing else. Its keys:"]
    lines += [rules[key] for key in ask.value]
    lines += ["", f"Question: {tracefmt.escape(question.text)}"]
    if is_hinted(question, page, scoring):
        bounds = f" Score it from {scoring.source_floor:g} to 10." if SCORE in ask.value else ""
        lines.append(_SOURCE_HINT + bounds)

    # One seed for all requests would give every page the same luck.
    seed = zlib.crc32(f"{scoring.seed} {page} {question.text}".encode(errors="replace")) >> 2
    sampling = vlmcall.Sampling(temperature=scoring.temperature, max_tokens=scoring.max_tokens, seed=seed)
    return vlmcall.Request((vlmcall.user(image, "\n".join(lines)),), sampling, schema=_schema(ask, limit))


def _schema(ask: Ask, limit: int) -> dict[str, Any]:
    properties = {
        EVIDENCE: {"type": "string"} | ({"minLength": 1, "maxLength": limit} if limit else {}),
        SCORE: {"type": "number", "enum": _SCORES},
    }
    return {
        "type": "object",
        "properties": {key: properties[key] for key in ask.value},
        "required": list(ask.value),
        "additionalProperties": False,
    }
