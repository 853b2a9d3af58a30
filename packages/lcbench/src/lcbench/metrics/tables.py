"""TableVQA-Bench's three rules, each as published and as mended."""

import math
import re
import unicodedata
from contextlib import suppress
from functools import lru_cache

from lcbench.metrics.quantities import read_quantity

_LOOK_ALIKES = str.maketrans("‘’´`“”‐‑‒–—−", "''''\"\"------")
_CITATION_MARKS = "•♦†‡*#+"
_QUOTED = re.compile(r'^"([^"]*)"$')
_UNITS = re.compile(
    r"\b(?:dollar|gallons|square feet|shares|mbtu|mbpd|mbbls|mmbtu|unit|gwh|year|mmcf|mile|mboe)s?\b",
    re.IGNORECASE,
)
_EXPONENTS = {"thousand": "e3", "million": "e6", "billion": "e9"}
_SCALES = [
    (re.compile(rf"{gap}\b{word}\b"), power) for gap in (" ", "") for word, power in _EXPONENTS.items()
]
_SCALES.append((re.compile(" ?%"), "e-2"))
_GROUPED = re.compile(r"\s*-?\d{1,3}(?:,\d{3})+(?:\.\d+)?\s*")
_TRUTH = re.compile(r"\b(not\s+|un)?(true|false)\b", re.ASCII)
_BRACKETED = re.compile(r"^\$?\s?\(\s?(\$?[\d.,]+)\s?(%|[a-z]{7,8})?\)")

Value = float | tuple[int, ...] | str


@lru_cache(maxsize=2**16)
def normalise(text: str) -> str:
    if not text.isascii():
        text = "".join(c for c in unicodedata.normalize("NFKD", text) if unicodedata.category(c) != "Mn")
    text, previous = text.translate(_LOOK_ALIKES), None
    while text != previous:
        previous, text = text, text.strip()
        text = _without_asides(_without_citations(text).strip()).strip()
        text = _QUOTED.sub(r"\1", text)
    return " ".join(text.removesuffix(".").lower().split())


# The published scorer's patterns for these two take quadratic time, so they are followed from the end.
def _without_citations(text: str) -> str:
    end = len(text)
    while end:
        if text[end - 1] in _CITATION_MARKS:
            end -= 1
            continue
        start = text.find("[", text.rfind("]", 0, end - 1) + 1, end) if text[end - 1] == "]" else -1
        if start == 0 and not text[1 : end - 1].isdecimal():
            start = text.find("[", 1, end)
        if start < 0:
            break
        end = start
    return text[:end]


def _without_asides(text: str) -> str:
    end = len(text)
    while (
        text.endswith(")", 0, end)
        and (start := text.find(" (", max(1, text.rfind(")", 0, end - 1)), end)) > 0
    ):
        end = start
    return text[:end]


def wtq_score(gold: str, pred: str, *, strict: bool = False) -> bool:
    """The same set of strings, numbers and dates."""
    try:
        golds, preds = _values(gold, strict), _values(pred.replace("||", "|"), strict)
    except OverflowError:
        return False
    return len(golds) == len(preds) and all(
        any(text == other_text or _same(value, other) for other, other_text in preds.items())
        for value, text in golds.items()
    )


def _values(cell: str, strict: bool) -> dict[Value, str]:
    values: dict[Value, str] = {}
    for escaped in cell.split("|"):
        item = escaped.replace(r"\n", "\n").replace(r"\p", "|").replace("\\\\", "\\")
        if strict and _GROUPED.fullmatch(item):
            item = item.replace(",", "")
        values.setdefault(_value(item, strict), normalise(item))
    return values


def _value(item: str, strict: bool) -> Value:
    with suppress(ValueError):
        return int(item)
    with suppress(ValueError):
        if math.isfinite(number := float(item)):
            return int(number) if abs(number - round(number)) < 1e-6 else number
        if not strict:
            raise OverflowError  # the published scorer stops at "nan" and "inf"
    with suppress(ValueError):
        y, m, d = item.lower().split("-")
        year = -1 if y in ("xx", "xxxx") else int(y)
        month, day = (-1 if part == "xx" else int(part) for part in (m, d))
        if (month == -1 or 1 <= month <= 12) and (day == -1 or 1 <= day <= 31) and max(year, month, day) > -1:
            return year if month == day == -1 else (year, month, day)
    return normalise(item)


def _same(a: Value, b: Value) -> bool:
    return a == b or (isinstance(a, float) and isinstance(b, float) and abs(a - b) < 1e-6)


def tabfact_score(gold: str, pred: str, *, strict: bool = False) -> bool:
    pred = pred.lower()
    if strict:
        claims = {(word == "true") != bool(negated) for negated, word in _TRUTH.findall(pred)}
    else:
        claims = {word == "true" for word in ("true", "false") if word in pred}
    return gold in ("0", "1") and claims == {gold == "1"}


def fintabnet_scores(gold: str, pred: str) -> tuple[bool, bool]:
    """The relieved score, which lets a scale word be left out, and the exact one."""
    golds, preds = _amounts(gold), _amounts(pred)
    return any(wanted == given for wanted in golds for given in preds), golds[0] == preds[0]


def fintabnet_strict(gold: str, pred: str) -> bool:
    """Two scale words must agree, and brackets make an amount negative."""
    wanted, given = (read_quantity(_BRACKETED.sub(r"-\1 \2", normalise(text))) for text in (gold, pred))
    return wanted.matches(given, exact=True) if wanted and given else fintabnet_scores(gold, pred)[0]


def _amounts(text: str) -> tuple[Value, Value]:
    scaled = unscaled = _UNITS.sub("", re.sub(r"[$(),]", "", normalise(text)))
    for pattern, power in _SCALES:
        scaled, unscaled = pattern.sub(power, scaled), pattern.sub("", unscaled)
    try:
        return float(scaled), float(unscaled)
    except ValueError:
        return scaled, unscaled
