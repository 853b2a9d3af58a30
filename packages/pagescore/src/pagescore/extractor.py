"""What the extractor is asked about one page."""

import zlib
from dataclasses import dataclass
from enum import Enum
from typing import Any

import tracefmt
import vlmcall
from pagescore import prompts
from pagescore.passages import passages, support
from pagescore.prompts import EVIDENCE, SCORE
from pagescore.settings import Scoring

MAX_QUOTE_CHARACTERS = 1000

# A range alone would let a constrained model write digits for ever, and not every server knows `multipleOf`.
# A grammar made from this list spells 8 but not 8.0, so the prompt writes whole numbers too.
_SCORES = [tenths / 10 if tenths % 10 else tenths // 10 for tenths in range(101)]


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
        bounds = prompts.HINTED_SCORE.format(floor=scoring.source_floor) if SCORE in ask.value else ""
        prompt += f"\n{prompts.SOURCE_HINT}{bounds}"

    # One seed for all requests would give every page the same luck.
    seed = zlib.crc32(f"{scoring.seed} {page} {question.text}".encode(errors="replace")) >> 2
    sampling = vlmcall.Sampling(temperature=scoring.temperature, max_tokens=scoring.max_tokens, seed=seed)
    schema = _schema(ask, scoring, quotes)
    # Thinking about every page would cost many times the reply. The model's own setting overrides this.
    return vlmcall.Request((vlmcall.user(image, prompt),), sampling, schema=schema, thinking=False)


def _prompt(ask: Ask, limit: int, quoting: bool) -> str:
    free = prompts.EVIDENCE_RULE.format(limit=f", in at most {limit} characters" if limit else "")
    rules = {EVIDENCE: prompts.QUOTE_RULE if quoting else free, SCORE: prompts.SCORE_RULE}
    return "\n".join([prompts.OPENING, *(rules[key] for key in ask.value), "", "Question: {question}"])


def _schema(ask: Ask, scoring: Scoring, quotes: tuple[str, ...]) -> dict[str, Any]:
    limit = scoring.max_evidence_characters
    # vLLM's grammar for a string of bounded length has no escapes: no quotation mark, backslash or new line.
    bounds = {"minLength": 1, "maxLength": limit} if limit and scoring.stop_at_limit else {}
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
