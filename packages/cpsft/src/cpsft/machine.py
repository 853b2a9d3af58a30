"""The ranks that will train, and the memory that each can count on."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import psutil
import torch.distributed as dist

import runkit
from cpsft.config import Training
from cpsft.world import is_launched
from runkit import GpuInUse, UserError

CONTEXT_BYTES = 2e9
"""Of each GPU, for CUDA contexts, NCCL and the libraries' workspaces."""
ALLOCATOR_SHARE = 0.05
"""Of each GPU, for the gaps between tensors."""
HOST_SHARE = 0.8
"""Of the host's memory, for all its ranks together."""
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Machine:
    """Sizes are in bytes, for one rank."""

    ranks: int = 1
    gpu: float | None = None
    """The smallest GPU's memory. None on a CPU."""
    free: float = float("inf")
    """What other processes have left of the fullest GPU."""
    host: float = float("inf")
    obstacle: str | None = None
    """Why these settings cannot train here, whatever the memory."""

    @property
    def budget(self) -> float:
        """What a rank's tensors may take. Idle GPUs of one kind always give the same."""
        if self.gpu is None:
            return float("inf")
        return min(self.free, self.gpu - CONTEXT_BYTES) - ALLOCATOR_SHARE * self.gpu

    def when_free(self) -> Self:
        return replace(self, free=float("inf"))

    def for_stage(self, training: Training) -> Self:
        """With no fewer ranks than the settings need, as they may be meant for torchrun on many machines."""
        return replace(self, ranks=max(self.ranks, training.context_parallel or 1, training.shard_ranks or 1))

    def check(self) -> None:
        if self.obstacle:
            raise UserError(self.obstacle)

    def in_use(self) -> GpuInUse:
        assert self.gpu is not None
        return GpuInUse(
            f"only {self.free / 1e9:.1f} GB of a GPU's {self.gpu / 1e9:.0f} GB is free, too little to train; "
            "stop what holds it, such as a model server (nvidia-smi names it), or leave that GPU out of "
            "CUDA_VISIBLE_DEVICES"
        )

    def __str__(self) -> str:
        if self.gpu is None:
            return "the CPU" if self.ranks == 1 else f"{self.ranks} ranks on the CPU"
        return f"{self.ranks} GPU{'s' * (self.ranks > 1)} of {self.gpu / 1e9:.0f} GB"


def find_machine(training: Training, *, gpu_memory: float | None = None, ranks: int | None = None) -> Machine:
    """This machine, or one with GPUs of `gpu_memory` GB and host memory to spare.

    `ranks` replaces the number of ranks, and may be more than this machine has GPUs.
    """
    if gpu_memory is not None:
        return Machine(ranks or training.ranks or 1, gpu_memory * 1e9, obstacle=_obstacle(training, [], 0))
    gpus = runkit.find_gpus()
    if is_launched():
        count = dist.get_world_size() if dist.is_initialized() else int(os.environ["WORLD_SIZE"])
        local = int(os.environ.get("LOCAL_WORLD_SIZE", min(count, len(gpus) or 1)))
    else:
        count = ranks or training.ranks or len(gpus) or 1
        local = min(count, len(gpus)) or 1 if ranks else count
    if not gpus:
        return Machine(count)
    used = gpus[:local]
    return Machine(
        count,
        gpu=min(gpu.total for gpu in used),
        free=min(gpu.free for gpu in used),
        host=HOST_SHARE * host_memory() / local,
        obstacle=_obstacle(training, used, local),
    )


def _obstacle(training: Training, gpus: list[runkit.Gpu], local_ranks: int) -> str | None:
    for gpu in gpus:
        if gpu.capability < (8, 0):
            return (
                f"the GPU attention kernel needs Ampere or later, which a {gpu.name} is not; "
                "leave it out of CUDA_VISIBLE_DEVICES, which trains on the CPU if it is empty"
            )
    if local_ranks > len(gpus):
        return f"ranks is {local_ranks}, but this machine has {len(gpus)} GPUs; lower it, or use torchrun"
    if training.precision == "fp32":
        return 'the GPU attention kernel has no fp32; set precision = "bf16", or hide the GPU'
    return None


def host_memory() -> int:
    """The host's, or the container's if that is less."""
    limits = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])
