"""Each example's stage and image side. Examples that share a prefix get one side, so that they can."""

import heapq
import math
from collections.abc import Iterable, Sequence

from cpsft.config import Training
from cpsft.measure import Drop, Images, Measured
from cpsft.packing import Item, largest_group
from cpsft.resolution import Resolution
from runkit import Dropped

TOO_LONG = "too long"
_SEARCHED = 12
"""Up to this many examples, every way to split them is tried."""


class Sides:
    """`limits` is each stage's longest pack, and `longest` the longest side of any training image's file."""

    def __init__(
        self, resolution: Resolution, training: Training, limits: Sequence[int], longest: int | None
    ) -> None:
        self._resolution, self._training, self._limits = resolution, training, limits
        self._canvases = {side: resolution.canvas(side, longest) for side in resolution.sides}

    def _canvas(self, example: Measured, side: int) -> int:
        # One for the whole run, as the trained model's processor can hold only one.
        return self._canvases[side]

    def _image_tokens(self, images: Images, side: int, canvas: int) -> int:
        return sum(count * self._resolution.tokens(size, side, canvas) for size, count in images)

    def _item(self, example: Measured, stage: int, side: int, group: int = 0) -> Item:
        canvas = self._canvas(example, side)
        return Item(
            example.line,
            stage,
            side,
            lowered=side < self._resolution.sides[0],
            tokens=example.text_tokens + self._image_tokens(example.images, side, canvas),
            labels=example.labels,
            prefix=example.prefix and f"{example.prefix} {side} {canvas} {group}",
            prefix_tokens=example.prefix_text_tokens + self._image_tokens(example.shown, side, canvas),
            image_bytes=example.image_bytes,
            canvas=canvas,
        )

    def alone(self, example: Measured) -> Item | Drop:
        """At the first stage and the largest side at which it fits."""
        pages = sum(count for _, count in example.images)
        reason, detail = "too many pages", f"{pages} images"
        try:
            for index, (stage, limit) in enumerate(zip(self._training.stages, self._limits, strict=True)):
                if pages > (stage.max_pages or pages):
                    continue
                for side in self._resolution.sides:
                    images = self._image_tokens(example.images, side, self._canvas(example, side))
                    if (tokens := example.text_tokens + images) <= limit:
                        return self._item(example, index, side)
                reason, detail = TOO_LONG, f"{tokens} tokens, with pack_tokens at {limit}"
        except Dropped as drop:
            reason, detail = drop.reason, drop.detail
        return Drop(example.line, example.id, reason, detail)

    def together(self, examples: Sequence[Measured]) -> list[Item | Drop]:
        """In the same order, each at the largest side at which its whole group fits."""
        results = list(map(self.alone, examples))
        sharers: dict[tuple[str, int], dict[int, Item]] = {}
        for at, item in enumerate(results) if largest_group(self._training) > 1 else ():
            if isinstance(item, Item) and item.prefix:
                sharers.setdefault((examples[at].prefix, item.stage), {})[at] = item
        for (_, stage), items in sharers.items():
            if len(items) > 1 and not self._fit_in_any_order(list(items.values()), stage):
                regrouped = self._regrouped([examples[at] for at in items], stage)
                for at, shared in zip(items, regrouped, strict=True):
                    results[at] = shared or results[at]
        return results

    def _fit_in_any_order(self, items: list[Item], stage: int) -> bool:
        """If so, each epoch is left to form its own groups."""
        rests = heapq.nlargest(largest_group(self._training), map(_rest, items))
        lowered = any(item.lowered for item in items)
        return not lowered and items[0].prefix_tokens + sum(rests) <= self._limits[stage]

    def _regrouped(self, examples: list[Measured], stage: int) -> list[Item | None]:
        """None for one that shares with no other."""
        sides, limit = self._resolution.sides, self._limits[stage]
        try:
            lowest = [self._item(example, stage, sides[-1]) for example in examples]
        except Dropped:  # rounding can take a very narrow image past the model's limit
            return [None] * len(examples)
        room, most = limit - lowest[0].prefix_tokens, largest_group(self._training)
        results: list[Item | None] = [None] * len(examples)
        for number, group in enumerate(fewest_groups(list(map(_rest, lowest)), room, most), 1):
            for side in sides if len(group) > 1 else ():
                try:
                    items = [self._item(examples[at], stage, side, number) for at in group]
                except Dropped:
                    continue
                if items[0].prefix_tokens + sum(map(_rest, items)) <= limit:
                    for at, item in zip(group, items, strict=True):
                        results[at] = item
                    break
        return results


def _rest(item: Item) -> int:
    return item.tokens - item.prefix_tokens


def fewest_groups(lengths: Sequence[int], room: int, most: int) -> list[list[int]]:
    """The indices of `lengths`, in even groups of at most `most` whose lengths add up to at most `room`.

    One that is longer than `room` stays alone.
    """
    order = sorted(range(len(lengths)), key=lambda at: -lengths[at])
    alone, order = [[at] for at in order if lengths[at] > room], [at for at in order if lengths[at] <= room]
    total = sum(lengths[at] for at in order)
    count = max(math.ceil(len(order) / most), math.ceil(total / max(1, room)))
    split = _searched if len(order) <= _SEARCHED else _dealt
    while (groups := split(order, lengths, [[] for _ in range(count)], room, most)) is None:
        count += 1 + count // 100
    return alone + groups


def _dealt(
    order: Iterable[int], lengths: Sequence[int], groups: list[list[int]], room: int, most: int
) -> list[list[int]] | None:
    """Each into the shortest group that is not full."""
    loads = [(0, index) for index in range(len(groups))]
    for at in order:
        load, index = heapq.heappop(loads)
        if load + lengths[at] > room:
            return None
        groups[index].append(at)
        if len(groups[index]) < most:
            heapq.heappush(loads, (load + lengths[at], index))
    return groups


def _searched(
    order: Sequence[int], lengths: Sequence[int], groups: list[list[int]], room: int, most: int
) -> list[list[int]] | None:
    """The same, but a choice that leads nowhere is taken back."""
    if not order:
        return groups
    # Groups of equal length and size are alike, so one of them is tried.
    choices = {(sum(lengths[at] for at in group), len(group)): group for group in groups}
    for (load, size), group in sorted(choices.items()):
        if size < most and load + lengths[order[0]] <= room:
            group.append(order[0])
            if _searched(order[1:], lengths, groups, room, most):
                return groups
            group.pop()
    return None
