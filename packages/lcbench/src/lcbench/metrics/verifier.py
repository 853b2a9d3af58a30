"""math-verify's verdict, which the GeoThought paper reports."""

import re
import threading
from functools import lru_cache
from typing import Any

TIMEOUT_SECONDS = 5

# Answers that math-verify reads as just this number. They skip it, which is a hundred times faster.
_PLAIN = re.compile(r"((?:0|[1-9][0-9]{0,5})(?:\.[0-9]{1,4})?)°?")


def verified(gold: str, answer: str) -> bool:
    wanted, given = _PLAIN.fullmatch(gold), _PLAIN.fullmatch(answer)
    return float(wanted[1]) == float(given[1]) if wanted and given else _ask_library(gold, answer)


@lru_cache(maxsize=2**16)
def _ask_library(gold: str, answer: str) -> bool:
    from math_verify import verify

    return bool(verify(_parse(gold), _parse(answer), timeout_seconds=_timeout()))


@lru_cache(maxsize=2**16)
def _parse(text: str) -> Any:
    from math_verify import parse

    return parse(text, parsing_timeout=_timeout())


def _timeout() -> Any:
    """Its time limit is a signal, which only the main thread can receive."""
    return TIMEOUT_SECONDS if threading.current_thread() is threading.main_thread() else None
