"""`train`: plan on the first rank, then run each stage that is not finished."""

import gc
from contextlib import ExitStack
from pathlib import Path

import torch

from cpsft.config import TrainConfig
from cpsft.families import load_family
from cpsft.launch import launch
from cpsft.loop import StageRun
from cpsft.measure import Ruler
from cpsft.planning import Plan, StagePlan, make_plan
from cpsft.records import Checkpoints, Record, Summary, finished
from cpsft.world import World, is_launched, joined_world
from runkit import Run, UserError, note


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
            # Hooks tie a model into cycles, and the next user of the memory may be a server.
            gc.collect()
            torch.cuda.empty_cache()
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


def _run_stage(stage: StagePlan, plan: Plan, ruler: Ruler, base: Path, model: Path, world: World) -> Record:
    if record := world.on_first(lambda: finished(model, stage.fingerprint)):
        return record
    out, zero, shards = model.parent, stage.training.zero, stage.training.shard_ranks or world.size
    sharding = f"zero = {zero} over {shards} ranks" if zero else "zero = 0"
    checkpoints = Checkpoints(out / "checkpoints", stage.number, stage.fingerprint, world)
    folder, record = checkpoints.latest(sharding) or (None, Record(stage.fingerprint, sharding))
    run = StageRun(stage, ruler, plan.costs, base, world)
    if folder:
        run.engine.load(folder)
    run.train(record, checkpoints, out / "tensorboard" / f"stage-{stage.number}")
    run.write_model(model, record)
    checkpoints.discard()
    return record
