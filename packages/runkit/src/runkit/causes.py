"""Errors that come from the machine or from the input, whichever library raises them, and their words."""

import re
from collections.abc import Iterator

from runkit.errors import one_line

FREE_SPACE = "free some space and run the same command again"
# Libraries in C++ and Rust raise their own types, so only the text tells the cause.
_CAUSES = {
    r"No space left on device|Disk quota exceeded": f"No space left on device; {FREE_SPACE}",
    r"File too large": "a file is larger than this file system or `ulimit -f` allows",
    r"PytorchStreamWriter failed writing|inline_container\.cc.*unexpected pos|iostream error": (
        f"a file could not be written whole, as happens on a full disk; {FREE_SPACE}"
    ),
    r"(?:CUDA|HIP|MPS|XPU).{0,20}out of memory|CU[A-Z]+_STATUS_ALLOC_FAILED": (
        "the GPU is out of memory; free it, or use a smaller model or shorter inputs"
    ),
    r"MemoryError|out of memory|can(?:no|')t allocate memory|not enough memory|bad_alloc": (
        "out of memory; free some, or use a smaller model or shorter inputs"
    ),
    r"^RecursionError": "the input is nested too deeply",
    r"^ValueError: Exceeds the limit .* for integer string conversion": "a number has too many digits",
    r"surrogates not allowed": "a text holds half a character (a lone surrogate); save or type it as UTF-8",
    r"^UnicodeEncodeError": "the terminal's encoding lacks a character of the text; set PYTHONUTF8=1",
}


def known_cause(error: BaseException) -> str | None:
    """One line for an error that is no fault of the program. None for others, which keep their traceback."""
    for each in _chain(error):
        text = f"{type(each).__name__}: {each}"
        if text.startswith(("RuntimeError: Symlink loop", "RuntimeError: Could not determine home")):
            return one_line(each)
        for pattern, words in _CAUSES.items():
            if re.search(pattern, text, re.IGNORECASE):
                return words
    return None


def _chain(error: BaseException) -> Iterator[BaseException]:
    """The error, those that it groups, and those that it was raised from."""
    seen, pending = set(), [error]
    while pending:
        if id(each := pending.pop()) not in seen:
            seen.add(id(each))
            yield each
            pending += filter(None, [each.__cause__ or each.__context__])
            pending += each.exceptions if isinstance(each, BaseExceptionGroup) else []
