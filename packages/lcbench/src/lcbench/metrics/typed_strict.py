"""Short answers compared without the faults of the official rules."""

import re

from rapidfuzz.distance import DamerauLevenshtein

from lcbench.metrics.quantities import read_quantity
from lcbench.metrics.text import abstains, anls, has_words, literal_list, pair_up, words, yes_or_no
from lcbench.metrics.typed_official import is_verbatim
from lcbench.metrics.unspaced import NEGATING_SIGNS, has_unspaced

NEGATIONS = frozenset({"no", "not", "non", "never", "without", "负", "負", *NEGATING_SIGNS})

_ASIDE = re.compile(r"(?<=\S)\s*[(（][^()（）]*[)）]")
_SEPARATOR = re.compile(r"(?:[;\n，、；]|,(?!\d{3}(?!\d)))(?:[^\S\n]*+and\s)?")


def strict_score(gold: str, pred: str, answer_format: str = "") -> float:
    """The gold's own look decides how it is compared, since some golds carry the wrong format."""
    gold, pred = gold.strip(), pred.strip()
    if abstains(gold) or abstains(pred):
        return float(abstains(gold) and abstains(pred))
    golds, preds = _as_list(gold), _as_list(pred)
    if golds is None and preds is None:
        return item_score(gold, pred, exact=answer_format != "Float")
    golds = [gold] if golds is None else golds
    preds = split_items(pred, len(golds)) if preds is None else preds
    if len(golds) != len(preds):
        return 0.0
    return min(pair_up(golds, preds, item_score), default=1.0)


def split_items(text: str, expected: int) -> list[str]:
    """The items of a list that was written without quotes."""
    text = text.removeprefix("[").removesuffix("]")
    items = [text] if expected == 1 else _SEPARATOR.split(text)
    if len(items) == expected - 1:
        items[-1:] = items[-1].rsplit(" and ", 1)
    return [item for item in items if item.strip()]


def item_score(gold: str, pred: str, *, exact: bool = True) -> float:
    gold, pred = _bare(gold), _bare(pred)
    if gold == pred:
        return 1.0
    # An aside on one side is extra detail; two different asides, as in "Figure 1(a)", name different things.
    if not (_ASIDE.search(gold) and _ASIDE.search(pred)):
        gold, pred = _ASIDE.sub("", gold), _ASIDE.sub("", pred)
    wanted, given = read_quantity(gold), read_quantity(pred)
    if wanted and given:
        return float(wanted.matches(given, exact=exact))
    gold_words, pred_words = words(gold), words(pred)
    if gold_words == pred_words:
        return 1.0
    if (answer := yes_or_no(gold)) is not None and has_unspaced(gold + pred):
        return float(answer == yes_or_no(pred))
    if wanted or is_verbatim(gold) or _numbers(gold_words) != _numbers(pred_words):
        return 0.0
    if "".join(gold_words) == "".join(pred_words):
        return 1.0
    missing, added = _unmatched(gold_words, pred_words), _unmatched(pred_words, gold_words)
    # Partial credit is for spelling and for words left out or added, not for one word put in another's place.
    if (missing and added) or NEGATIONS & (missing | added):
        return 0.0
    if (
        has_unspaced(pred)
        and f" {' '.join(gold_words)} " in f" {' '.join(pred_words)} "
        and not has_words(pred, gold)
    ):
        return 0.0  # it is there, but negated
    return anls(" ".join(gold_words), " ".join(pred_words))


def _as_list(text: str) -> list[str] | None:
    items = literal_list(text)
    return None if items is None else [str(item) for item in items]


def _bare(text: str) -> str:
    return text.casefold().strip().strip("'\"“”*`").strip()


def _numbers(tokens: list[str]) -> list[str]:
    return [token for token in tokens if token[-1].isdigit()]


def _unmatched(tokens: list[str], others: list[str]) -> set[str]:
    return {
        token for token in set(tokens) - set(others) if not any(_misspells(token, other) for other in others)
    }


def _misspells(a: str, b: str) -> bool:
    return (
        max(len(a), len(b)) >= 5 and a[0] == b[0] and DamerauLevenshtein.distance(a, b, score_cutoff=1) <= 1
    )
