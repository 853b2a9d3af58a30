"""From measured examples to groups that share a prefix, packs that fit in memory, and optimizer steps."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from random import Random
from typing import NamedTuple

from sortedcontainers import SortedList

from cpsft.config import Training
from cpsft.corpus import Line


class Item(NamedTuple):
    """An example at the side that it is trained at."""

    line: Line
    stage: int
    side: int
    """The limit on its images' longest side."""
    lowered: bool
    tokens: int
    labels: int
    prefix: str
    """Equal for examples that may share their prefix; empty without images."""
    prefix_tokens: int
    image_bytes: int = 0
    canvas: int = 0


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
    """Longest first, each into the fullest pack that has room. One above `limit` is a pack by itself."""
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


def largest_group(training: Training) -> int:
    """The most examples that share a prefix. A group lies within one step."""
    most = min(training.max_group, training.examples_per_step or training.max_group)
    return most if training.share_prefixes else 1


def epoch_steps(
    items: Sequence[Item], limit: int, usual: int, training: Training, random: Random
) -> list[Step]:
    """One pass over `items`, in steps of whole groups.

    No pack is longer than `limit`. Steps are measured in packs of `usual` tokens, whatever the limit.
    """
    items, fill = random.sample(items, len(items)), min(limit, usual)
    groups = form_groups(items, limit, largest_group(training))
    if size := training.examples_per_step:
        dealt = _deal(groups, step_sizes(len(items), size), size, len)
    elif len(groups) == len(items) and all(item.tokens <= usual for item in items):
        steps = shuffled_steps(best_fit(groups, usual), training.packs_per_step, random)
        return steps if fill == usual else [best_fit(itertools.chain(*step), fill) for step in steps]
    else:
        size = training.packs_per_step * usual
        total = sum(tokens for tokens in map(_unshared_tokens, groups) if tokens <= size)
        dealt = _deal(groups, [size] * math.ceil(total / size), size, _unshared_tokens)
    random.shuffle(dealt)
    return [best_fit(step, fill) for step in dealt]


def _unshared_tokens(group: Group) -> int:
    return sum(item.tokens for item in group)


def step_sizes(examples: int, size: int) -> list[int]:
    return [min(size, examples - start) for start in range(0, examples, size)]


def shuffled_steps(packs: list[Pack], size: int, random: Random) -> list[Step]:
    random.shuffle(packs)
    return [packs[start : start + size] for start in range(0, len(packs), size)]


def form_groups(items: Iterable[Item], limit: int, most: int) -> list[Group]:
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


def _deal(
    groups: Iterable[Group], rooms: Sequence[int], size: int, size_of: Callable[[Group], int]
) -> list[list[Group]]:
    """Largest first, each into the step with the most room, or else into one more step of `size`."""
    steps: list[list[Group]] = [[] for _ in rooms]
    free = sorted((-room, index) for index, room in enumerate(rooms))
    for group in sorted(groups, key=size_of, reverse=True):
        if free and size_of(group) <= -free[0][0]:
            minus_room, index = heapq.heappop(free)
        else:
            minus_room, index = -size, len(steps)
            steps.append([])
        steps[index].append(group)
        heapq.heappush(free, (minus_room + size_of(group), index))
    return [step for step in steps if step]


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
