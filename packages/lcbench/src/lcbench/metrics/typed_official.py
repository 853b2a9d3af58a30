"""MMLongBench-Doc's own rule for an extracted answer, quirks included.

Where that scorer would run a prediction as Python or crash, the score is 0.
"""

import math
import re

from lcbench.metrics.text import anls, literal_list

EMAIL = r"[a-zA-Z0-9._%+-]+@[a-zA-Z0-9.-]+\.[a-zA-Z]{2,}"

_ASIDE = re.compile(r"(?<!\s)\s*\([^)]*\)")
_OUTER_QUOTE = re.compile(r"\A['\"]|['\"]\Z")
_VERBATIM = re.compile(
    rf"https://|[ap]\.m\.|\Apage|(?:\.py|ipynb)\Z|\A(?:\d+(?:[-\s]\d+)?|\d{{4}}(?:[-\s]\d\d){{2}}|{EMAIL})\Z"
)


def official_score(gold: str, pred: str, answer_format: str) -> float:
    try:
        if answer_format == "Int":
            return float(int(gold) == int(float(pred)))
        if answer_format == "Float":
            return float(_floats_match(float(_clean(gold)), float(_clean(pred))))
    except (ValueError, OverflowError):
        return 0.0
    if answer_format == "List":
        return _list_score(gold, pred)
    gold, pred = _clean(gold), _clean(pred)
    return float(gold == pred) if is_verbatim(gold) else anls(gold, pred)


def is_verbatim(gold: str) -> bool:
    """Addresses, file names, times, dates and numbers earn no partial credit."""
    return bool(_VERBATIM.search(gold))


def _clean(value: object) -> str:
    text = str(value).lower().strip()
    if end := text.rfind(")") + 1:  # past it, each "(" would be searched to the end in vain
        text = (_ASIDE.sub("", text[:end]) + text[end:]).strip()
    return _OUTER_QUOTE.sub("", text).strip().lstrip("$").strip().rstrip("%").strip()


def _floats_match(gold: float, pred: float) -> bool:
    for target in (gold / 100, gold, gold * 100):
        places = max(2, min(_places(target), _places(pred)))
        if math.isclose(target, pred, rel_tol=0.01) or round(target, places) == round(pred, places):
            return True
    return False


def _places(number: float) -> int:
    _, point, decimals = repr(number).partition(".")
    return len(decimals) if point else 3


def _list_score(gold: str, pred: str) -> float:
    golds, preds = _sorted_items(gold), _sorted_items(pred)
    if not golds or len(golds) != len(preds):
        return 0.0
    if _is_float(golds[0]) or is_verbatim(golds[0]):
        return float("-".join(golds) == "-".join(preds))
    return min(map(anls, golds, preds))


def _sorted_items(text: str) -> list[str]:
    items = literal_list(text) if text.startswith("[") else [text]
    return sorted(map(_clean, items or ()))


def _is_float(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
