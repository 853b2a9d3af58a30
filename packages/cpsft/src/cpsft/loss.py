"""Cross-entropy for supervised tokens only, a chunk of logits at a time."""

from typing import Any

import torch
from torch import Tensor

from cpsft.linear import product, weight_gradient

LOGITS_AT_ONCE = 2**27


class LossHead(torch.nn.Module):
    """The output layer and the loss as one module, so that ZeRO-3 gathers the weight around both."""

    def __init__(self, weight: torch.nn.Parameter) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, hidden: Tensor, labels: Tensor) -> Tensor:
        """The sum of the tokens' losses; zero, and still differentiable, without any."""
        loss: Tensor = _SummedLoss.apply(hidden, self.weight, labels, torch.is_grad_enabled())
        return loss


class _SummedLoss(torch.autograd.Function):
    """Takes each chunk's gradients while its logits exist, so they are neither kept nor computed twice."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, labels: Tensor, training: bool) -> Tensor:
        total = hidden.new_zeros((), dtype=torch.float32)
        hidden_grad = torch.empty_like(hidden)
        trains_weight = training and ctx.needs_input_grad[1]
        weight_grad = torch.zeros_like(weight, dtype=torch.float32) if trains_weight else None
        rows = max(1, LOGITS_AT_ONCE // len(weight))
        for start in range(0, len(hidden), rows):
            chunk, targets = hidden[start : start + rows], labels[start : start + rows, None]
            scores = product(chunk, weight.T).float()
            picked = torch.log_softmax(scores, dim=1, out=scores).gather(1, targets)
            total -= picked.sum()
            if training:
                scores = scores.exp_().scatter_(1, targets, picked.expm1()).to(weight.dtype)
                hidden_grad[start : start + rows] = product(scores, weight)
            if weight_grad is not None:
                weight_grad += weight_gradient(scores, chunk)
            del scores  # before the next chunk's exist
        ctx.gradients = hidden_grad, weight_grad
        return total

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        hidden_grad, weight_grad = ctx.gradients
        del ctx.gradients
        if weight_grad is not None:
            weight_grad = weight_grad.mul_(scale).to(hidden_grad.dtype)
        return hidden_grad * scale, weight_grad, None, None
