"""What a comparison can conclude."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    EQUAL = "equal"
    ROUNDED = "rounded"
    DIFFERENT = "different"
    UNREADABLE = "unreadable"
    UNDECIDED = "undecided"
    TIMEOUT = "timeout"


@dataclass(frozen=True)
class Comparison:
    """A verdict with its reason. It is true if the answers match."""

    verdict: Verdict
    reason: str

    @property
    def matches(self) -> bool:
        return self.verdict in (Verdict.EQUAL, Verdict.ROUNDED)

    @property
    def decided(self) -> bool:
        return self.matches or self.verdict is Verdict.DIFFERENT

    def __bool__(self) -> bool:
        return self.matches


SAME = Comparison(Verdict.EQUAL, "the answers are the same")
_BEST_FIRST = [
    Verdict.EQUAL,
    Verdict.ROUNDED,
    Verdict.UNDECIDED,
    Verdict.TIMEOUT,
    Verdict.UNREADABLE,
    Verdict.DIFFERENT,
]


def different(reason: str) -> Comparison:
    return Comparison(Verdict.DIFFERENT, reason)


def every(parts: Iterable[Comparison]) -> Comparison:
    """The verdict on a whole whose parts must all match."""
    worst = SAME
    for part in parts:
        worst = max(worst, part, key=lambda comparison: _BEST_FIRST.index(comparison.verdict))
        if worst.verdict is Verdict.DIFFERENT:
            break
    return worst


def best(parts: Iterable[Comparison]) -> Comparison:
    """The verdict where one match is enough."""
    return min(parts, key=lambda comparison: _BEST_FIRST.index(comparison.verdict))


class Unreadable(ValueError):
    """The text is not, as a whole, an answer. The message says why."""


class IllDefined(Unreadable):
    """The text is mathematics with no value, or with two. Unlike other unreadable text, it is no name."""


class Undecided(Exception):
    """Both values were read, but neither equality nor a difference could be shown."""


class OverLimit(Exception):
    """The values cannot be worked out within the limit of time or memory."""
