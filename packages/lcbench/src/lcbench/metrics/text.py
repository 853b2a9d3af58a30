"""Comparisons of plain text that several benchmarks share."""

import ast
import re
import string
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache

from rapidfuzz.distance import Levenshtein

from lcbench.metrics.unspaced import (
    NEGATION_AFTER,
    NEGATION_BEFORE,
    UNSPACED,
    has_unspaced,
    numerals_to_digits,
)

NOT_ANSWERABLE = "Not answerable"
MAX_LIST_CHARACTERS = 100_000

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
# Where there are no spaces, each sign counts as a word.
_WORD = re.compile(rf"(?:(?<![^\W{UNSPACED}])-)?\d+(?:[.,]\d+)*|[{UNSPACED}]|[^\W\d_{UNSPACED}]+[+#]*")
_THOUSANDS = re.compile(r",(?=\d{3}(?!\d))")
_ABSTENTION = re.compile(r"\W*(?:(?:not[ _-]answerable|unanswerable)\b|[无無]法回答)", re.IGNORECASE)
_YES_OR_NO = re.compile(
    r"[\W_]*+(?:(?:no(?![a-z])|不[是对對]的?|不(?!\w)|否(?![则則])|没有|沒有|いいえ|ไม่ใช่|ไม่|아니[요오])"
    r"|(?P<yes>yes(?![a-z])|是(?!否|不是)的?|[对對]的?(?!\w)|有(?!\w)|はい|ใช่|[예네](?!\w)))",
    re.IGNORECASE,
)


def anls(gold: str, pred: str) -> float:
    """One minus the edit distance over the longer length; 0 at or below one half."""
    # The benchmarks measure length in upper case, where "ß" is two letters.
    length = max(len(gold.upper()), len(pred.upper()))
    similarity = 1 - Levenshtein.distance(gold, pred) / length if length else 1.0
    return similarity if similarity > 0.5 else 0.0


def squad_form(text: str) -> str:
    """Lower case without ASCII punctuation, articles or repeated spaces."""
    return " ".join(_ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split())


def words(text: str) -> list[str]:
    """The words and numbers, without case or articles. Signs and decimal points survive."""
    plain = unicodedata.normalize("NFKC", text).casefold().replace("−", "-").replace("&", " and ")
    found = _WORD.findall(numerals_to_digits(_THOUSANDS.sub("", plain)))
    # Only a leading "a" is surely an article: "Plan A" is not "Plan".
    kept = [word for place, word in enumerate(found) if word not in ("an", "the") and (place or word != "a")]
    return kept or found or plain.split()


def has_words(text: str, phrase: str) -> bool:
    """Whether the phrase occurs as whole words. Without spaces, 不是 is another word than 是."""
    wanted, given = " ".join(words(phrase)), f" {' '.join(words(text))} "
    if not wanted or f" {wanted} " not in given:
        return False
    if not has_unspaced(text):
        return True
    negated = rf"{NEGATION_BEFORE}{re.escape(wanted)}(?= )|(?<= ){re.escape(wanted)} {NEGATION_AFTER}"
    return f" {wanted} " in re.sub(negated, "|", given)


def yes_or_no(text: str, *, whole: bool = True) -> bool | None:
    """What `text` says if it is a plain yes or no or, unless `whole`, if it opens with one."""
    found = _YES_OR_NO.match(text)
    if not found or (whole and any(map(str.isalnum, text[found.end() :]))):
        return None
    return bool(found["yes"])


def harmonic_mean(precision: float, recall: float) -> float:
    return 2 * precision * recall / (precision + recall) if precision + recall > 0 else 0.0


def token_f1(gold: Sequence[str], pred: Sequence[str]) -> float:
    shared = (Counter(gold) & Counter(pred)).total()
    return harmonic_mean(shared / len(pred), shared / len(gold)) if shared else 0.0


def abstains(text: str) -> bool:
    """The one rule, for golds and predictions alike, by which strict scores know a refusal."""
    return bool(_ABSTENTION.match(text))


@lru_cache(maxsize=64)  # both rules read the same gold and prediction
def literal_list(text: str) -> list[object] | None:
    """The list that `text` spells in Python or JSON. Nothing is evaluated."""
    if not text.startswith("[") or len(text) > MAX_LIST_CHARACTERS:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # such as an unknown escape in a model's text
            value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None
    return value if isinstance(value, list) else [value]


def pair_up(golds: Sequence[str], preds: Sequence[str], score: Callable[[str, str], float]) -> list[float]:
    """The scores of a one-to-one matching, best pairs first."""
    pairs = [(score(gold, pred), g, p) for g, gold in enumerate(golds) for p, pred in enumerate(preds)]
    scores, used_golds, used_preds = [], set(), set()
    for value, g, p in sorted(pairs, reverse=True):
        if g not in used_golds and p not in used_preds:
            scores.append(value)
            used_golds.add(g)
            used_preds.add(p)
    return scores
