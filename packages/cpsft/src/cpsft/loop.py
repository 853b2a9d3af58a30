"""One stage on one rank: load, resume, step, and write the model."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import torch

from cpsft.attention.ring_flash import load_kernel
from cpsft.config import Training
from cpsft.costs import peak_tflops
from cpsft.engine import Engine, Replicated
from cpsft.export import check_names, export, weight_files
from cpsft.measure import Ruler
from cpsft.model import PackedModel, load_weights
from cpsft.monitor import Monitor
from cpsft.packing import Pack, Step, items_of, pack_length
from cpsft.planning import Plan, StagePlan
from cpsft.preprocessing import save_preprocessing
from cpsft.records import Checkpoints, Record
from cpsft.schedule import learning_rates
from cpsft.shards import Loader, Shard
from cpsft.world import World
from runkit import Unfinished, UserError, atomic_path, note, remove_partials

_CHECKPOINT_BYTES = 16
"""At most, for a trained parameter: its master, Adam's two moments and DeepSpeed's working copy."""


class StageRun:
    def __init__(self, stage: StagePlan, ruler: Ruler, plan: Plan, base: Path, world: World) -> None:
        self._stage, self._plan, self._base, self._world = stage, plan, base, world
        self._training = training = stage.training
        self.placement = placement = stage.place(plan.costs, plan.machine)
        self._ring = ring = world.ring(placement.ring)
        family, dtype = ruler.family, _dtype(training, world.device)
        self._family = family
        gpu = world.device.type == "cuda"
        recompute = placement.memory.recomputes(stage.longest_pack, ring.size, gpu=gpu)
        if training.attention == "ring-flash-attn":
            load_kernel()

        def build(dtype: torch.dtype | str) -> PackedModel:
            return PackedModel(family, load_weights(family, base, dtype), training, ring, recompute=recompute)

        self.engine: Engine
        if training.zero:
            from cpsft.zero import Sharded

            self.engine = sharded = Sharded(build, training, world, dtype)
            self.model = sharded.model
        else:
            self.model = build(dtype)
            self.engine = Replicated(self.model, training, world)
        check_names(self.model.stored, base)
        self.loader = Loader(ruler, training, ring, world.device, self.model.tower.cache)

    def own_packs(self, step: Step) -> list[Pack]:
        """This rank's ring's part of a step. Every ring gets equally many packs, some perhaps empty."""
        replicas = self._world.size // self._ring.size
        return self.placement.packs(step)[self._world.rank // self._ring.size :: replicas]

    def accumulate(self, step: Step, shards: Iterator[Shard]) -> tuple[float, float]:
        """Run a step's packs forward and backward. Returns this rank's part of its loss and of its FLOPs."""
        self.model.train()
        labels = sum(item.labels for item in items_of(step))
        total, flops = torch.zeros((), device=self._world.device), -self.model.tower.flops
        for pack in self.own_packs(step):
            shard = next(shards)
            total += self.backward(pack, shard, labels)
            sizes = pack_length(pack), shard.pairs, sum(item.labels for item in items_of([pack]))
            flops += self._plan.costs.flops(*sizes, lora=bool(self._training.lora)) / self._ring.size
        return float(total), flops + self.model.tower.flops

    def backward(self, pack: Pack, shard: Shard, labels: int) -> torch.Tensor:
        """Add one pack's gradient to a step of so many `labels`. Returns this rank's part of the loss."""
        self.model.offloaded_layers = self.placement.offloaded_layers(pack_length(pack))
        loss = self.engine.loss(shard) / labels
        self.engine.backward(loss)
        return loss.detach()

    @torch.no_grad()
    def held_out_loss(self) -> float:
        self.model.eval()
        packs = self._stage.held_out
        total = sum(float(self.engine.loss(shard)) for shard in self.loader.stream(self.own_packs(packs)))
        return self._world.sum([total])[0] / sum(item.labels for item in items_of(packs))

    def train(
        self, record: Record, checkpoints: Checkpoints, logs: Path, terminated: threading.Event
    ) -> None:
        """Take the steps that `record` does not hold yet, and add them to it."""
        training, steps, world, done = self._training, self._stage.steps, self._world, len(record.losses)
        rates = learning_rates([len(items_of(step)) for step in steps], training)
        packs = (pack for step in steps[done:] for pack in self.own_packs(step))
        with ExitStack() as stack:
            shards = stack.enter_context(closing(self.loader.stream(packs)))
            monitor = None if world.rank else stack.enter_context(Monitor(logs, "Training", done, len(steps)))
            self._measure_held_out(record, monitor)
            saved_at = time.monotonic()
            for number in range(done + 1, len(steps) + 1):
                figures = self.step(number, rates[number - 1], shards)
                record.losses.append(figures["loss"])
                record.gradient_norms.append(figures["gradient_norm"])
                if monitor:
                    monitor.step(number, figures)

                # Clocks and signals differ between ranks, so they vote.
                overdue = time.monotonic() - saved_at > 60 * training.checkpoint_minutes
                stop, due = world.sum([terminated.is_set(), overdue])
                wanted = due or _every(training.checkpoint_steps, number)
                if stop or (wanted if number < len(steps) else self._last_checkpoint_fits(checkpoints)):
                    checkpoints.save(self.engine, record)
                    saved_at = time.monotonic()
                if stop:
                    raise Unfinished(f"stopped by SIGTERM after step {number}; the same command resumes")
                self._measure_held_out(record, monitor)

    def _last_checkpoint_fits(self, checkpoints: Checkpoints) -> bool:
        """It guards against a kill while the model is written, so it must not take the model's room."""
        trained = sum(getattr(p, "ds_numel", p.numel()) for p in self.model.parameters() if p.requires_grad)
        model = sum((self._base / file).stat().st_size for file in weight_files(self._base))
        fits = checkpoints.free_bytes() >= _CHECKPOINT_BYTES * trained + model
        if not fits and self._world.rank == 0:
            note("The disk has no room for a last checkpoint beside the model, so only the model is written.")
        return fits

    def step(self, number: int, rate: float, shards: Iterator[Shard]) -> dict[str, float]:
        """Take the step of this number, counted from 1, and return its figures."""
        step, world, started = self._stage.steps[number - 1], self._world, time.perf_counter()
        # A tower's dropout then draws the same after a resume.
        torch.manual_seed(hash((self._training.seed, number, world.rank)))
        loss, flops = world.sum(self.accumulate(step, shards))
        norm = self.engine.step(rate) if math.isfinite(loss) else math.nan
        if not math.isfinite(norm):
            raise UserError(
                f"the loss or gradient of step {number} is not finite, so nothing more was saved; lower the "
                f"learning rate, or look at its examples, such as {items_of(step)[0].line}"
            )
        seconds = time.perf_counter() - started
        figures = {
            "loss": loss,
            "gradient_norm": norm,
            "learning_rate": rate,
            "tflops": flops / seconds / 1e12,
        }
        if peak := self._training.peak_tflops or peak_tflops(world.device):
            figures["mfu"] = figures["tflops"] / (peak * world.size)
        return figures | {"tokens_per_second": sum(item.tokens for item in items_of(step)) / seconds}

    def _measure_held_out(self, record: Record, monitor: Monitor | None) -> None:
        done = len(record.losses)
        wanted = done in (0, len(self._stage.steps)) or _every(self._training.held_out_steps, done)
        if wanted and self._stage.held_out and str(done) not in record.held_out_losses:
            record.held_out_losses[str(done)] = loss = self.held_out_loss()
            if monitor:
                monitor.held_out(done, loss)

    def write_model(self, folder: Path, record: Record) -> None:
        with ExitStack() as stack:
            partial = None
            if self._world.rank == 0:
                remove_partials(folder)
                partial = stack.enter_context(atomic_path(folder))
            export(self.model.stored, self.model.decoder, self._base, partial, self.engine.master)
            if partial:
                stages = (stage for stage in self._plan.stages if stage.number <= self._stage.number)
                longest = max(
                    item.tokens for stage in stages for step in stage.steps for item in items_of(step)
                )
                save_preprocessing(self._family, partial, self._training, self._plan.image_sizes, longest)
                record.write(partial)
        self._world.sum([0])  # the next stage reads it


def _every(interval: int | None, number: int) -> bool:
    return interval is not None and number % interval == 0


def _dtype(training: Training, device: torch.device) -> torch.dtype:
    if device.type == "cuda" or training.precision == "bf16":
        return torch.bfloat16
    if training.attention == "ring-flash-attn":
        raise UserError('ring-flash-attn gives wrong gradients in fp32; set precision = "bf16"')
    return torch.float32
