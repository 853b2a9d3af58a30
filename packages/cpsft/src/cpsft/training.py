"""`train`: plan on the first rank, then run each stage that is not finished."""

import gc
import threading
from contextlib import ExitStack
from pathlib import Path

import torch

from cpsft.config import TrainConfig
from cpsft.families import load_family
from cpsft.launch import launch, on_sigterm
from cpsft.loop import StageRun
from cpsft.measure import Ruler
from cpsft.planning import Plan, StagePlan, make_plan
from cpsft.records import Checkpoints, Record, Summary, finished
from cpsft.world import World, is_launched, joined_world
from runkit import Run, Unfinished, UserError, note


def train(config: TrainConfig, *, last_stage: int | None = None) -> Summary:
    """Train, or go on from where the same config stopped. The model appears in `config.out / "model"`.

    `last_stage` ends early, so that the next stage can run on another number of ranks.
    """
    if not is_launched() and (config.train.ranks > 1 or _needs_process_group(config)):
        return launch(config, last_stage)
    ruler = Ruler(load_family(config.model), config.train)
    with joined_world() as world, ExitStack() as held:

        def prepare() -> Plan:
            if ruler.family.folder.resolve().is_relative_to((config.out / "model").resolve()):
                raise UserError(f"training would replace its own base model {config.model}; change 'out'")
            plan = make_plan(config, ruler)
            plan.check_drops(config.train.max_drop_share)
            for reason, ids in plan.dropped.items():
                note(f"Dropped {len(ids)} examples ({reason}), such as '{ids[0]}'; `cpsft plan` lists them.")
            held.enter_context(Run(config.out / "checkpoints"))
            finished(config.out / "model", "")
            return plan

        plan = world.on_first(prepare)
        base, records = ruler.family.folder, []
        for stage in plan.stages:
            if stage.number > (last_stage or stage.number):
                break
            model = config.out / ("model" if stage is plan.stages[-1] else f"stage-{stage.number}")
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


def _run_stage(stage: StagePlan, plan: Plan, ruler: Ruler, base: Path, model: Path, world: World) -> Record:
    out, zero, shards = model.parent, stage.training.zero, stage.training.shard_ranks or world.size
    sharding = f"zero = {zero} over {shards} ranks" if zero else "zero = 0"
    checkpoints = Checkpoints(out / "checkpoints", stage.number, stage.fingerprint, world)

    def held_out_loss(weights: Path) -> float:
        _free_memory()
        run = StageRun(stage, ruler, plan.costs, weights, world)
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

    fresh = Record(stage.fingerprint, sharding, held_out_fingerprint=stage.held_out_fingerprint)
    folder, record = checkpoints.latest(sharding) or (None, fresh)
    if record.held_out_fingerprint != stage.held_out_fingerprint:
        renew_held_out(record, {0: base})
    run, terminated = StageRun(stage, ruler, plan.costs, base, world), threading.Event()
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
