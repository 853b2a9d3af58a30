"""Cutting an answer at the separators that stand outside its brackets."""

import re

from consensus.patterns import pattern
from consensus.verdicts import Unreadable

MAX_ITEMS = 12
MAX_BRACKET_DEPTH = 20

_BRACKET = r"(?P<open>[(\[{⦃])|(?P<close>[)\]}⦄])"
OR = pattern(_BRACKET + r"|,? ?(?:(?<![A-Za-z])(?:or|Or|(?<=[\d°] )OR|and|AND)(?![A-Za-z])|或者?|和|且|∪)")
COMMA = pattern(_BRACKET + r"|[,;] ?\n*|\n+")
SIGN = pattern(_BRACKET + r"|[=≈<>≤≥≠≅∼∥⊥∈]")
COLON = pattern(_BRACKET + r"|:|(?<=[\dπ}]) to (?=[\d√π])")


def split(text: str, separator: re.Pattern[str]) -> tuple[list[str], list[str]]:
    """The pieces between separators that stand outside all brackets, and those separators."""
    pieces, separators, depth, start = [], [], 0, 0
    for found in separator.finditer(text):
        depth += bool(found["open"]) - bool(found["close"])
        if depth > MAX_BRACKET_DEPTH:
            raise Unreadable(f"its brackets are more than {MAX_BRACKET_DEPTH} deep")
        if depth == 0 and found.lastgroup is None:
            pieces.append(text[start : found.start()].strip())
            separators.append(found[0])
            start = found.end()
    if len(pieces) >= MAX_ITEMS:
        raise Unreadable(f"it has more than {MAX_ITEMS} parts")
    return [*pieces, text[start:].strip()], separators


def is_one_group(text: str) -> bool:
    """Whether the bracket that opens `text` is closed only at its end."""
    depth = 0
    for sign in text[:-1]:
        depth += (sign in "([{⦃") - (sign in ")]}⦄")
        if depth == 0:
            return False
    return True
