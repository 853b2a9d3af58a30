"""The whole run, decided before any weight is loaded: one config and sizing always give the same steps."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from cpsft import first_release
from cpsft.config import TrainConfig, Training
from cpsft.corpus import draw, lines_of
from cpsft.costs import Costs
from cpsft.families import load_family
from cpsft.images import Size
from cpsft.machine import Machine, find_machine
from cpsft.measure import Drop, Measured, Ruler
from cpsft.memory import Memory
from cpsft.packing import (
    Item,
    Pack,
    Step,
    best_fit,
    epoch_steps,
    items_of,
    largest_group,
    pack_length,
    top_up,
)
from cpsft.placement import Placement
from cpsft.records import Sizing, stored_records
from cpsft.sides import TOO_LONG, Sides
from cpsft.sizing import deciding_settings, kept_sizing, new_sizing, usual_packs
from runkit import UserError, file_digest, fingerprint, seeded, weights_identity


@dataclass(frozen=True)
class StagePlan:
    number: int
    training: Training
    pack_tokens: int
    """The most that a pack may hold."""
    fill_tokens: int
    """Groups are put together up to this length. A longer group is a pack by itself."""
    steps: list[Step]
    held_out: list[Pack]
    fingerprint: str
    """Of all that decides the weights, which the held-out examples do not."""
    held_out_fingerprint: str

    @property
    def longest_pack(self) -> int:
        return max(pack_length(pack) for step in self.steps for pack in step)

    def place(self, costs: Costs, machine: Machine) -> Placement:
        """How it runs on `machine`. Raises `runkit.UserError` if it cannot."""
        return Placement.of(
            self.steps, self.held_out, self.fill_tokens, Memory(costs, self.training, machine)
        )

    def report(self, costs: Costs, machine: Machine) -> dict[str, Any]:
        placement = self.place(costs, machine := machine.for_stage(self.training))
        packs = [pack for step in self.steps for pack in placement.packs(step) if pack]
        items, lengths = items_of(packs), list(map(pack_length, packs))
        lowered = Counter(item.side for item in set(items) if item.lowered)
        longest = max(lengths), placement.ring, placement.offloaded_layers(max(lengths))
        parts = placement.memory.parts(*longest)
        parts["total"] = sum(parts.values())
        return {
            "stage": self.number,
            "examples": len(set(items)),
            "steps": len(self.steps),
            "packs": len(packs),
            "pack_tokens": self.pack_tokens,
            "longest_pack": max(lengths),
            "fill": sum(lengths) / sum(max(length, placement.fill_tokens) for length in lengths),
            "tokens": sum(item.tokens for item in items),
            "tokens_after_sharing": sum(lengths),
            "assistant_tokens": sum(item.labels for item in items),
            "lowered": {str(side): count for side, count in sorted(lowered.items(), reverse=True)},
            "ranks": machine.ranks,
            "context_parallel": placement.ring,
            "memory_gb": {name: round(size / 1e9, 2) for name, size in parts.items()},
            "offloaded_gb": round(placement.memory.host_bytes(*longest) / 1e9, 2),
        }


@dataclass(frozen=True)
class Plan:
    stages: list[StagePlan]
    """Those that have examples."""
    examples: int
    drops: list[Drop]
    costs: Costs
    machine: Machine
    sizing: Sizing | None
    """None for a run that release 0.1.0 began."""
    image_sizes: frozenset[Size]
    """The distinct sizes of the training images' files."""

    @property
    def dropped(self) -> dict[str, list[str]]:
        """The ids of the dropped examples, by reason."""
        reasons = Counter(drop.reason for drop in self.drops)
        return {reason: [drop.id for drop in self.drops if drop.reason == reason] for reason in reasons}

    def report(self, ranks: int | None = None) -> dict[str, Any]:
        """The plan's figures. Rings and memory are for `ranks` ranks, by default those that it is for."""
        machine = replace(self.machine, ranks=ranks or self.machine.ranks)
        stages = [stage.report(self.costs, machine) for stage in self.stages]
        drops = [drop._asdict() | {"line": str(drop.line)} for drop in self.drops]
        return {"machine": str(machine), "examples": self.examples, "stages": stages, "dropped": drops}

    def check_drops(self, share: float) -> None:
        if self.stages and len(self.drops) <= share * (self.examples + len(self.drops)):
            return
        reason = Counter(drop.reason for drop in self.drops).most_common(1)[0][0]
        first = next(drop for drop in self.drops if drop.reason == reason)
        raise UserError(
            f"{len(self.drops)} of {self.examples + len(self.drops)} examples would be dropped, such as "
            f"{first.line} ({': '.join(filter(None, first[2:]))}); fix that, or raise max_drop_share"
        )


def plan(config: TrainConfig, *, gpu_memory: float | None = None, ranks: int | None = None) -> Plan:
    """Measure, group and pack the examples as `train` would. It fetches no weights.

    `gpu_memory` plans as for GPUs of that many GB, on any machine, and `ranks` as for that many of them.
    A run that has begun in `config.out` keeps its sizing.
    """
    machine = find_machine(config.train, gpu_memory=gpu_memory, ranks=ranks)
    return make_plan(config, Ruler(load_family(config.model, weights=False), config.train), machine)


