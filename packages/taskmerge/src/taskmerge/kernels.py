"""The arithmetic on one block, compiled to SIMD loops that release the GIL.

A uint16 array holds bf16 and an int16 array holds fp16. Sums are plain IEEE fp32, with no fused
multiply-add, so the result is the same on every machine.
"""

from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import overload

from taskmerge.tensors import Array

f32, u32 = np.float32, np.uint32

_SIGN, _MAGNITUDE, _INFINITY = 0x8000_0000, 0x7FFF_FFFF, 0x7F80_0000


def _widen(stored: Any) -> Any:
    """A stored value as fp32."""


def _narrow(value: Any, like: Array) -> Any:
    """The nearest value, ties to even, that `like` can store."""


def _from_bf16(stored: Any) -> Any:
    return u32(u32(stored) << 16).view(f32)


def _from_f16(stored: Any) -> Any:
    bits = u32(stored)
    shifted = u32(u32(bits << 17) >> 4)
    # The product maps fp16's largest exponent to fp32's; the difference normalises a subnormal.
    normal = u32(shifted + (224 << 23)).view(f32) * f32(2.0**-112)
    subnormal = u32(shifted + (113 << 23)).view(f32) - f32(2.0**-14)
    magnitude = subnormal if np.int32(shifted) < np.int32(1 << 23) else normal
    return u32(f32(magnitude).view(u32) | u32(bits & _SIGN)).view(f32)


def _to_bf16(value: Any, like: Any) -> Any:
    bits = f32(value).view(u32)
    return np.uint16(u32(bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)


def _to_f16(value: Any, like: Any) -> Any:
    bits = f32(value).view(u32)
    magnitude = u32(bits & _MAGNITUDE)
    normal = u32(u32(magnitude - ((127 - 15) << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13)
    # Next to 0.5, fp32's own step is fp16's smallest, so this sum does the rounding.
    subnormal = u32(f32(abs(value) + f32(0.5)).view(u32) - (126 << 23))
    rounded = subnormal if magnitude < (113 << 23) else min(normal, u32(0x7C00))
    return np.int16(rounded | ((bits & _SIGN) >> 16))


@overload(_widen, jit_options={"fastmath": False})
def _choose_widen(stored: Any) -> Any:
    return {types.uint16: _from_bf16, types.int16: _from_f16}.get(stored, _from_f32)


@overload(_narrow, jit_options={"fastmath": False})
def _choose_narrow(value: Any, like: Any) -> Any:
    return {types.uint16: _to_bf16, types.int16: _to_f16}.get(like.dtype, _to_f32)


def _from_f32(stored: Any) -> Any:
    return stored


def _to_f32(value: Any, like: Any) -> Any:
    return value


@njit(fastmath=False)
def _difference(minuend: Any, subtrahend: Any) -> Any:
    return _widen(minuend) - _widen(subtrahend)


@njit(nogil=True, cache=True)
def add_vector(total: Array, start: Array, tuned: Array, origin: Array, weight: np.float32) -> None:
    for i in range(len(total)):
        total[i] = _widen(start[i]) + weight * _difference(tuned[i], origin[i])


@njit(nogil=True, cache=True)
def round_nearest(out: Array, exact: Array) -> bool:
    """Fill `out`, and say whether all of it is finite."""
    largest = u32(0)
    for i in range(len(out)):
        value = _widen(exact[i])
        out[i] = _narrow(value, out)
        largest = max(largest, u32(f32(value).view(u32) & _MAGNITUDE))
    return bool(largest < _INFINITY and np.isfinite(_widen(_narrow(u32(largest).view(f32), out))))


@njit
def _scramble(state: Any) -> Any:
    state = u32(u32(state ^ (state >> 16)) * u32(0x85EBCA6B))
    state = u32(u32(state ^ (state >> 13)) * u32(0xC2B2AE35))
    return u32(state ^ (state >> 16))


@njit(nogil=True, cache=True)
def dither(out: Array, exact: Array, key: int, first: int) -> None:
    """Move each rounded value to its other neighbour as often as makes its mean exact.

    The draw is a hash (MurmurHash3's finaliser) of the value's index, so blocks and threads do not change it.
    """
    low, high = u32(key), u32((key >> 32) + (first >> 32))
    for i in range(len(out)):
        state = _scramble(u32(_scramble(u32(u32(first) + u32(i) + low)) ^ high))
        draw = f32(np.int32(state >> 8)) * f32(2.0**-24)
        value, nearest = abs(_widen(exact[i])), abs(_widen(out[i]))
        other = out.dtype.type(out[i] + (1 if value >= nearest else -1))
        step = abs(abs(_widen(other)) - nearest)
        out[i] = other if draw * step < abs(value - nearest) else out[i]


@njit(fastmath={"reassoc"}, nogil=True, cache=True)
def project(out: Array, exact: Array, tuned: Array, origin: Array) -> tuple[float, float]:
    """The dot products of the vector with the rounding error and with itself."""
    along = length = f32(0)
    for i in range(len(out)):
        delta = _difference(tuned[i], origin[i])
        along += _difference(out[i], exact[i]) * delta
        length += delta * delta
    return float(along), float(length)
