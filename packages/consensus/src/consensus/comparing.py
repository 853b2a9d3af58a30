"""Are two answers the same?"""

from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import TypeAlias

from consensus.answers import Answer
from consensus.extraction import stated_answer
from consensus.matching import match
from consensus.reading import read
from consensus.verdicts import Comparison, Unreadable, Verdict, best

Text: TypeAlias = str | int | float | Fraction | Decimal | Sequence[str] | None
"""Tables give answers as numbers too, and None is what `final_answer` gives for a reply without one.

A list of strings holds accepted answers, of which one must match.
"""


def compare(a: Text, b: Text, *, rounding: bool = False) -> Comparison:
    """The verdict on two answers or whole replies, and its reason. Swapping them never changes the verdict.

    `rounding` is for grading against a gold answer, never for votes. With it, a decimal with at least one
    place and two significant digits also matches the value that rounds to it, and `25` matches `25%`.
    """
    answers = []
    for side, text in (("first", a), ("second", b)):
        try:
            answers.append(_accepted(text))
        except Unreadable as error:
            return Comparison(Verdict.UNREADABLE, f"the {side} answer is unreadable: {error}")
    left, right = answers
    if len(left) == len(right) == 1:
        return match(left[0], right[0], rounding)
    return best(match(one, other, rounding) for one in left for other in right)


def equivalent(a: Text, b: Text, *, rounding: bool = False) -> bool:
    """True only if the answers are shown to be the same; false also when that cannot be told."""
    return compare(a, b, rounding=rounding).matches


def why_unreadable(answer: Text) -> str | None:
    """None if all of `answer` can be read. Check gold answers with it before grading against them."""
    try:
        _accepted(answer)
    except Unreadable as error:
        return str(error)
    return None


def _accepted(value: Text) -> list[Answer]:
    """A list is readable if one of its answers is. A list of numbers is one answer, such as a point."""
    if isinstance(value, str):
        return [_read(value)]
    is_list = isinstance(value, list | tuple) and (len(value) == 1 or any(isinstance(v, str) for v in value))
    answers, error = [], Unreadable("it is empty")
    for one in value if is_list else [value]:  # type: ignore[union-attr]
        try:
            # NaN is a data frame's empty cell.
            answers.append(_read("" if one is None or one != one else str(one)))
        except Unreadable as refusal:
            error = refusal
    if not answers:
        raise error
    return answers


@lru_cache(maxsize=8192)
def _read(text: str) -> Answer:
    return read(stated_answer(text))