def has_begun(config: TrainConfig) -> bool:
    """Whether `config.out` holds a checkpoint or a model of this very training."""
    stored = {record.fingerprint for record in stored_records(config.out)}
    return bool(stored) and any(stage.fingerprint in stored for stage in plan(config).stages)


def make_plan(config: TrainConfig, ruler: Ruler, machine: Machine) -> Plan:
    family, training = ruler.family, config.train
    costs, records = Costs.of(family), stored_records(config.out)
    kept = kept_sizing(family, training, records)
    sizing = kept or new_sizing(family, costs, training, machine)
    planner = _Planner(config, ruler, costs, machine)
    if earlier := {record.fingerprint for record in records if record.sizing is None}:
        old = first_release.ruler(ruler, training)
        planned = (planner if old is ruler else _Planner(config, old, costs, machine)).plan(None)
        if earlier & {stage.fingerprint for stage in planned.stages}:
            return planned
    planned = planner.plan(sizing)
    too_long = not kept and TOO_LONG in planned.dropped
    if too_long and sizing != new_sizing(family, costs, training, machine.when_free()):
        raise machine.in_use()  # rather than lose examples to another process
    return planned


class _Planner:
    """Reads and measures the examples once, whichever sizings are tried."""

    def __init__(self, config: TrainConfig, ruler: Ruler, costs: Costs, machine: Machine) -> None:
        self._training = training = config.train
        self._resolution, self._costs, self._machine = ruler.resolution, costs, machine
        self._usual = usual_packs(ruler.family, training)
        lines = lines_of(config.data) + [line for mix in training.mixes for line in draw(mix, training.seed)]
        measured = list(ruler.measure_all(lines + (lines_of(config.held_out) if config.held_out else [])))
        self._examples = [each for each in measured[: len(lines)] if isinstance(each, Measured)]
        self._held_out = [each for each in measured[len(lines) :] if isinstance(each, Measured)]
        self._drops = [each for each in measured if isinstance(each, Drop)]
        files = [file_digest(path) for path in dict.fromkeys(line.path for line in lines)]
        self._identity = fingerprint(
            weights_identity(ruler.family.folder), files, deciding_settings(training)
        )
        self._held_out_file = config.held_out and file_digest(config.held_out)

    def plan(self, sizing: Sizing | None) -> Plan:
        """Without a sizing, under the rules of release 0.1.0."""
        training, limits = self._training, sizing.pack_tokens if sizing else self._usual
        fills = list(map(min, limits, self._usual))
        sizes = frozenset(size for example in self._examples for size, _ in example.images)
        longest = max(map(max, sizes), default=None)
        sides = (Sides if sizing else first_release.Sides)(self._resolution, training, limits, longest)
        trained, checked = sides.together(self._examples), list(map(sides.alone, self._held_out))
        items, held_out = ([each for each in part if isinstance(each, Item)] for part in (trained, checked))
        drops = self._drops + [each for each in trained + checked if isinstance(each, Drop)]

        identity, stages = self._identity, []
        keep_groups = sizing is not None and largest_group(training) > 1
        for index, own in enumerate(_by_stage(items, self._usual, training, keep_groups=keep_groups)):
            if steps := self._steps(own, index, sizing):
                identity = fingerprint(identity, list(map(_order, steps)))
                checks = best_fit(([item] for item in held_out if item.stage <= index), fills[index])
                mark = fingerprint(self._held_out_file, _order(checks)) if checks else ""
                settings = training.in_stage(index)
                stages.append(
                    StagePlan(index + 1, settings, limits[index], fills[index], steps, checks, identity, mark)
                )
        return Plan(stages, len(items), drops, self._costs, self._machine, sizing, sizes)

    def _steps(self, items: list[Item], stage: int, sizing: Sizing | None) -> list[Step]:
        training, usual, steps = self._training, self._usual[stage], []
        for epoch in range(training.epochs if items else 0):
            random = seeded(training.seed, stage, epoch)
            if sizing:
                steps += epoch_steps(items, sizing.pack_tokens[stage], usual, training, random)
            else:
                steps += first_release.epoch_steps(items, usual, training, random)
        return steps[: training.max_steps]


def _order(packs: list[Pack]) -> list[tuple[int, int, int]]:
    return [(item.line.number, item.tokens, item.image_bytes) for item in items_of(packs)]


def _by_stage(
    items: list[Item], limits: list[int], training: Training, *, keep_groups: bool
) -> list[list[Item]]:
    stages = [[item for item in items if item.stage == index] for index in range(len(limits))]
    sharers = Counter(item.prefix for item in items if keep_groups and item.prefix)
    # Long examples alone leave wide gaps in their packs, so each stage takes some from the one before.
    for index in range(len(limits) - 1, 0, -1) if not training.examples_per_step else ():
        spare = [item for item in stages[index - 1] if sharers[item.prefix] < 2]
        moved = top_up(stages[index], spare, limits[index], seeded(training.seed, "fill", index))
        stages[index] += moved
        gone = set(map(id, moved))
        stages[index - 1] = [item for item in stages[index - 1] if id(item) not in gone]
    return stages
