"""Do enough samples agree?"""

import asyncio
import itertools
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from consensus.comparing import equivalent, why_unreadable
from consensus.extraction import final_answer

# Independent samples often agree word for word on "The answer is 5", but not on a derivation.
_MIN_TRACE_CHARACTERS = 50


class Reply(Protocol):
    """What a vote needs of a model's reply. `Sample` and `vlmcall.Reply` both fit."""

    @property
    def text(self) -> str: ...
    @property
    def reasoning(self) -> str: ...
    @property
    def cut_off(self) -> bool: ...


@dataclass(frozen=True)
class Sample:
    text: str
    reasoning: str = ""
    cut_off: bool = False


Status: TypeAlias = Literal["counted", "cut_off", "unreadable", "identical"]


@dataclass(frozen=True)
class Ballot:
    status: Status
    answer: str | None


@dataclass(frozen=True)
class Vote:
    ballots: tuple[Ballot, ...]
    """One for each sample that was drawn, in order."""
    group: tuple[int, ...]
    """The places of the largest group of ballots in which every pair agrees."""
    is_tied: bool
    samples: int
    """The denominator: all samples, whether readable or not, drawn or not."""
    quorum: int

    @property
    def agreement(self) -> int:
        return len(self.group)

    @property
    def accepted(self) -> bool:
        return self.agreement >= self.quorum and not self.is_tied

    @property
    def answer(self) -> str | None:
        """The accepted answer, in its commonest spelling."""
        spellings = Counter(self.ballots[place].answer or "" for place in self.group)
        return min(spellings, key=lambda text: (-spellings[text], text)) if self.accepted else None

    @property
    def stopped_early(self) -> bool:
        return len(self.ballots) < self.samples

    def count(self, status: Status) -> int:
        return sum(ballot.status == status for ballot in self.ballots)


def vote(samples: Sequence[str | Reply], quorum: int | None = None) -> Vote:
    """Vote among replies or bare answers. By default all must agree."""
    return _tally(samples, len(samples), len(samples) if quorum is None else quorum)


async def sample_and_vote(
    sampler: Callable[[int], Awaitable[str | Reply]],
    samples: int = 8,
    quorum: int | None = None,
    *,
    early_stop: bool = True,
) -> Vote:
    """Draw `await sampler(0)`, `sampler(1)` and so on, until the quorum is out of reach or all are drawn.

    Stopping early accepts exactly the same questions, but leaves the agreement of the others unknown.
    """
    drawn: list[str | Reply] = []
    result = _tally(drawn, samples, samples if quorum is None else quorum)
    while (left := samples - len(drawn)) and (slack := result.agreement + left - result.quorum) >= 0:
        # No fewer than slack + 1 more samples can settle it, so those are drawn together.
        places = range(len(drawn), len(drawn) + (min(slack + 1, left) if early_stop else left))
        for outcome in await asyncio.gather(*map(sampler, places), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
            drawn.append(outcome)
        result = await asyncio.to_thread(_tally, drawn, samples, result.quorum)
    return result


def histogram(votes: Iterable[Vote]) -> dict[int, int]:
    """How many questions had each level of agreement, from the highest down to 0."""
    counts: Counter[int] = Counter()
    highest = 0
    for one in votes:
        if one.stopped_early:
            raise ValueError("a vote that stopped early has no known agreement; pass early_stop=False")
        counts[one.agreement] += 1
        highest = max(highest, one.samples)
    return {level: counts[level] for level in range(highest, -1, -1)}


def _tally(drawn: Sequence[str | Reply], samples: int, quorum: int) -> Vote:
    if quorum < 1:
        raise ValueError("a vote needs at least one sample, and a quorum of at least 1")
    ballots = tuple(_ballots(Sample(one) if isinstance(one, str) else one for one in drawn))
    places: dict[str, list[int]] = {}
    for place, ballot in enumerate(ballots):
        if ballot.status == "counted" and ballot.answer:
            places.setdefault(ballot.answer, []).append(place)
    agrees: dict[str, set[str]] = {answer: set() for answer in places}
    for a, b in itertools.combinations(places, 2):
        if equivalent(a, b):
            agrees[a].add(b)
            agrees[b].add(a)
    # Agreement is not transitive: 5 matches both 5 cm and 5 m.
    groups = sorted(
        (-sum(len(places[answer]) for answer in clique), sorted(clique))
        for clique in _cliques(agrees, set(), set(places), set())
    )
    group = sorted(place for answer in groups[0][1] for place in places[answer])
    return Vote(ballots, tuple(group), len(groups) > 1 and groups[0][0] == groups[1][0], samples, quorum)


def _ballots(replies: Iterable[Reply]) -> Iterator[Ballot]:
    seen = set()
    for reply in replies:
        answer = final_answer(reply.text, reasoning=reply.reasoning, cut_off=reply.cut_off)
        trace = " ".join(f"{reply.reasoning} {reply.text}".split())
        has_trace = (
            reply.reasoning or "</think>" in trace or len(trace) > len(answer or "") + _MIN_TRACE_CHARACTERS
        )
        if reply.cut_off:
            yield Ballot("cut_off", None)
        elif why_unreadable(answer):
            yield Ballot("unreadable", answer)
        else:
            yield Ballot("identical" if has_trace and trace in seen else "counted", answer)
            seen.add(trace)


def _cliques(
    edges: dict[str, set[str]], chosen: set[str], open_: set[str], done: set[str]
) -> Iterator[set[str]]:
    """Bron and Kerbosch's search for every group that no further answer can join."""
    if not open_ and not done:
        yield chosen
        return
    pivot = max(open_ | done, key=lambda answer: len(edges[answer] & open_))
    for answer in open_ - edges[pivot]:
        yield from _cliques(edges, chosen | {answer}, open_ & edges[answer], done & edges[answer])
        open_, done = open_ - {answer}, done | {answer}
