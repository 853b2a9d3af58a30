"""Results that hold for now: a later run may do better, so it makes them again."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

Limits = Mapping[str, int | None]
"""By name, such as each role's context in tokens. None is a limit that is not known."""


@dataclass
class Setbacks:
    """What kept some work from being as good as it could be."""

    reasons: Counter[str] = field(default_factory=Counter)
    limits: dict[str, int] = field(default_factory=dict)
    """The work is redone once one of these is larger. Any other cause has the limit 0."""

    def add(self, other: "Setbacks") -> None:
        self.reasons += other.reasons
        for name, limit in other.limits.items():
            self.limits[name] = min(limit, self.limits.get(name, limit))


_current: ContextVar[Setbacks | None] = ContextVar("setbacks", default=None)


def provisional(reason: str, name: str = "", limit: int | None = None) -> None:
    """Have the next run redo the step that is running; with a `limit`, once the one of that `name` has grown.

    Outside a step it does nothing.
    """
    if (setbacks := _current.get()) is not None:
        setbacks.add(Setbacks(Counter([reason]), {name: limit or 0}))


@contextmanager
def collecting() -> Iterator[Setbacks]:
    """The setbacks of the block, and of the tasks that it starts."""
    token = _current.set(setbacks := Setbacks())
    try:
        yield setbacks
    finally:
        _current.reset(token)


def may_do_better(met: Mapping[str, int], now: Limits) -> bool:
    """Whether any limit that was `met` is larger `now`, or may be."""
    return any((now.get(name) or limit + 1) > limit for name, limit in met.items())
