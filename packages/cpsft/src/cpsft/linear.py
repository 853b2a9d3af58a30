"""Matrix products, and the linear layers built on them.

On AMD's processors torch's own fp32 products (MKL's) leave AVX-512 unused, and oneDNN's are twice as fast.
"""

import sys
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

SMALLEST = 2**22
"""Multiplications below which oneDNN takes longer to compile a shape than it saves."""


@cache
def _amd_avx512() -> bool:
    wide = sys.platform == "linux" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return wide and torch.backends.mkldnn.is_available() and "AMD" in Path("/proc/cpuinfo").read_text()


def suits_onednn(values: Tensor, multiplications: int) -> bool:
    return values.is_cpu and values.dtype == torch.float32 and multiplications >= SMALLEST and _amd_avx512()


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, outside autograd."""
    if not suits_onednn(left, left.numel() * right.shape[1]):
        return left @ right
    # Any layout but these two would get oneDNN's slow reference kernel.
    weight = right.T if right.T.is_contiguous() else right.contiguous().T
    result: Tensor = torch.ops.mkldnn._linear_pointwise.default(left, weight, None, "none", [], "")
    return result


def replace_linears(model: torch.nn.Module) -> None:
    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            layer.forward = partial(_forward, layer)  # type: ignore[method-assign]


def _forward(layer: torch.nn.Linear, inputs: Tensor) -> Tensor:
    ours = suits_onednn(inputs, inputs.numel() * layer.out_features)
    result: Tensor = (_Linear.apply if ours else torch.nn.functional.linear)(inputs, layer.weight, layer.bias)
    return result


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        # The parameter itself and no view of it, so that ZeRO-3 can release it until the backward pass.
        ctx.save_for_backward(inputs if ctx.needs_input_grad[1] else None, weight)
        result = product(inputs, weight.T)
        return result if bias is None else result.add_(bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = ctx.saved_tensors
        rows, needed = grad.reshape(-1, len(weight)), ctx.needs_input_grad
        return (
            product(grad, weight) if needed[0] else None,
            weight_gradient(rows, inputs.reshape(-1, weight.shape[1])).contiguous() if needed[1] else None,
            rows.sum(0) if needed[2] else None,
        )


def weight_gradient(grad: Tensor, inputs: Tensor) -> Tensor:
    # oneDNN copies a transposed left factor, so the narrower one goes there.
    if suits_onednn(grad, grad.numel() * inputs.shape[1]) and inputs.shape[1] < grad.shape[1]:
        return product(inputs.T, grad).T
    return product(grad.T, inputs)
