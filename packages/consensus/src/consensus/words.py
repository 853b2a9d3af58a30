"""Short text that is no mathematics: reading it, and comparing it as text."""

import re

from consensus.answers import Answer, Ordered, Quantity, Words
from consensus.notation import has_chinese
from consensus.patterns import pattern
from consensus.prose import is_refusal
from consensus.spoken import to_digits
from consensus.verdicts import SAME, Comparison, Undecided, different

MAX_WORDS = 20
MAX_CHARACTERS = 160

_MATHEMATICS = pattern(r"[\\^{}⦃⦄=<>≤≥≠≈±√π∠*|\n]|(?<![A-Za-z]{3})_|[ (]\+|\+ ?[\w(]")
# Titles hold these words too, but with a capital: "Army of Me", "Quadrant I".
_TALK = pattern(
    r"\b(?:we|me|you|your|let|answer|here|is|are|of the (?:figure|image))\b"
    r"|\b(?:I|We|You|Let|Here|Is)(?:'[a-z]+)? [a-z]|[a-z]{3}[.!?] [A-Z]\w* [a-z]"
    r"|^(?i:not|if|maybe|perhaps|probably) .*\d"
)
# Signs that can change a meaning are tokens: "A-" is not "A", nor "-5 apples" "5 apples".
_TOKEN = pattern(
    r"\d+(?:[.,]\d+)*|\.\d+|[^\W\d_]+|(?<![^\W\d_])-(?! )|(?<=\S)-(?![\w])|[^\s\w.,;'\"!?()\[\]-]"
)
# Case is ignored, but MPa is not mPa.
_LARGE_PREFIX = pattern(r"(?<=\d) ?(?=[MP](?:[gmlsLWVAJNΩ]|Pa|Hz|[WA]h|eV|Sv|Gy|Bq|mol|bar|bps)\b)(?!Pm)")
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth"
_ORDINAL_DIGITS = {
    word: f"{n}{({1: 'st', 2: 'nd', 3: 'rd'}).get(n, 'th')}" for n, word in enumerate(_ORDINALS.split(), 1)
}
_SYNONYMS = {"true": "yes", "false": "no", "是": "yes", "否": "no", "不是": "no"}
_NEGATIONS = {"not", "non", "no", "不"}


def read_words(text: str) -> Words | None:
    """A name, a title or a phrase; never broken mathematics, a refusal or a sentence of a reply."""
    if (
        len(text) > MAX_CHARACTERS
        or len(text.split()) > MAX_WORDS
        or not re.search(r"[^\W\d_]|^#\d|^\d+\+$", text)
        or not text.isprintable()
        or "\ufffd" in text  # bytes that were no text
        or text.count("(") != text.count(")")
        or _MATHEMATICS.search(text)
        or _TALK.search(text)
        or is_refusal(text)
    ):
        return None
    text = _LARGE_PREFIX.sub(" ↑ ", to_digits(text)).casefold()
    text = re.sub(r"^(?:an?|the) (?=[^\W\d])", "", text).replace("&", " and ")
    text = re.sub(r"(?<=\d),(?=\d{3}(?!\d))|(?<=[a-z])'(?=[a-z])|(?<=\b[a-z])\. ?(?=[a-z]\b)", "", text)
    tokens = [_ORDINAL_DIGITS.get(token, token) for token in _TOKEN.findall(text)]
    return Words(re.sub(r"(?<=\d) (?=(?:st|nd|rd|th)\b)", "", " ".join(tokens)))


def spelling(answer: Answer) -> str:
    """The text of words, or of a bare name such as `B` or `∠ABC`; empty for other answers."""
    match answer:
        case Words(text):
            return text
        case Quantity(str(name), None) if name[0] == "△":
            return "".join(sorted(name.lower()))
        case Quantity(str(name), None) if re.fullmatch("∠?[A-Za-z]+", name):
            return name.lower()
    return ""


def run_together(answer: Answer) -> str:
    """The text of a list of words without its commas: "Athens, Greece" may be one name."""
    parts = [spelling(item) for item in answer.items] if isinstance(answer, Ordered) else [""]
    return " ".join(parts) if all(parts) else ""


def compare_words(a: str, b: str) -> Comparison:
    a, b = _SYNONYMS.get(a, a), _SYNONYMS.get(b, b)
    if a == b:
        return SAME
    # Each ideograph is a word, and so is each point of an angle.
    left, right = (set(text if text[0] == "∠" or has_chinese(text) else text.split()) for text in (a, b))
    if (left <= right or right <= left) and not (left ^ right) & _NEGATIONS:
        raise Undecided("the words of one are all in the other")
    return different("the words differ")
