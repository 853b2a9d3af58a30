"""How pages are scored and ranked."""

from typing import Any, Self

from pydantic import Field

import runkit
from vlmcall import SMALL_MODEL

# The small model fills whatever room it is given.
_SMALL_MODEL_LIMITS = {"max_evidence_characters": 200, "max_tokens": 256}


class Scoring(runkit.Settings):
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
    temperature: float = Field(default=0.7, ge=0)
    max_evidence_characters: int = Field(default=4000, ge=0)
    """Stated in the prompt and enforced by the reply's schema. 0 is no limit."""
    max_tokens: int = Field(default=16384, ge=1)
    """The most tokens in a reply."""
    seed: int = 0
    attempts: int = Field(default=3, ge=1)
    """How often a page is asked before its unusable replies drop the question."""

    @classmethod
    def for_model(cls, name: str, **settings: Any) -> Self:
        """The defaults that suit this model, under those of `settings` that are not None."""
        limits = _SMALL_MODEL_LIMITS if name.startswith(SMALL_MODEL) else {}
        return runkit.validate(cls, runkit.overlay(limits, settings), "scoring")

    def affects_scores(self) -> dict[str, Any]:
        """The settings that `score_pages` depends on, for a stage's fingerprint."""
        return self.model_dump(exclude=None if self.scores_first else {"top_k", "threshold"})
