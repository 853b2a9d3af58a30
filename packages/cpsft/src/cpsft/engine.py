"""AdamW over a model that every rank holds whole, with fp32 master weights and gradients."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import Parameter

from cpsft.config import Training
from cpsft.model import PackedModel
from cpsft.shards import Shard
from cpsft.world import World


class Engine(Protocol):
    def loss(self, shard: Shard) -> Tensor: ...

    def backward(self, loss: Tensor) -> None:
        """Add to the step's gradient, which is the sum over all calls on all ranks."""

    def step(self, learning_rate: float) -> float:
        """Clip, update and clear. Returns the gradient's norm before clipping."""

    def master(self, parameter: Parameter) -> Tensor:
        """A trained parameter's whole value in fp32. All ranks ask together."""

    def close(self) -> None: ...

    def save(self, folder: Path) -> None: ...

    def load(self, folder: Path) -> None: ...


def adamw(parameters: Sequence[Tensor], training: Training) -> torch.optim.AdamW:
    """Biases and norm scales do not decay."""
    groups: dict[float, list[Tensor]] = {}
    for parameter in parameters:
        is_matrix = len(getattr(parameter, "ds_shape", parameter.shape)) > 1
        groups.setdefault(training.weight_decay * is_matrix, []).append(parameter)
    return torch.optim.AdamW(
        [{"params": group, "weight_decay": decay} for decay, group in groups.items()],
        betas=training.betas,
        eps=training.eps,
        fused=True,
    )


class Replicated:
    def __init__(self, model: PackedModel, training: Training, world: World) -> None:
        self._model, self._world, self._clip_norm = model.to(world.device), world, training.clip_norm
        self._master_of = {each: _master(each) for each in model.parameters() if each.requires_grad}
        self._masters = list(self._master_of.values())
        self._optimizer = adamw(self._masters, training)

    def loss(self, shard: Shard) -> Tensor:
        loss: Tensor = self._model(shard)
        return loss

    def backward(self, loss: Tensor) -> None:
        loss.backward()

    def summed_gradients(self) -> list[tuple[Parameter, Tensor]]:
        """Add up the ranks' gradients, in place. Once a step."""
        pairs = self._master_of.items()
        gradients = [(parameter, master.grad) for parameter, master in pairs if master.grad is not None]
        if self._world.size > 1:
            for reduction in [dist.all_reduce(gradient, async_op=True) for _, gradient in gradients]:
                reduction.wait()
        return gradients

    def step(self, learning_rate: float) -> float:
        self.summed_gradients()
        norm = torch.nn.utils.clip_grad_norm_(self._masters, self._clip_norm)
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate
        self._optimizer.step()
        self._optimizer.zero_grad()
        self._publish()
        return float(norm)

    def master(self, parameter: Parameter) -> Tensor:
        return self._master_of[parameter]

    def close(self) -> None:
        self._optimizer.state.clear()

    def save(self, folder: Path) -> None:
        if self._world.rank == 0:
            torch.save(
                {"masters": self._masters, "adamw": self._optimizer.state_dict()}, folder / "weights.pt"
            )

    @torch.no_grad()
    def load(self, folder: Path) -> None:
        state = torch.load(folder / "weights.pt", map_location="cpu", weights_only=True)
        for master, saved in zip(self._masters, state["masters"], strict=True):
            master.copy_(saved)
        self._optimizer.load_state_dict(state["adamw"])
        self._publish()

    @torch.no_grad()
    def _publish(self) -> None:
        for parameter, master in self._master_of.items():
            if master is not parameter:
                parameter.copy_(master)


def _master(parameter: Parameter) -> Tensor:
    if parameter.dtype == torch.float32:
        return parameter
    master = parameter.detach().float()

    def hand_over(parameter: Tensor) -> None:
        assert parameter.grad is not None
        master.grad = parameter.grad.float() if master.grad is None else master.grad.add_(parameter.grad)
        parameter.grad = None

    parameter.register_post_accumulate_grad_hook(hand_over)
    return master
