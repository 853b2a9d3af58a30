"""The words around an answer, answers that are words, and refusals."""

import re

from consensus.answers import Words
from consensus.expressions import figure_name
from consensus.notation import has_chinese
from consensus.verdicts import Unreadable

MAX_WORDS = 6

_REFUSAL = re.compile(
    r"\b(?:can ?not|can't|could(?: not|n't)|unable|sorry"
    r"|un(?:known|clear|determin\w+|solvable|answerable|sure|certain|specified)"
    r"|indetermina\w+|insufficient|inconclusive|ambiguous|depends|missing|information|(?:do not|don't) know"
    r"|(?:not possible|impossible|no way|hard) to|no (?:\w+ )?(?:answer|idea)"
    r"|not (?:be )?(?:enough|sufficient|given|provided|specified|determin\w+"
    r"|sure|known|shown|stated|available|applicable|clear|solvable))\b"
    r"|^(?:n/?a|nan|none|null|tbd|idk)$|无法|不能确定|不确定|不足|不知道|未知|不能求",
    re.IGNORECASE,
)
_LEAD_IN = re.compile(
    r"(?:(?:therefore|thus|hence|so|finally|either|approximately|approx\.?|about|around|roughly|exactly"
    r"|equal to|we (?:get|have|find|obtain)(?: that)?|it is|it's)(?:,? |, ?)"
    r"|(?:∴|所以|因此|故|大约|约(?!等于)),? ?)+",
    re.IGNORECASE,
)
_TRAILER = re.compile(
    r"(?: (?:long|wide|tall|high)"
    r"| ?\((?:approx\w*\.?|(?:rounded|to the nearest|to \w+ decimal)[^()]*)\))$",
    re.IGNORECASE,
)
_VERB = re.compile(
    r" (?:is equal to|equals(?: to)?|measures|is|are|(?:will|must|would) be) |(?<=[a-z]{3}): ?"
    r"|(?:约?等于|约?为|(?<!不)是):?"
)
_SUBSCRIPT = r"(?:_(?:\{[^{}]*\}|\w+))?"
_NAME = rf"(?:(?:m ?)?[∠△⌒] ?(?:\d+|[α-ω]|(?:[A-Z]'?)+)|(?:m?⌒? ?[A-Z]'?)+|[a-zα-ορ-ω]'?){_SUBSCRIPT}"
_MEASURED = (
    rf"(?:\\?(?:sin|cos|tan|cot) ?)?(?:{_NAME}|\({_NAME}\)|\|{_NAME}\|)|[SA] ?[△(] ?[A-Z]+\)?|[fgh]\(x\)"
)
_COORDINATES = r"\(x, ?y(?:, ?z)?\)"
_LABEL = re.compile(
    rf"{_MEASURED}|{_COORDINATES}|\\frac ?\{{ ?(?:{_MEASURED}) ?\}} ?\{{ ?(?:{_MEASURED}) ?\}}"
)
_FIGURE = re.compile(rf"(?=[∠△⌒A-Z]|m ?∠)(?:{_MEASURED})")
_DESCRIPTION = re.compile(rf"(?:{_NAME}|[A-Za-z\u4e00-\u9fff⊙' ():/-])++")
_CHANGES_MEANING = re.compile(
    r"\b(?:not|cannot|no|never|if|unless|whether|when|suppose|assume|assuming|half|twice|double|neither|nor|wrong|incorrect"
    r"|maybe|perhaps|than|given|since|because|sqrt|sin|cos|tan)\b|n't|不|如果|若|假设|一半",
    re.IGNORECASE,
)
_TALK = re.compile(r"\b(?:i|we|me|you|your|let|let's|answer|here|is|are|of the (?:figure|image))\b")
_WORDS = re.compile(r"[^\W\d_]+(?:[-' ][^\W\d_]+)*")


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


def reject_refusal(text: str) -> None:
    if _REFUSAL.search(text):
        raise Unreadable("it declines to answer")


def as_equation(text: str) -> str:
    """ "The length of AB is 5" says the same as "The length of AB = 5"."""
    return _VERB.sub("=", text, count=1)


def read_label(text: str) -> str | None:
    """The name on the left of an equals sign, "" if it is only a description, or None if it is neither."""
    if _LABEL.fullmatch(text):
        return figure_name(re.sub("[{}]", "", text))
    parts = re.split(r" ?[:/+*-] ?", text)
    if len(parts) > 1 and all(_FIGURE.fullmatch(part) for part in parts):
        return text.replace(" ", "")
    if re.fullmatch(r"[a-z] ?[:/] ?[a-z](?: ?: ?[a-z])*", text):
        return text.replace(" ", "")
    is_prose = re.search(r"[A-Za-z][a-z]{2}|^[Ii]t$", text) or has_chinese(text)
    without_ratios = re.sub(
        r"\\frac ?\{[A-Z]+\} ?\{[A-Z]+\}|\\?(?:sin|cos|tan) ?∠?[A-Z]+|[A-Z]+ ?\+", "X", text
    )
    if is_prose and _DESCRIPTION.fullmatch(without_ratios) and not _CHANGES_MEANING.search(without_ratios):
        return " ".join(word for word in text.lower().split() if word != "the")
    return None


def read_words(text: str, in_signs: str) -> Words | None:
    """A few words with no number among them, in digits or spelled out."""
    text = text.lower()
    if (
        not _WORDS.fullmatch(text)
        or re.search(r"[\dπ√]", in_signs)
        or _TALK.search(text)
        or _REFUSAL.search(text)
    ):
        return None
    words = re.split("[- ]", re.sub("^(?:an?|the) ", "", text))
    is_short = len(words) <= MAX_WORDS and (text.isascii() or len(text) <= 2 * MAX_WORDS + 8)
    return Words(" ".join(words)) if is_short else None
