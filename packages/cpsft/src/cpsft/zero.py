"""DeepSpeed ZeRO-2 and ZeRO-3, sharded over all ranks or within replica groups."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import Parameter

from cpsft.config import Training
from cpsft.engine import adamw
from cpsft.model import PackedModel
from cpsft.shards import Shard
from cpsft.tower import Tower
from cpsft.world import World
from runkit import UserError

os.environ.setdefault("DS_ACCELERATOR", "cuda" if torch.cuda.is_available() else "cpu")
try:
    import deepspeed
except ModuleNotFoundError as error:
    raise UserError("zero = 2 or 3 needs DeepSpeed; install cpsft's deepspeed extra") from error


class Sharded:
    """DeepSpeed sees one replica group as its whole world. Gradients are summed between groups here."""

    def __init__(
        self, build: Callable[[Any], PackedModel], training: Training, world: World, dtype: torch.dtype
    ) -> None:
        self._shards = training.shard_ranks or world.size
        group = world.split(self._shards, "shard_ranks")
        self._replicas = world.split(self._shards, "shard_ranks", across=True)
        self._replica, self._replicated = world.rank // self._shards, self._shards < world.size
        # Its shared-memory collectives for CPUs would be compiled at the first start; gloo needs no compiler.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        deepspeed.init_distributed(dist.get_backend(), verbose=False)

        config = _config(training, dtype)
        groups = _groups(group, alone=world.split(1, "ranks"))
        if training.zero == 3:
            # In the files' own type the weights stay mapped, not copied, and are sharded one at a time.
            self.model = build("auto")
            for parameter in self.model.parameters():
                # A copy even on a CPU: DeepSpeed writes to it, which would make the mapped pages private.
                parameter.data = parameter.data.to(world.device, dtype, copy=True)
                holder = torch.nn.ParameterList([parameter])
                deepspeed.zero.Init(holder, group, config_dict_or_path=config, mpu=groups)
            deepspeed.utils.set_z3_leaf_modules(self.model, [Tower])
            for module in self.model.modules():
                for name, buffer in module.named_buffers(recurse=False):
                    setattr(module, name, buffer.to(world.device))
        else:
            self.model = build(dtype)
        self._parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self._engine, *_ = deepspeed.initialize(
            model=self.model, optimizer=adamw(self._parameters, training), config=config, mpu=groups
        )

    def loss(self, shard: Shard) -> Tensor:
        loss: Tensor = self._engine(shard)
        return loss

    def backward(self, loss: Tensor) -> None:
        self._engine.backward(loss * self._shards)  # DeepSpeed averages over the ranks

    def step(self, learning_rate: float) -> float:
        for parameter in self._parameters if self._replicated else ():
            gradient = deepspeed.utils.safe_get_local_grad(parameter)
            dist.all_reduce(gradient, group=self._replicas)
            deepspeed.utils.safe_set_local_grad(parameter, gradient)
        for group in self._engine.optimizer.param_groups:
            group["lr"] = learning_rate
        self._engine.step()
        norm = float(self._engine.get_global_grad_norm()) if self._engine.was_step_applied() else math.nan
        return norm if norm >= 0 else math.nan  # DeepSpeed's sign for a norm that is not finite

    def master(self, parameter: Parameter) -> Tensor:
        whole: Tensor = deepspeed.utils.safe_get_full_fp32_param(parameter)
        return whole

    def close(self) -> None:
        self._engine.empty_partition_cache()  # a last held-out pass leaves prefetched weights in flight
        self._engine.destroy()  # a global of DeepSpeed's would keep the model and optimizer alive

    def save(self, folder: Path) -> None:
        # All replicas must join DeepSpeed's barriers; they hold the same state, so only the first one writes.
        if self._replica:
            self._engine.checkpoint_engine.save = lambda *_, **__: None
        self._engine.save_checkpoint(folder, "zero", save_latest=False, exclude_frozen_parameters=True)

    def load(self, folder: Path) -> None:
        loaded, _ = self._engine.load_checkpoint(folder, "zero", load_module_strict=False)
        if loaded is None:
            raise UserError(f"the checkpoint {folder} is incomplete; delete it to start the stage again")


def _config(training: Training, dtype: torch.dtype) -> dict[str, Any]:
    return {
        "train_micro_batch_size_per_gpu": 1,
        "managed_gradient_accumulation": False,  # steps have different numbers of packs
        "gradient_clipping": training.clip_norm,
        "bf16": {"enabled": dtype == torch.bfloat16},
        "data_types": {"grad_accum_dtype": "fp32"},
        "communication_data_type": "fp32",
        "zero_optimization": {"stage": training.zero}
        | (
            {} if torch.cuda.is_available() else {"reduce_bucket_size": 10**7, "allgather_bucket_size": 10**7}
        ),
    }


def _groups(shards: Any, alone: Any) -> SimpleNamespace:
    """The process groups, in the form that DeepSpeed takes from Megatron."""
    return SimpleNamespace(
        get_data_parallel_group=lambda: shards,
        get_data_parallel_rank=shards.rank,
        get_data_parallel_world_size=shards.size,
        get_model_parallel_group=lambda: alone,
        get_model_parallel_rank=alone.rank,
        get_model_parallel_world_size=alone.size,
    )
