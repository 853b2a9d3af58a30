"""Attention on torch's fused kernels, which hold no scores and alone return the log-sum-exp.

With it, attention over two runs of keys merges into attention over both. So no keys are joined or repeated,
and no mask is as long as a document. States are (rows, heads, tokens, head size).
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor

aten = torch.ops.aten

# The memory-efficient kernel wants each row of a bias to start at a multiple of this.
BIAS_ALIGNMENT = 16


class Attended(NamedTuple):
    out: Tensor
    lse: Tensor
    """(rows, heads, tokens), in fp32."""


def attend(query: Tensor, keys: Tensor, values: Tensor, scale: float, bias: Tensor | None = None) -> Attended:
    """Each query sees all keys of its row. `bias` is (rows, 1, 1, keys), and -inf where a key is padding."""
    # Heads that share keys become more queries of one head, so each key is read once, by any kernel.
    folded = query.reshape(len(query), keys.shape[1], -1, query.shape[-1])
    out, lse = _fused(folded, keys, values, scale, bias, causal=False)
    return Attended(out.reshape(query.shape), lse.reshape(query.shape[:-1]))


def attend_causally(query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Attended:
    """For as many keys as queries: kernels disagree on where the diagonal of any other shape lies."""
    group = query.shape[1] // keys.shape[1]
    keys, values = (states.repeat_interleave(group, dim=1) for states in (keys, values))
    return _fused(query, keys, values, scale, None, causal=True)


def merged(first: Attended, second: Attended) -> Attended:
    """The same queries' attention over the keys of both."""
    weight = torch.sigmoid(second.lse - first.lse)[..., None]
    out = torch.lerp(first.out.float(), second.out.float(), weight)
    return Attended(out.to(first.out.dtype), torch.logaddexp(first.lse, second.lse))


def _fused(
    query: Tensor, keys: Tensor, values: Tensor, scale: float, bias: Tensor | None, causal: bool
) -> Attended:
    kernel = _kernel_for(query, keys, values, bias)
    if kernel == "cpu":
        out, lse = aten._scaled_dot_product_flash_attention_for_cpu(
            query, keys, values, 0.0, causal, attn_mask=bias, scale=scale
        )
    elif kernel == "flash":
        out, lse, *_ = aten._scaled_dot_product_flash_attention(query, keys, values, 0.0, causal, scale=scale)
    else:
        whole_bias = None if bias is None else bias.expand(*query.shape[:-1], -1)
        out, lse, *_ = aten._scaled_dot_product_efficient_attention(
            query, keys, values, whole_bias, True, 0.0, causal, scale=scale
        )
    return Attended(out, lse[..., : query.shape[2]])  # the last kernel pads it


def _kernel_for(
    query: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None
) -> Literal["cpu", "flash", "efficient"]:
    if query.device.type == "cpu":
        return "cpu"
    # Flash attention takes no bias, no fp32 and no GPU older than Ampere.
    cuda = torch.backends.cuda
    is_usable = cuda.can_use_flash_attention(cuda.SDPAParams(query, keys, values, bias, 0.0, False, False))
    return "flash" if is_usable else "efficient"


class CudnnAttention:
    """torch's switch for cuDNN attention, which all threads share."""

    _lock: ClassVar = threading.Lock()
    _found: ClassVar[list[bool]] = []

    @classmethod
    @contextlib.contextmanager
    def off(cls) -> Iterator[None]:
        """cuDNN builds a plan for each shape, and every token and page has a new one."""
        with cls._lock:
            cls._found.append(torch.backends.cuda.cudnn_sdp_enabled())
            torch.backends.cuda.enable_cudnn_sdp(False)
        try:
            yield
        finally:
            with cls._lock:  # whichever thread leaves last restores what the first found
                torch.backends.cuda.enable_cudnn_sdp(cls._found.pop())
