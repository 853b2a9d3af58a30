"""How release 0.1.0 chose sides and dealt steps. Its runs stay finished, and resume, only under its rules.

The fingerprints of stored runs depend on every choice here, so never change one.
"""

import heapq
import itertools
import math
from collections.abc import Iterable, Sequence
from random import Random

from cpsft import packing, sides
from cpsft.config import Training
from cpsft.measure import Drop, Measured, Ruler
from cpsft.packing import Group, Item, Pack, Step, best_fit, form_groups


def ruler(current: Ruler, training: Training) -> Ruler:
    """With Mistral's tokenizer as it is published."""
    family = current.family
    if not family.mends_tokenizer:
        return current
    return Ruler(type(family)(family.folder, family.config, mend_tokenizer=False), training)


class Sides(sides.Sides):
    """A side and a canvas for each example by itself."""

    def _canvas(self, example: Measured, side: int) -> int:
        return self._resolution.canvas(side, max((max(size) for size, _ in example.images), default=None))

    def together(self, examples: Sequence[Measured]) -> list[Item | Drop]:
        return list(map(self.alone, examples))


def epoch_steps(items: Sequence[Item], limit: int, training: Training, random: Random) -> list[Step]:
    """As many steps as there would be without sharing, with groups split to fill them."""
    items = random.sample(items, len(items))
    groups = form_groups(items, limit, training.max_group if training.share_prefixes else 1)
    if size := training.examples_per_step:
        dealt = _deal(groups, packing.step_sizes(len(items), size), by_tokens=False)
    else:
        packs, size = best_fit(([item] for item in items), limit), training.packs_per_step
        if len(groups) == len(items):
            return packing.shuffled_steps(packs, size, random)
        dealt = _deal(groups, [size * limit] * math.ceil(len(packs) / size), by_tokens=True)
    random.shuffle(dealt)
    return [best_fit(step, limit) for step in dealt]


def _deal(groups: Iterable[Group], rooms: Sequence[int], *, by_tokens: bool) -> list[Pack]:
    """Largest first, each into the step with the most room. A group that overflows a step is split."""

    def sizes(group: Group) -> list[int]:
        return list(itertools.accumulate(item.tokens if by_tokens else 1 for item in group))

    order = itertools.count()
    waiting = sorted((-sizes(group)[-1], next(order), group) for group in groups)
    steps: list[Pack] = [[] for _ in rooms]
    free = sorted((-room, index) for index, room in enumerate(rooms))
    left, empty = sum(len(group) for _, _, group in waiting), len(steps)
    while waiting:
        _, _, group = heapq.heappop(waiting)
        minus_room, index = heapq.heappop(free)
        empty -= not steps[index]
        fitting = sum(size <= -minus_room for size in sizes(group))
        taken = max(1, min(fitting, left - empty))  # every step gets at least one example
        steps[index].append(group[:taken])
        left -= taken
        heapq.heappush(free, (minus_room + sizes(group)[taken - 1], index))
        if rest := group[taken:]:
            heapq.heappush(waiting, (-sizes(rest)[-1], next(order), rest))
    return steps
