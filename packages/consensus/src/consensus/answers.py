"""The kinds of answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

from consensus.expressions import Tree
from consensus.units import Unit


@dataclass(frozen=True)
class Quantity:
    """One number or expression, with its unit."""

    value: Tree
    unit: Unit | None = None
    step: Fraction | None = None
    """The worth of the last digit, for a decimal that is precise enough to stand for a rounded value."""
    is_percent: bool = False


@dataclass(frozen=True)
class Ratio:
    """Terms that are equal up to scale: `1:2:3`."""

    terms: tuple[Quantity, ...]


@dataclass(frozen=True)
class Ordered:
    """A point, an interval or, with no brackets, values between commas."""

    items: tuple["Answer", ...]
    brackets: str = ""


@dataclass(frozen=True)
class Unordered:
    """Alternatives, or the members of a set."""

    items: tuple["Answer", ...]


@dataclass(frozen=True)
class Labelled:
    """A value together with what it is the value of: `AB = 5`."""

    label: str
    answer: "Answer"


@dataclass(frozen=True)
class Choice:
    """A choice letter together with its text: `(B) 40°`."""

    letter: str
    answer: "Answer"


@dataclass(frozen=True)
class Relation:
    """One equation, inequality or statement about figures."""

    sign: str
    left: Tree
    right: Tree


@dataclass(frozen=True)
class Words:
    """Text that is no mathematics, in lower case with one space between its tokens."""

    text: str


@dataclass(frozen=True)
class Chain:
    """Inequalities that all hold: `c < a < b`."""

    items: tuple[Relation, ...]


@dataclass(frozen=True)
class Range:
    """The two ends of a range, or the parts of a score."""

    items: tuple["Answer", ...]


@dataclass(frozen=True)
class Date:
    """A day or a month. None stands for a part that was left out."""

    year: int | None
    month: int
    day: int | None


@dataclass(frozen=True)
class Time:
    """A time of day or a duration, as a clock shows it."""

    seconds: Fraction


@dataclass(frozen=True)
class Bearing:
    """A direction of the compass."""

    degrees: Fraction
    """Clockwise from north."""


@dataclass(frozen=True)
class Ambiguous:
    """Text that can fairly be read in several ways."""

    readings: tuple["Answer", ...]
    """A match must hold for each of these."""
    worked_out: "Answer | None" = None
    """The text as arithmetic. That can cast doubt on a difference, but never makes a match."""


Answer: TypeAlias = (
    Quantity
    | Ratio
    | Ordered
    | Unordered
    | Labelled
    | Choice
    | Relation
    | Chain
    | Words
    | Range
    | Date
    | Time
    | Bearing
    | Ambiguous
)


def one_of(readings: Sequence[Answer]) -> Answer:
    """The only reading, or all of them."""
    distinct = tuple(dict.fromkeys(readings))
    return distinct[0] if len(distinct) == 1 else Ambiguous(distinct)


def readings_of(answer: Answer) -> tuple[Answer, ...]:
    return answer.readings if isinstance(answer, Ambiguous) else (answer,)


def worked_out(answer: Answer) -> Answer:
    """For where the context shows arithmetic, as in `10 - 4 = 6`."""
    if isinstance(answer, Ambiguous):
        return answer.worked_out or answer.readings[0]
    return answer
