"""`fit`: what a model and a machine can train on, known before any example exists."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from cpsft.chat import Chat
from cpsft.config import Training
from cpsft.corpus import check_file
from cpsft.costs import Costs
from cpsft.families import load_family
from cpsft.families.base import Family
from cpsft.images import Size
from cpsft.machine import Machine, find_machine
from cpsft.memory import Memory
from cpsft.records import Record, Sizing, stored_records
from cpsft.resolution import Resolution
from cpsft.sizing import kept_sizing, new_sizing, require_free_gpu
from tracefmt import make_example

_SEAM_TOKENS = 2
"""For each turn, as text may be cut into other tokens where it meets the template's."""


class Fit:
    """The limits that training will have, and the means to count against them."""

    def __init__(self, family: Family, training: Training, sizing: Sizing, machine: Machine) -> None:
        self.pack_tokens: int = max(sizing.pack_tokens)
        """The most that one example or group can take, in any stage."""
        self.max_images: int | None = training.stages[-1].max_pages
        self.ranks: int = machine.ranks
        self.gpu_memory_gb: float | None = machine.gpu and machine.gpu / 1e9
        """Of one GPU. None on a CPU."""
        self._machine, self._chat, self._resolution = machine, Chat(family), Resolution(family, training)
        bare = self._probe(0)
        self.turn_tokens: int = bare + 3 * _SEAM_TOKENS
        """At most, the template's own tokens for a system, a user and an assistant turn."""
        one, two = (self._probe(1), self._probe(2)) if family.tower else (bare + 1, bare + 2)
        self._around_image = max(one - bare, two - one) - 1

    def _probe(self, images: int) -> int:
        user: list[str | Path] = [*[Path("image")] * images, "b"]
        return len(self._chat.tokenize(make_example("probe", system="a", user=user, answer="c")).tokens)

    def image_tokens(self, size: Size, side: int | None = None) -> int:
        """At most, one image's tokens with the template's around it. `side` defaults to the lowest."""
        side = side or self._resolution.sides[-1]
        return self._around_image + self._resolution.tokens(size, side, self._resolution.canvas(side))

    def text_tokens(self, text: str) -> int:
        return self._chat.count(text)

    def side(self, sizes: Sequence[Size], text_tokens: int) -> int | None:
        """The largest side at which these images fit in a pack. Count `turn_tokens` in `text_tokens`."""
        counts = Counter(sizes).items()
        for side in self._resolution.sides:
            images = sum(count * self.image_tokens(size, side) for size, count in counts)
            if images + text_tokens <= self.pack_tokens:
                return side
        return None

    def describe(self) -> str:
        """Such as "1 GPU of 80 GB, packs of up to 221,184 tokens"."""
        return f"{self._machine}, packs of up to {self.pack_tokens:,} tokens"


def fit(
    model: str,
    training: Training,
    *,
    out: Path | None = None,
    gpu_memory: float | None = None,
    when_free: bool = False,
) -> Fit:
    """Size the packs, or raise `runkit.UserError` if the model cannot be trained so. It fetches no weights.

    A run that has begun in `out` with this model and these settings keeps its sizing. `gpu_memory` sizes as
    for GPUs of that many GB. `when_free` sizes for the GPUs once other processes have left them; without
    it, one that they have filled is a `runkit.GpuInUse`, unless the run in `out` is finished.
    """
    for path in training.mix_files:
        check_file(path)
    family, machine = load_family(model, weights=False), find_machine(training, gpu_memory=gpu_memory)
    machine, costs = machine.when_free() if when_free else machine, Costs.of(family)
    sizing = kept_sizing(family, training, stored_records(out)) if out else None
    if out is None or sizing is None:
        sizing = new_sizing(family, costs, training, machine)
    elif not (done := Record.read(out / "model")) or done.sizing not in (None, sizing):
        machine.check()
        for index, tokens in enumerate(sizing.pack_tokens):
            stage = training.in_stage(index)
            require_free_gpu(Memory(costs, stage, machine.for_stage(stage)), tokens)
    return Fit(family, training, sizing, machine)


def check_model(model: str, training: Training | None = None) -> None:
    """Raise `runkit.UserError` if this model cannot be trained here with these settings, as `fit` does."""
    fit(model, training or Training())
