"""The words around an answer, and refusals."""

import re

from consensus.patterns import pattern

_REFUSAL = pattern(
    r"\b(?:can ?not|can't|could(?: not|n't)|unable|sorry"
    r"|un(?:known|clear|determin\w+|solvable|answerable|sure|certain|specified)"
    r"|indetermina\w+|insufficient|inconclusive|ambiguous|depends|missing"
    r"|(?:more|no|additional|further) information|(?:do not|don't) know"
    r"|(?:not possible|impossible|no way|hard) to|no (?:\w+ )?(?:answer|idea)"
    r"|not (?:be )?(?:enough|sufficient|given|provided|specified|determin\w+"
    r"|sure|known|shown|stated|available|applicable|clear|solvable))\b"
    r"|^(?:n/?a|nan|none|null|tbd|idk)$|无法|不能确定|不确定|不足|不知道|未知|不能求",
    re.IGNORECASE,
)
_LEAD_IN = pattern(
    r"(?:(?:therefore|thus|hence|so|finally|either"
    r"|(?:approximately|approx\.?|about|around|roughly|exactly)(?!(?-i: (?:the )?[A-Z][a-z]))"
    r"|equal to|we (?:get|have|find|obtain)(?: that)?|it is|it's)(?:,? |, ?)"
    r"|(?:∴|所以|因此|故|大约|约(?!等于)),? ?)+",
    re.IGNORECASE,
)
_TRAILER = pattern(
    r" ?\((?:approx\w*\.?|(?:rounded|to the nearest|to \w+ decimal)[^()]*)\)$",
    re.IGNORECASE,
)
_VERB = pattern(
    r" (?:is equal to|equals(?: to)?|measures|is|are|(?:will|must|would) be) |(?<=[A-Za-z][a-z]{2}): ?"
    r"|(?:约?等于|约?为|(?<!不)是):?"
)


def trim(text: str) -> str:
    """Without a closing full stop, quotation marks, and words such as "therefore" and "about"."""
    text = text.strip()
    if text.endswith(".") and not text.endswith(".."):
        text = text[:-1].rstrip()
    if len(text) > 2 and text[0] == text[-1] and text[0] in "\"'":
        text = text[1:-1].strip()
    if lead_in := _LEAD_IN.match(text):
        text = text[lead_in.end() :]
    return _TRAILER.sub("", text)


def is_refusal(text: str) -> bool:
    return bool(_REFUSAL.search(text))


def as_equation(text: str) -> str:
    """ "The length of AB is 5" says the same as "The length of AB = 5"."""
    return _VERB.sub("=", text, count=1)
