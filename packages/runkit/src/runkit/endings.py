"""What a provider's `finish_reason` means. One that is not known here is a failure, never an answer."""

import functools
import re
from typing import Literal

Ending = Literal["stop", "length", "repetition", "withheld", "failed"]

# Matched against the reason in lower case, without separators. The first that fits decides.
_MEANINGS: dict[Ending, str] = {
    "stop": "(finishreason)?(stop|stopped|eos|eog|eot|end|complete|completed|finish|finished|done|normal)"
    "(of)?(token|sequence|seq|string|word|turn|text)?(found|reached)?|matchedstop",
    "length": r".*(length|max\w*tokens?|tokenlimit|contextwindow).*|(error|stopped)?limit|truncated",
    "repetition": "repetition",
    "withheld": ".*(filter|safety|sensitive|refus|block|prohibit|recitation|guardrail|moderat|toxic|spii).*",
}


@functools.lru_cache(maxsize=64)
def ending_of(reason: str) -> Ending:
    """`length` and `repetition` cut a reply off; a `withheld` one was stopped by the provider's rules."""
    word = re.sub("[^a-z]", "", reason.lower())
    return next((ending for ending, words in _MEANINGS.items() if re.fullmatch(words, word)), "failed")
