"""MMLongBench's rule for document questions when there is no judge, quirks included."""

import json
import math
import re
from typing import Any

from lcbench.metrics.text import squad_form, token_f1
from lcbench.metrics.typed_official import EMAIL

_SUFFIXES = (
    "kg",
    "meters",
    "acres",
    "minutes",
    "miles",
    "mile",
    "feet",
    "million",
    "thousand",
    "billion",
    "mm",
    "m",
)
_NUMBER = re.compile(r"-?(?:\d+(?:\.\d*)?|\.\d+)")
_VERBATIM = re.compile(
    r"https://|\.(?:py|ipynb)$|^page|[ap]\.m\.|^(?:\d+(?:[-\s]\d+)?|\d{4}(?:[-/\s]\d{1,2}){1,2}"
    rf"|(?:\d{{1,2}}[-/\s]){{2}}\d{{2,4}}|{EMAIL})$"
)


def document_qa_score(gold: Any, reply: str, answer_format: str) -> float:
    if answer_format == "List":
        return _list_score(json.loads(gold) if isinstance(gold, str) else gold, reply)
    if answer_format in ("String", "None"):
        if _VERBATIM.search(str(gold)):
            return float(str(gold) in reply)
        return token_f1(squad_form(str(gold)).split(), squad_form(reply).split())
    wanted = _number(str(gold))
    stated = [
        number for number in map(float, _NUMBER.findall(reply.replace(",", ""))) if math.isfinite(number)
    ]
    if wanted is None:
        return 0.0
    if answer_format == "Integer":
        return float(wanted.is_integer() and wanted in stated)
    targets = wanted / 100, wanted, wanted * 100
    return float(any(math.isclose(target, number, rel_tol=0.01) for target in targets for number in stated))


def _list_score(items: list[object], reply: str) -> float:
    """Plain strings are joined into one item. Each item is looked for in the whole reply."""
    plain = [item for item in items if _kind(item) == "String" and not _VERBATIM.search(str(item))]
    if joined := " ".join(map(str, plain)).strip():
        items = [joined, *(item for item in items if item not in plain)]
    return sum(document_qa_score(item, reply, _kind(item)) for item in items) / len(items) if items else 0.0


def _kind(item: object) -> str:
    if isinstance(item, int | float):
        return "Integer" if isinstance(item, int) else "Float"
    number = _number(str(item))
    if number is None:
        return "String"
    return "Integer" if number.is_integer() and "%" not in str(item) else "Float"


def _number(text: str) -> float | None:
    text = text.lower().strip().replace(",", "")
    for suffix in _SUFFIXES:
        text = text.removesuffix(suffix).strip()
    text = re.sub(r"^['\"]|['\"]$", "", text)
    for sign in "$£%":
        text = text.strip().strip(sign)
    try:
        return number if math.isfinite(number := float(text)) else None
    except ValueError:
        return None
