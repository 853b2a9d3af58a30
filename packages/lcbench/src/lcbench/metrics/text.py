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

NOT_ANSWERABLE = "Not answerable"
MAX_LIST_CHARACTERS = 100_000

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")
_IDEOGRAPH = "\u3040-\u30ff\u3400-\u9fff"  # written without spaces, so each one counts as a word
_WORD = re.compile(rf"[{_IDEOGRAPH}]|(?:(?<!\w)-)?\d+(?:[.,]\d+)*|[^\W\d_{_IDEOGRAPH}]+[+#]*")
_THOUSANDS = re.compile(r",(?=\d{3}(?!\d))")
_ABSTENTION = re.compile(r"\W*(?:not[ _-]answerable|unanswerable)\b", re.IGNORECASE)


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
    found = _WORD.findall(_THOUSANDS.sub("", plain))
    # Only a leading "a" is surely an article: "Plan A" is not "Plan".
    kept = [word for place, word in enumerate(found) if word not in ("an", "the") and (place or word != "a")]
    return kept or found or plain.split()


def has_words(text: str, phrase: str) -> bool:
    wanted = " ".join(words(phrase))
    return bool(wanted) and f" {wanted} " in f" {' '.join(words(text))} "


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
