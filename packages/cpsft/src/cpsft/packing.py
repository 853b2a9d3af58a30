"""From measured examples to groups that share a prefix, packs that fit in memory, and optimizer steps."""

import heapq
import itertools
import math
from collections.abc import Iterable, Sequence
from random import Random

from sortedcontainers import SortedList

from cpsft.config import Training
from cpsft.measure import Item

Group = list[Item]
Pack = list[Group]
Step = list[Pack]


def group_tokens(group: Group) -> int:
    """The tokens that go through the model: the prefix counts once."""
    return sum(item.tokens for item in group) - (len(group) - 1) * group[0].prefix_tokens


def pack_length(pack: Pack) -> int:
    return sum(map(group_tokens, pack))


def items_of(packs: Iterable[Pack]) -> list[Item]:
    return [item for pack in packs for group in pack for item in group]


def best_fit(groups: Iterable[Group], limit: int) -> list[Pack]:
    """Longest first, each into the fullest pack that has room."""
    packs: list[Pack] = []
    rooms = SortedList()
    for group in sorted(groups, key=group_tokens, reverse=True):
        if not _place(group, packs, rooms):
            rooms.add((limit - group_tokens(group), len(packs)))
            packs.append([group])
    return packs


def _place(group: Group, packs: list[Pack], rooms: SortedList) -> bool:
    length = group_tokens(group)
    if (position := rooms.bisect_left((length, 0))) == len(rooms):
        return False
    room, index = rooms.pop(position)
    packs[index].append(group)
    rooms.add((room - length, index))
    return True


def top_up(items: Sequence[Item], spare: Sequence[Item], limit: int, random: Random) -> list[Item]:
    """Those of `spare` that fill the gaps which `items` leave in their packs."""
    packs = best_fit(([item] for item in items), limit)
    rooms = SortedList((limit - pack_length(pack), index) for index, pack in enumerate(packs))
    return [item for item in random.sample(spare, len(spare)) if _place([item], packs, rooms)]


def epoch_steps(items: Sequence[Item], limit: int, training: Training, random: Random) -> list[Step]:
    """One pass over `items`. Sharing prefixes never changes the number of steps."""
    items = random.sample(items, len(items))
    groups = _groups(items, limit, training.max_group if training.share_prefixes else 1)
    if size := training.examples_per_step:
        rooms = [min(size, len(items) - start) for start in range(0, len(items), size)]
        dealt = _deal(groups, rooms, by_tokens=False)
    else:
        packs, size = best_fit(([item] for item in items), limit), training.packs_per_step
        if len(groups) == len(items):
            random.shuffle(packs)
            return [packs[start : start + size] for start in range(0, len(packs), size)]
        dealt = _deal(groups, [size * limit] * math.ceil(len(packs) / size), by_tokens=True)
    random.shuffle(dealt)
    return [best_fit(step, limit) for step in dealt]


def _groups(items: Iterable[Item], limit: int, most: int) -> list[Group]:
    groups: list[Group] = []
    growing: dict[str, Group] = {}
    for item in items:
        group = growing.get(item.prefix) if item.prefix else None
        if group and len(group) < most and group_tokens([*group, item]) <= limit:
            group.append(item)
        else:
            groups.append([item])
            growing[item.prefix] = groups[-1]
    return groups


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


def spread(step: Step, replicas: int, limit: int) -> Step:
    """The step as equally many packs for each data-parallel replica, of even lengths where that fits."""
    if replicas == 1:
        return step
    count = math.ceil(len(step) / replicas) * replicas
    packs: list[Pack] = [[] for _ in range(count)]
    loads = [(0, index) for index in range(count)]
    for group in sorted(itertools.chain(*step), key=group_tokens, reverse=True):
        load, index = loads[0]
        packs[index].append(group)
        heapq.heapreplace(loads, (load + group_tokens(group), index))
    return packs if max(loads)[0] <= limit else step + [[] for _ in range(count - len(step))]
