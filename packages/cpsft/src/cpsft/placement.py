"""How a stage's steps are laid over a machine's ranks. It changes memory and speed, never the gradients."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from cpsft.memory import Memory
from cpsft.packing import Pack, Step, best_fit, group_tokens, pack_length, spread
from cpsft.sizing import require_room

_BUSY_SHARE = 0.8
"""Of a stage's tokens, the share that must lie in steps with a group for every ring."""


@dataclass(frozen=True)
class Placement:
    memory: Memory
    ring: int
    """The ranks that split each pack."""
    fill_tokens: int
    """Groups are put together up to this length. A longer group is a pack by itself."""

    @classmethod
    def of(cls, steps: Sequence[Step], held_out: Step, fill_tokens: int, memory: Memory) -> Self:
        """The smallest ring that fits and keeps the ranks busy. The host helps only if no ring fits."""
        training, ranks = memory.training, memory.machine.ranks
        packs = list(itertools.chain(held_out, *steps))
        # Packs of the user's size are kept. Others can be cut down to their groups.
        whole = (
            map(pack_length, packs) if training.pack_tokens else map(group_tokens, itertools.chain(*packs))
        )
        require_room(memory, longest := max(whole))
        rings = [size for size in range(1, ranks + 1) if ranks % size == 0]
        if training.context_parallel:
            rings = [training.context_parallel]
        on_device = [size for size in rings if memory.fits(longest, size, offload=False)]
        rings = on_device or [size for size in rings if memory.fits(longest, size)]
        ring = next((size for size in rings if _keeps_busy(steps, ranks // size)), rings[-1])
        fill_tokens = memory.longest(fill_tokens, ring, offload=bool(training.pack_tokens))
        return cls(memory, ring, fill_tokens)

    def packs(self, step: Step) -> list[Pack]:
        """A step as equally many packs for each ring, some perhaps empty. The rings take them in turn."""
        if any(len(pack) > 1 and pack_length(pack) > self.fill_tokens for pack in step):
            step = best_fit(itertools.chain(*step), self.fill_tokens)
        limit = max([self.fill_tokens, *map(pack_length, step)])
        return spread(step, max(1, self.memory.machine.ranks // self.ring), limit)

    def offloaded_layers(self, tokens: int) -> int:
        """How many layers' inputs wait on the host, for a pack of this length."""
        layers = self.memory.offloaded_layers(tokens, self.ring)
        assert layers is not None
        return layers

    def describe(self, pack_tokens: int) -> str:
        machine = self.memory.machine
        rings = f" in rings of {self.ring}" * (machine.ranks > 1)
        taken = machine.budget < machine.when_free().budget
        left = f" Other processes leave {machine.free / 1e9:.0f} GB free." if taken else ""
        return f"{machine}{rings}, with packs of up to {pack_tokens:,} tokens.{left}"


def _keeps_busy(steps: Sequence[Step], rings: int) -> bool:
    work = [(sum(map(pack_length, step)), sum(map(len, step))) for step in steps]
    busy = sum(tokens for tokens, groups in work if groups >= rings)
    return busy >= _BUSY_SHARE * sum(tokens for tokens, _ in work)
