"""How pages are scored and ranked."""

from typing import Any, Self

from pydantic import Field, field_validator

import runkit
from pagescore import prompts
from vlmcall import SMALL_MODEL

# The small model fills whatever room it is given.
_SMALL_MODEL_LIMITS: dict[str, Any] = {
    "max_evidence_characters": 200,
    "stop_at_limit": True,
    "max_tokens": 256,
}
# Left to write freely, it invents evidence and ignores long instructions. Only our own engine is sure to
# enforce the schema that makes it quote.
_SMALL_MODEL_IN_PROCESS: dict[str, Any] = {
    "quotes": True,
    "quote_choices": 3,
    "whole_scores": True,
    "temperature": 0,
    "max_tokens": 640,  # a quoted character can take three tokens
    "prompt": "Question: {question}\nCopy the text on this page that helps answer the question, "
    "then rate its relevance from 0 to 10. Reply in JSON.",
}


class Scoring(runkit.Settings):
    first_keys = (
        "top_k threshold source_hint source_floor scores_first quotes quote_choices whole_scores prompt "
        "temperature max_evidence_characters stop_at_limit max_tokens seed attempts"
    )

    top_k: int = Field(default=24, ge=1)
    """How many pages a ranking keeps."""
    threshold: float = Field(default=1.0, ge=0, le=10)
    """Pages that score lower are left out of a ranking."""
    source_hint: bool = True
    """Tell the extractor when a page is one that the question was written from."""
    source_floor: float = Field(default=6.0, ge=0, le=10)
    """With `source_hint`, the least that such a page scores."""
    scores_first: bool = False
    """Ask every page for its score alone, then only the top pages for evidence."""
    quotes: bool = False
    """On a page with a text layer, allow only one of its own passages as evidence."""
    quote_choices: int = Field(default=0, ge=0)
    """With `quotes`, offer only this many passages: those with most of the question's words. 0 offers all."""
    whole_scores: bool = False
    """Scores are whole numbers instead of tenths."""
    prompt: str | None = None
    """Replaces the built-in instructions. It follows the image; `{question}` marks the question's place."""
    temperature: float = Field(default=0.7, ge=0)
    max_evidence_characters: int = Field(default=4000, ge=0)
    """Stated in the prompt, and longer evidence is trimmed. 0 is no limit."""
    stop_at_limit: bool = False
    """Put that limit in the reply's schema too, for a model that would not stop by itself."""
    max_tokens: int = Field(default=16384, ge=1)
    """The most tokens in a reply."""
    seed: int = 0
    attempts: int = Field(default=3, ge=1)
    """How often a page is asked before its unusable replies drop the question."""

    @field_validator("prompt")
    @classmethod
    def _check_prompt(cls, prompt: str | None) -> str | None:
        if prompt is not None and "{question}" not in prompt:
            raise ValueError("it must hold {question}")
        return prompt

    @classmethod
    def for_model(cls, name: str, *, in_process: bool = False, **settings: Any) -> Self:
        """The defaults that suit this model, under those of `settings` that are not None."""
        small = _SMALL_MODEL_LIMITS | (_SMALL_MODEL_IN_PROCESS if in_process else {})
        defaults = small if name.startswith(SMALL_MODEL) else {}
        return runkit.validate(cls, runkit.overlay(defaults, settings), "scoring")

    def affects_scores(self) -> dict[str, Any]:
        """The settings and prompts that `score_pages` depends on, for a stage's fingerprint."""
        settings = self.fingerprinted(exclude=None if self.scores_first else {"top_k", "threshold"})
        return settings | {name: text for name, text in vars(prompts).items() if name.isupper()}
