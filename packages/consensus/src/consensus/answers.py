"""The kinds of answer."""

from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

from consensus.expressions import Tree
from consensus.units import Unit


@dataclass(frozen=True)
class Quantity:
    value: Tree
    unit: Unit | None = None
    step: Fraction | None = None
    """The worth of the last digit, for a decimal that is precise enough to stand for a rounded value."""


@dataclass(frozen=True)
class Ratio:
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
    label: str
    answer: "Answer"


@dataclass(frozen=True)
class Choice:
    """A choice letter together with its text: `(B) 40°`."""

    letter: str
    answer: "Answer"


@dataclass(frozen=True)
class Relation:
    sign: str
    left: Tree
    right: Tree


@dataclass(frozen=True)
class Words:
    text: str


Answer: TypeAlias = Quantity | Ratio | Ordered | Unordered | Labelled | Choice | Relation | Words
