"""Putting the items of a list together, once each has been read."""

from dataclasses import replace

from consensus.answers import Answer, Labelled, Quantity, Unordered
from consensus.matching import match
from consensus.splitting import MAX_ITEMS
from consensus.units import DEGREE
from consensus.verdicts import Unreadable


def alternatives(items: list[Answer]) -> Answer:
    """Without repeats: "1/2 or 0.5" and "2√3 or 3.46" each say one value twice."""
    members = [member for item in items for member in (item.items if isinstance(item, Unordered) else [item])]
    if len(members) > MAX_ITEMS:
        raise Unreadable(f"it has more than {MAX_ITEMS} parts")
    kept: list[Answer] = []
    for member in sorted(members, key=lambda one: (_is_decimal(one), not getattr(one, "unit", None))):
        if not any(match(member, other, rounding=not _is_decimal(other)) for other in kept):
            kept.append(member)
    return kept[0] if len(kept) == 1 else Unordered(tuple(kept))


def _is_decimal(answer: Answer) -> bool:
    return isinstance(answer, Quantity) and answer.step is not None


def share_unit(items: list[Answer]) -> list[Answer]:
    """In "2 or 8 cm" the unit belongs to both."""
    last = items[-1]
    if not isinstance(last, Quantity) or last.unit in (None, DEGREE):
        return items
    return [
        replace(item, unit=last.unit) if isinstance(item, Quantity) and not item.unit else item
        for item in items
    ]


def without_label(answer: Answer) -> Answer:
    """The value alone."""
    return answer.answer if isinstance(answer, Labelled) else answer
