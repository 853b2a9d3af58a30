"""Reward functions that TRL's `GRPOTrainer` takes as they are."""

import re
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any, TypeAlias

from consensus.comparing import Text, compare, why_unreadable
from consensus.extraction import final_answer
from consensus.verdicts import Verdict

Completion: TypeAlias = str | Sequence[Mapping[str, Any]]

_GOLD_COLUMNS = ("answer", "ground_truth", "solution")
_TAGS = re.compile(r"(</?(?:think|answer)>)")


def accuracy_reward(completions: Sequence[Completion], **columns: Any) -> list[float | None]:
    """1 for a final answer that matches the gold, allowing for rounding, and else 0.

    The gold is the data set's `answer`, `ground_truth` or `solution` column. An unreadable gold or a
    time-out gives None, which TRL leaves out of the reward.
    """
    golds: Sequence[Text] | None = next((columns[name] for name in _GOLD_COLUMNS if name in columns), None)
    if golds is None:
        raise ValueError(f"accuracy_reward needs one of the columns {', '.join(_GOLD_COLUMNS)}")
    return [_accuracy(one, gold) for one, gold in zip(completions, golds, strict=True)]


def _accuracy(completion: Completion, gold: Text) -> float | None:
    comparison = compare(final_answer(_text(completion)), gold, rounding=True)
    return (
        None if why_unreadable(gold) or comparison.verdict is Verdict.TIMEOUT else float(comparison.matches)
    )


def format_reward(
    completions: Sequence[Completion], prompts: Sequence[Completion] = (), **_: Any
) -> list[float]:
    """1 for exactly `<think>…</think><answer>…</answer>` with neither part empty, and else 0.

    A prompt that ends in `<think>` has opened the thinking for its completion.
    """
    openings = ["<think>" if _text(prompt).rstrip().endswith("<think>") else "" for prompt in prompts]
    pairs = zip_longest(openings, map(_text, completions), fillvalue="")
    return [float(_is_well_formed(opening + text)) for opening, text in pairs]


def _is_well_formed(reply: str) -> bool:
    pieces = _TAGS.split(reply)
    is_filled = [bool(piece.strip()) for piece in pieces[::2]]
    in_order = pieces[1::2] == ["<think>", "</think>", "<answer>", "</answer>"]
    return in_order and is_filled == [False, True, False, True, False]


def _text(completion: Completion) -> str:
    if isinstance(completion, str):
        return completion
    message = completion[-1]
    content = message.get("content") or ""
    text = content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)
    reasoning = message.get("reasoning_content")
    return f"<think>{reasoning}</think>{text}" if reasoning else text
