"""The rules of HELMET and MMLongBench for a reply that follows a cue such as `Answer:`."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from lcbench.metrics.text import has_words, squad_form
from lcbench.metrics.unspaced import SPACED_LETTER

NDCG_DEPTH = 10

_CHAIN = re.compile(r"\d+(?:\s*>\s*\d+)*")
_LABEL = re.compile(r"label:\s*(\d+)", re.IGNORECASE)


def after_cue(cue: str, reply: str, *, one_line: bool) -> str:
    """The reply without a repeat of the cue. HELMET reads one line; MMLongBench reads to the end."""
    text = (reply.partition("\n")[0] if one_line else reply).strip()
    return text[len(cue) :].strip() if text[: len(cue)].lower() == cue.lower() else text


def references(gold: Any) -> list[str]:
    return [each for part in gold for each in references(part)] if isinstance(gold, list) else [str(gold)]


def substring_match(gold: Any, cue: str, reply: str, *, one_line: bool) -> bool:
    texts = squad_form(cue + reply), squad_form(after_cue(cue, reply, one_line=one_line))
    return any(wanted in text for wanted in map(squad_form, references(gold)) for text in texts)


def word_match(gold: Any, cue: str, reply: str) -> bool:
    """Whole words only, so that "art" is not found in "party", nor an empty gold anywhere."""
    reply = after_cue(cue, reply, one_line=False)
    padded = f" {squad_form(reply)} "
    return any(
        has_words(reply, wanted)
        or (not any(map(str.isdigit, wanted)) and f" {squad_form(wanted) or '.'} " in padded)
        for wanted in references(gold)
    )


def recall(golds: Sequence[str], text: str, *, whole_words: bool = False) -> float:
    text = text.lower()
    if whole_words:
        patterns = [f"(?<!{SPACED_LETTER}){re.escape(gold.lower())}(?!{SPACED_LETTER})" for gold in golds]
        return sum(bool(re.search(pattern, text)) for pattern in patterns) / len(golds)
    return sum(gold.lower() in text for gold in golds) / len(golds)


def class_match(gold: int, cue: str, reply: str) -> bool:
    return any(
        _class_number(text) == str(gold) for text in (cue + reply, after_cue(cue, reply, one_line=False))
    )


def stated_label(cue: str, reply: str) -> str | None:
    """The one label that the reply gives, wherever it starts."""
    found = _LABEL.search(cue + reply)
    numbers = {found[1]} if found else set(re.findall(r"\d+", reply))
    return _canonical(numbers.pop()) if len(numbers) == 1 else None


def _class_number(text: str) -> str | None:
    numbers = _LABEL.findall(text)[:1] or re.findall(r"\b\d+\b", text)[-1:] or re.findall(r"\d+", text)
    return _canonical(numbers[0]) if numbers else None


def _canonical(digits: str) -> str:
    return str(int(digits)) if len(digits) < 100 else digits


def read_ranking(reply: str) -> list[str]:
    """The longest chain such as `7 > 3 > 9`, each id at its first place."""
    text = re.sub(r"[\[\]:]", "", reply).lower().replace("id", "")
    return list(dict.fromkeys(re.findall(r"\d+", max(_CHAIN.findall(text), key=len, default=""))))


def ndcg(labels: Mapping[str, int], ranking: Sequence[str]) -> float:
    def gain(found: Sequence[int]) -> float:
        return sum(max(label, 0) / math.log2(place + 2) for place, label in enumerate(found[:NDCG_DEPTH]))

    best = gain(sorted(labels.values(), reverse=True))
    return round(gain([labels.get(each, 0) for each in ranking]) / best, 5) if best else 0.0
