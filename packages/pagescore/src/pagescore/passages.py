"""A page's text layer: the passages that can be quoted from it, and how far it bears out a claim."""

import functools
import re
import textwrap
import unicodedata

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffd]")
_BROKEN_WORD = re.compile(r"(?<!\w)(\w+)[-\xad] *\n(?:\n(?=[a-z]))? *(\w+)")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b\w\.)\s+(?=[^a-z\s])|(?<=[。！？])")
_TERM = re.compile(r"\d+(?:[.,]\d+)*|[^\W\d_]+(?:-[^\W\d_]+)*")
_ENDING = re.compile(r"(?<=\w{3})(?:ies|ied|ing|es|ed|(?<!s)s|e|(?<![aeiou])y)$")
_STOP_WORDS = frozenset(
    """about according after all also an and answer any are as at based be been before being between both
    but by can could did do document does each evidence for from given had has have he her his how if in
    into is it its many may mentioned more most much of on or other our page question said says she
    should shown shows so some such text than that the their them then there these they this those to
    was we were what when where which while who whom whose why will with would you your""".split()  # noqa: SIM905
)


def sentences(text: str) -> list[str]:
    """The text's sentences, with white space folded and broken words joined."""
    return list(filter(None, map(_folded, _sentences(text))))


@functools.lru_cache(maxsize=256)  # a page is asked many questions
def passages(text: str, limit: int) -> tuple[str, ...]:
    """From each sentence on, as many whole sentences as fit in `limit` characters, with white space folded.

    A sentence that is too long is taken line by line, and such a line by words.
    """
    units: list[str] = []
    for sentence in _sentences(text):
        for line in [sentence] if len(_folded(sentence)) <= limit else sentence.split("\n"):
            units += textwrap.wrap(_folded(line), limit, break_on_hyphens=False)

    found = []
    for start, passage in enumerate(units):
        for unit in units[start + 1 : start + limit]:
            if len(passage) + 1 + len(unit) > limit:
                break
            passage = f"{passage} {unit}"
        found.append(passage)
    # The last starts leave scraps, such as a page number, that are part of an earlier passage anyway.
    while len(found) > 1 and len(found[-1]) < limit / 5 and found[-2].endswith(found[-1]):
        found.pop()
    return tuple(dict.fromkeys(found))


def support(claim: str, text: str) -> float | None:
    """The share of the claim's content words and numbers that stand in `text`; None if it has none."""
    claimed = {
        term for term in _terms(claim) if term.isdigit() or (len(term) > 1 and term not in _STOP_WORDS)
    }
    if not claimed:
        return None
    terms = _terms(text)
    present = {_stem(piece) for term in terms for piece in (term, *term.split("-"))}
    return sum(
        _stem(term) in present or all(_stem(piece) in present for piece in term.split("-"))
        for term in claimed
    ) / len(claimed)


def _sentences(text: str) -> list[str]:
    # A blank line ends a sentence too, unless lower case follows, as at the top of a column.
    paragraphs = re.split(r"\n\s*\n(?![a-z])", _mended(text))
    return [sentence for paragraph in paragraphs for sentence in _SENTENCE_END.split(paragraph)]


def _mended(text: str) -> str:
    """Join the words that a line's end broke. `co-\\nauthor` keeps its hyphen if the page has `co-author`."""
    words = set(re.findall(r"\w{4,}", _BROKEN_WORD.sub(" ", text)))

    def join(match: re.Match[str]) -> str:
        compound = f"{match[1]}-{match[2]}"
        is_known = compound in text or ({match[1], match[2]} <= words and match[1] + match[2] not in words)
        is_one_word = match[1][-1].isalpha() and match[2][0].islower() and not is_known
        return match[1] + match[2] if is_one_word else compound

    return _BROKEN_WORD.sub(join, _UNPRINTABLE.sub(" ", text))


def _folded(text: str) -> str:
    return " ".join(text.split())


def _terms(text: str) -> set[str]:
    terms = _TERM.findall(unicodedata.normalize("NFKC", _mended(text)).casefold())
    return {re.sub(r",(?=\d{3}\b)", "", term) for term in terms}


def _stem(term: str) -> str:
    return _ENDING.sub("", term.replace("-", ""), count=1)
