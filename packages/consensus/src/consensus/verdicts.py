"""What a comparison can conclude."""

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


class Unreadable(ValueError):
    """The text is not, as a whole, an answer. The message says why."""


class Undecided(Exception):
    """Both values were read, but neither equality nor a difference could be shown."""


class OverLimit(Exception):
    """The values cannot be worked out within the limit of time or memory."""
