"""`train`: plan on the first rank, then run each stage that is not finished."""

import gc
import threading
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import torch

from cpsft import first_release
from cpsft.config import TrainConfig
from cpsft.families import load_family
from cpsft.launch import launch, on_sigterm
from cpsft.loop import StageRun
from cpsft.machine import find_machine
from cpsft.measure import Ruler
from cpsft.offload import release_host_memory
from cpsft.planning import Plan, StagePlan, make_plan
from cpsft.records import Checkpoints, Record, Summary, finished
from cpsft.world import World, is_launched, joined_world
from runkit import Run, Unfinished, UserError, locate_model, note


def train(config: TrainConfig, *, last_stage: int | None = None) -> Summary:
    """Train, or go on from where the same config stopped. The model appears in `config.out / "model"`.

    `last_stage` ends early, so that the next stage can run on another number of ranks.
    """
    ruler = Ruler(load_family(config.model, weights=False), config.train)
    with ExitStack() as held:
        prepare = partial(_prepare, config, ruler, last_stage, held)
        if is_launched():
            world = held.enter_context(joined_world())
            plan, has_work = world.on_first(prepare)
        else:
            plan, has_work = prepare()
            if has_work and (plan.machine.ranks > 1 or _needs_process_group(config)):
                _free_memory()  # what this process has cached was counted as free
                return launch(plan.machine.ranks, partial(_train_on_rank, config, plan, last_stage))
            # A finished run leaves the GPU alone, as a server may have filled it since.
            world = held.enter_context(joined_world()) if has_work else World(0, 1, torch.device("cpu"))
        base = locate_model(config.model) if has_work else ruler.family.folder
        return _run_stages(plan, _models(config, plan, last_stage), ruler, base, world)


def _prepare(config: TrainConfig, ruler: Ruler, last_stage: int | None, held: ExitStack) -> tuple[Plan, bool]:
    """The plan, and whether any of it is left to do. Weights are fetched only once all of that fits."""
    if ruler.family.folder.resolve().is_relative_to((config.out / "model").resolve()):
        raise UserError(f"training would replace its own base model {config.model}; change 'out'")
    plan = make_plan(config, ruler, find_machine(config.train))
    plan.check_drops(config.train.max_drop_share)
    for reason, ids in plan.dropped.items():
        note(f"Dropped {len(ids)} examples ({reason}), such as '{ids[0]}'; `cpsft plan` lists them.")
    held.enter_context(Run(config.out / "checkpoints"))
    finished(config.out / "model", "")
    has_work = False
    for stage, model in _models(config, plan, last_stage):
        done = finished(model, stage.fingerprint)
        if not done or done.held_out_fingerprint != stage.held_out_fingerprint:
            has_work = True
            plan.machine.check()
            placement = stage.place(plan.costs, plan.machine)
            if plan.machine.gpu:
                note(f"Stage {stage.number} trains on {placement.describe(stage.pack_tokens)}")
    if has_work:
        locate_model(config.model)
    return plan, has_work


def _models(config: TrainConfig, plan: Plan, last_stage: int | None) -> list[tuple[StagePlan, Path]]:
    """The stages to run, each with its model's folder."""
    return [
        (stage, config.out / ("model" if stage is plan.stages[-1] else f"stage-{stage.number}"))
        for stage in plan.stages
        if stage.number <= (last_stage or stage.number)
    ]


def _train_on_rank(config: TrainConfig, plan: Plan, last_stage: int | None) -> Summary:
    ruler = Ruler(load_family(config.model), config.train)
    with joined_world() as world:
        return _run_stages(plan, _models(config, plan, last_stage), ruler, ruler.family.folder, world)


def _run_stages(
    plan: Plan, models: list[tuple[StagePlan, Path]], ruler: Ruler, base: Path, world: World
) -> Summary:
    if plan.sizing is None:
        ruler = first_release.ruler(ruler, plan.stages[0].training)
    records = []
    for stage, model in models:
        records.append(_run_stage(stage, plan, ruler, base, model, world))
        base = model
        _free_memory()
    return Summary(
        model=base,
        examples=plan.examples,
        losses=[loss for record in records for loss in record.losses],
        gradient_norms=[norm for record in records for norm in record.gradient_norms],
        held_out_losses=[loss for record in records for loss in record.held_out_losses.values()],
        dropped=plan.dropped,
    )


def _needs_process_group(config: TrainConfig) -> bool:
    return bool(config.train.zero) or config.train.attention == "ring-flash-attn"


def _free_memory() -> None:
    # Hooks tie a model into cycles, and the next user of the memory may be a server.
    gc.collect()
    torch.cuda.empty_cache()
    release_host_memory()


def _run_stage(stage: StagePlan, plan: Plan, ruler: Ruler, base: Path, model: Path, world: World) -> Record:
    out, zero, shards = model.parent, stage.training.zero, stage.training.shard_ranks or world.size
    sharding = f"zero = {zero} over {shards} ranks" if zero else "zero = 0"
    checkpoints = Checkpoints(out / "checkpoints", stage.number, stage.fingerprint, world)

    def held_out_loss(weights: Path) -> float:
        _free_memory()
        run = StageRun(stage, ruler, plan, weights, world)
        loss = run.held_out_loss()
        run.engine.close()
        return loss

    def renew_held_out(record: Record, weights: dict[int, Path]) -> None:
        """Replace the losses of other held-out examples, at those steps whose weights still exist."""
        record.held_out_fingerprint = stage.held_out_fingerprint
        record.held_out_losses = {
            str(steps): held_out_loss(folder) for steps, folder in weights.items() if stage.held_out
        }
        _free_memory()

    if done := world.on_first(lambda: finished(model, stage.fingerprint)):
        if done.held_out_fingerprint != stage.held_out_fingerprint:
            renew_held_out(done, {0: base, len(done.losses): model})
            world.on_first(lambda: done.write(model))
        checkpoints.discard()
        return done

    fresh = Record(
        stage.fingerprint, sharding, held_out_fingerprint=stage.held_out_fingerprint, sizing=plan.sizing
    )
    folder, record = checkpoints.latest(sharding) or (None, fresh)
    if record.held_out_fingerprint != stage.held_out_fingerprint:
        renew_held_out(record, {0: base})
    run, terminated = StageRun(stage, ruler, plan, base, world), threading.Event()
    if folder:
        run.engine.load(folder)
    with on_sigterm(terminated.set):
        run.train(record, checkpoints, out / "tensorboard" / f"stage-{stage.number}", terminated)
        run.write_model(model, record)
        run.engine.close()
        checkpoints.discard()
        if world.sum([terminated.is_set()])[0]:
            raise Unfinished(
                f"stopped by SIGTERM once {model} was written; the same command goes on from there"
            )
    return record
