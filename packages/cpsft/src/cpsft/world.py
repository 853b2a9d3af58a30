"""The ranks of a run, and how they divide into rings and replicas."""

import datetime
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from runkit import UserError

Result = TypeVar("Result")

# The others wait this long while the first rank plans or writes a model.
_TIMEOUT = datetime.timedelta(hours=1)


@dataclass(frozen=True)
class Ring:
    """The ranks that split one pack between them."""

    rank: int = 0
    size: int = 1
    group: Any = None

    def neighbour(self, distance: int) -> int:
        return dist.get_global_rank(self.group, (self.rank + distance) % self.size)


@dataclass(frozen=True)
class World:
    rank: int
    size: int
    device: torch.device

    def split(self, size: int, setting: str, *, across: bool = False) -> Any:
        """This rank's group of `size` neighbours or, `across` those groups, of the ranks in its position."""
        if self.size % size:
            raise UserError(f"{setting} is {size}, which does not divide the {self.size} ranks of this run")
        if not dist.is_initialized():
            return None
        table = torch.arange(self.size).view(-1, size)
        return dist.new_subgroups_by_enumeration((table.T if across else table).tolist(), _TIMEOUT)[0]

    def ring(self, size: int) -> Ring:
        return Ring(self.rank % size, size, self.split(size, "context_parallel"))

    def sum(self, values: Sequence[float]) -> list[float]:
        total = torch.tensor(values, dtype=torch.float64, device=self.device)
        if self.size > 1:
            dist.all_reduce(total)
        return total.tolist()

    def on_first(self, work: Callable[[], Result]) -> Result:
        """Do `work` on the first rank alone. Every rank waits, and gets its result or its `UserError`."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.rank == 0:
            try:
                outcome = [work()]
            except UserError as error:
                outcome = [error]
        dist.broadcast_object_list(outcome, src=0)
        if isinstance(outcome[0], UserError):
            raise outcome[0]
        result: Result = outcome[0]
        return result


def is_launched() -> bool:
    return dist.is_initialized() or {"RANK", "WORLD_SIZE"} <= os.environ.keys()


@contextmanager
def joined_world() -> Iterator[World]:
    """The ranks that torchrun's variables describe, or this process alone."""
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
        if not {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"} & os.environ.keys():
            # Packs differ in length, so fixed segments would leave gaps of gigabytes between tensors.
            torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
    joins = is_launched() and not dist.is_initialized()
    if joins:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_TIMEOUT)
    yield World(dist.get_rank(), dist.get_world_size(), device) if is_launched() else World(0, 1, device)
    # Not after an error: a rank that waits for this one in a collective would block the shutdown.
    if joins:
        dist.destroy_process_group()


def exchange(rows: Tensor, sent: list[int], received: list[int], ring: Ring) -> Tensor:
    """Send `sent[r]` rows to each rank r and receive `received[r]`. Gradients go back the same way."""
    return rows if ring.size == 1 else _Exchange.apply(rows, sent, received, ring.group)


class _Exchange(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, sent: list[int], received: list[int], group: Any) -> Tensor:
        ctx.way_back = received, sent, group
        result = rows.new_empty(sum(received), *rows.shape[1:])
        dist.all_to_all_single(result, rows.contiguous(), received, sent, group=group)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _Exchange.apply(grad, *ctx.way_back), None, None, None
