"""How long a run's packs may be: from the machine when it begins, and from its records after that."""

from collections.abc import Sequence
from dataclasses import replace

from cpsft.config import Training
from cpsft.costs import Costs
from cpsft.families.base import Family
from cpsft.machine import Machine
from cpsft.memory import Memory
from cpsft.records import Record, Sizing
from runkit import UserError, fingerprint, weights_identity

USUAL_PACK_TOKENS = 32_768
_GRAIN = 1024
# These change how the work is done, not the weights that it gives.
_MECHANICS = {
    *("ranks", "context_parallel", "shard_ranks", "zero", "attention", "activation_checkpointing", "workers"),
    *("feature_cache_gb", "checkpoint_minutes", "checkpoint_steps", "held_out_steps", "peak_tflops"),
    *("max_drop_share", "stages"),
}


def deciding_settings(training: Training) -> dict[str, object]:
    """The settings that decide the weights. Stages and mixes do so through the steps."""
    return training.fingerprinted(exclude=_MECHANICS | {"mixes"})


def _identity(family: Family, training: Training) -> str:
    stages = [(stage.max_pages, stage.pack_tokens) for stage in training.stages]
    return fingerprint(weights_identity(family.folder), deciding_settings(training), stages)


def _context(family: Family) -> int:
    return int(family.steady_positions or family.text_config.max_position_embeddings)


def usual_packs(family: Family, training: Training) -> list[int]:
    """Each stage's pack on any machine. It measures a step, and only a single group makes a longer one."""
    stages = map(training.in_stage, range(len(training.stages)))
    packs = [stage.pack_tokens or min(_context(family), USUAL_PACK_TOKENS) for stage in stages]
    if (steady := family.steady_positions) and max(packs) > steady:
        raise UserError(
            f"the model in {family.folder} rescales its rotary positions past {steady} tokens, so longer "
            f"packs cannot be trained exactly; set pack_tokens to {steady} or less"
        )
    return packs


def kept_sizing(family: Family, training: Training, records: Sequence[Record]) -> Sizing | None:
    """That of the run which left `records`, if it had this model and these settings."""
    identity, stored = _identity(family, training), [record.sizing for record in records if record.sizing]
    if records and not stored:  # release 0.1.0 stored none, and sized its packs without the machine
        return Sizing(identity, usual_packs(family, training))
    return next((sizing for sizing in stored if sizing.identity == identity), None)


def new_sizing(family: Family, costs: Costs, training: Training, machine: Machine) -> Sizing:
    machine.check()
    packs = usual_packs(family, training)
    for index in range(len(packs)) if machine.gpu else ():
        stage = training.in_stage(index)
        packs[index] = _longest_pack(Memory(costs, stage, machine.for_stage(stage)), _context(family))
    return Sizing(_identity(family, training), packs)


def _longest_pack(memory: Memory, context: int) -> int:
    if given := memory.training.pack_tokens:
        require_room(memory, given)
        return given
    require_room(memory, min(context, _GRAIN))
    now, at_best = (each.longest(context, widest_ring(each)) for each in (memory, _when_free(memory)))
    if now < at_best / 2:
        raise memory.machine.in_use()
    return now if now == context else now - now % _GRAIN


def widest_ring(memory: Memory) -> int:
    return memory.training.context_parallel or memory.machine.ranks


def _when_free(memory: Memory) -> Memory:
    return replace(memory, machine=memory.machine.when_free())


def require_free_gpu(memory: Memory, tokens: int) -> None:
    """Refuse packs of `tokens` if nothing but another process keeps them from fitting."""
    ring = widest_ring(memory)
    if not memory.fits(tokens, ring) and _when_free(memory).fits(tokens, ring):
        raise memory.machine.in_use()


def require_room(memory: Memory, tokens: int) -> None:
    require_free_gpu(memory, tokens)
    ring, machine, training = widest_ring(memory), memory.machine, memory.training
    if memory.fits(tokens, ring):
        return
    most = _when_free(memory).longest(tokens, ring)
    if most >= _GRAIN:
        cause = "pack_tokens asks for" if training.pack_tokens else "this run began with"
        raise UserError(
            f"{cause} packs of {tokens:,} tokens, but only {most:,} fit on {machine}; "
            f"use more or larger GPUs, or train afresh with pack_tokens = {most}"
        )
    needed = sum(memory.parts(min(tokens, _GRAIN), ring).values())
    fixes = ["set lora = {}"] * (not training.lora) + ["set zero = 3"] * (machine.ranks > 1 > training.zero)
    raise UserError(
        f"training this model takes about {needed / 1e9:.1f} GB a GPU with the shortest packs, and "
        f"{max(0, machine.when_free().budget) / 1e9:.1f} GB can be used on {machine}; "
        + ", or ".join([*fixes, "choose a smaller model"])
    )
