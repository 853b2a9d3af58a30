"""Are two answers the same?"""

from decimal import Decimal
from fractions import Fraction
from typing import TypeAlias

from consensus.matching import match
from consensus.reading import read
from consensus.verdicts import Comparison, Unreadable, Verdict

Text: TypeAlias = str | int | float | Fraction | Decimal | None
"""Tables give answers as numbers too, and None is what `final_answer` gives for a reply without one."""


def compare(a: Text, b: Text, *, rounding: bool = False) -> Comparison:
    """The verdict on two answers or whole replies, and its reason. Swapping them never changes the verdict.

    With `rounding`, a decimal with at least one place and two significant digits also matches the value
    that rounds to it. Use it to grade against a gold answer, never to vote.
    """
    answers = []
    for side, text in (("first", a), ("second", b)):
        try:
            answers.append(read(_as_text(text)))
        except Unreadable as error:
            return Comparison(Verdict.UNREADABLE, f"the {side} answer is unreadable: {error}")
    return match(answers[0], answers[1], rounding)


def equivalent(a: Text, b: Text, *, rounding: bool = False) -> bool:
    """True only if the answers are shown to be the same; false also when that cannot be told."""
    return compare(a, b, rounding=rounding).matches


def why_unreadable(answer: Text) -> str | None:
    """None if all of `answer` can be read. Check gold answers with it before grading against them."""
    try:
        read(_as_text(answer))
    except Unreadable as error:
        return str(error)
    return None


def _as_text(value: Text) -> str:
    return "" if value is None else str(value)
