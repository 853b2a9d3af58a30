"""The whole run, decided before any weight is loaded: the same config always gives the same steps."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from cpsft.config import TrainConfig, Training
from cpsft.corpus import draw, lines_of
from cpsft.costs import Costs
from cpsft.families import load_family
from cpsft.measure import Drop, Item, Ruler, pack_tokens
from cpsft.packing import Pack, Step, best_fit, epoch_steps, items_of, pack_length, top_up
from runkit import UserError, file_digest, fingerprint, seeded, weights_identity

# These change how the work is done, not the weights that it gives.
_MECHANICS = {
    *("ranks", "context_parallel", "shard_ranks", "zero", "attention", "activation_checkpointing", "workers"),
    *("feature_cache_gb", "checkpoint_minutes", "checkpoint_steps", "held_out_steps", "peak_tflops"),
    *("max_drop_share", "stages"),
}


@dataclass(frozen=True)
class StagePlan:
    number: int
    training: Training
    pack_tokens: int
    steps: list[Step]
    held_out: list[Pack]
    fingerprint: str
    """Of all that decides the weights, which the held-out examples do not."""
    held_out_fingerprint: str

    @property
    def longest_pack(self) -> int:
        return max(pack_length(pack) for step in self.steps for pack in step)

    def report(self, costs: Costs, ranks: int) -> dict[str, Any]:
        packs = [pack for step in self.steps for pack in step]
        items, computed = items_of(packs), sum(map(pack_length, packs))
        lowered = Counter(item.side for item in set(items) if item.lowered)
        return {
            "stage": self.number,
            "examples": len(set(items)),
            "steps": len(self.steps),
            "packs": len(packs),
            "pack_tokens": self.pack_tokens,
            "fill": computed / (len(packs) * self.pack_tokens),
            "tokens": sum(item.tokens for item in items),
            "tokens_after_sharing": computed,
            "assistant_tokens": sum(item.labels for item in items),
            "lowered": {str(side): count for side, count in sorted(lowered.items(), reverse=True)},
            "memory_gb": costs.memory_gb(self.training, self.longest_pack, ranks),
        }


@dataclass(frozen=True)
class Plan:
    stages: list[StagePlan]
    """Those that have examples."""
    examples: int
    drops: list[Drop]
    costs: Costs

    @property
    def dropped(self) -> dict[str, list[str]]:
        """The ids of the dropped examples, by reason."""
        reasons = Counter(drop.reason for drop in self.drops)
        return {reason: [drop.id for drop in self.drops if drop.reason == reason] for reason in reasons}

    def report(self, ranks: int | None = None) -> dict[str, Any]:
        """The plan's figures. Memory is for `ranks` ranks, by default the fewest that the settings allow."""
        stages = [stage.report(self.costs, ranks or _fewest_ranks(stage.training)) for stage in self.stages]
        drops = [drop._asdict() | {"line": str(drop.line)} for drop in self.drops]
        return {"examples": self.examples, "stages": stages, "dropped": drops}

    def check_drops(self, share: float) -> None:
        if self.stages and len(self.drops) <= share * (self.examples + len(self.drops)):
            return
        reason = Counter(drop.reason for drop in self.drops).most_common(1)[0][0]
        first = next(drop for drop in self.drops if drop.reason == reason)
        raise UserError(
            f"{len(self.drops)} of {self.examples + len(self.drops)} examples would be dropped, such as "
            f"{first.line} ({': '.join(filter(None, first[2:]))}); fix that, or raise max_drop_share"
        )


def _fewest_ranks(training: Training) -> int:
    return max(training.ranks, training.context_parallel or 1, training.shard_ranks or 1)


def plan(config: TrainConfig) -> Plan:
    """Measure, group and pack the examples."""
    return make_plan(config, Ruler(load_family(config.model), config.train))


def make_plan(config: TrainConfig, ruler: Ruler) -> Plan:
    training, family = config.train, ruler.family
    lines = lines_of(config.data) + [line for mix in training.mixes for line in draw(mix, training.seed)]
    held_out_lines = lines_of(config.held_out) if config.held_out else []
    measured = list(ruler.measure_all(lines + held_out_lines))
    items = [item for item in measured[: len(lines)] if isinstance(item, Item)]
    held_out = [item for item in measured[len(lines) :] if isinstance(item, Item)]
    limits = [pack_tokens(training, index, family) for index in range(len(training.stages))]

    files = [file_digest(path) for path in dict.fromkeys(line.path for line in lines)]
    held_out_file = config.held_out and file_digest(config.held_out)
    settings = training.fingerprinted(exclude=_MECHANICS | {"mixes"})
    identity = fingerprint(weights_identity(family.folder), files, settings)
    stages = []
    for index, own in enumerate(_by_stage(items, limits, training)):
        steps = [
            step
            for epoch in range(training.epochs if own else 0)
            for step in epoch_steps(own, limits[index], training, seeded(training.seed, index, epoch))
        ][: training.max_steps]
        if steps:
            identity = fingerprint(identity, list(map(_order, steps)))
            checks = best_fit(([item] for item in held_out if item.stage <= index), limits[index])
            checked = fingerprint(held_out_file, _order(checks)) if checks else ""
            stages.append(
                StagePlan(
                    index + 1, training.in_stage(index), limits[index], steps, checks, identity, checked
                )
            )
    return Plan(stages, len(items), [drop for drop in measured if isinstance(drop, Drop)], Costs.of(family))


def _order(packs: list[Pack]) -> list[tuple[int, int, int]]:
    return [(item.line.number, item.tokens, item.image_bytes) for item in items_of(packs)]


def _by_stage(items: list[Item], limits: list[int], training: Training) -> list[list[Item]]:
    stages = [[item for item in items if item.stage == index] for index in range(len(limits))]
    # Long examples alone leave wide gaps in their packs, so each stage takes some from the one before.
    for index in range(len(limits) - 1, 0, -1) if not training.examples_per_step else ():
        moved = top_up(stages[index], stages[index - 1], limits[index], seeded(training.seed, "fill", index))
        stages[index] += moved
        gone = set(map(id, moved))
        stages[index - 1] = [item for item in stages[index - 1] if id(item) not in gone]
    return stages
