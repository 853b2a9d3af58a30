"""The arithmetic on one block: sum in fp32, round once, and measure what the rounding did, in one pass."""

import math
import threading
from dataclasses import dataclass
from functools import cache

import numpy as np

from taskmerge.simd import LANES, Lanes, Loop, Step
from taskmerge.tensors import STORAGE, Array

_PARAMETERS, _OUT, _FIRST_SOURCE = range(3)  # the loop's arrays
_COUNTER, _KEY, _FIRST_WEIGHT = range(3)  # the rows of parameters
_compiling = threading.Lock()  # or every thread would compile the same loop


@dataclass(frozen=True)
class Formula:
    """`sources[0] + sum(weight * (tuned - origin))`, with each term's two sources given by their index."""

    sources: tuple[str, ...]
    terms: tuple[tuple[int, int], ...]
    weights: tuple[float, ...]
    dtype: str
    noise_key: int | None = None  # 64 bits, for stochastic rounding


class Kernel:
    """Blends blocks for one thread. The array that it returns is reused."""

    def __init__(self, formula: Formula, capacity: int) -> None:
        self._noise_key = formula.noise_key
        self._storage = [STORAGE[dtype] for dtype in (formula.dtype, *formula.sources)]
        active = tuple(index for index, weight in enumerate(formula.weights) if weight)
        start = 0
        if len(active) == 1 and formula.weights[active[0]] == 1 and formula.terms[active[0]][1] == 0:
            # base + (tuned - base) is not always tuned in floating point.
            start, active = formula.terms[active[0]][0], ()
        is_stochastic = formula.noise_key is not None
        with _compiling:
            self._loop = _loop(formula.sources, formula.terms, start, active, formula.dtype, is_stochastic)
        self._out = np.empty(capacity + LANES, STORAGE[formula.dtype])
        self._parameters = np.zeros((_FIRST_WEIGHT + len(formula.weights), LANES), np.uint32)
        self._parameters[_FIRST_WEIGHT:].view(np.float32).T[:] = formula.weights

    def blend(self, blocks: tuple[Array, ...], first: int) -> tuple[Array, bool, list[float]]:
        """The rounded block that starts at index `first`, whether it is finite, and two sums for each term.

        They are the dot products of `tuned - origin` with the rounding error and with itself.
        """
        length = len(blocks[0])
        # The loop trusts its addresses, so each array is first proved contiguous and long enough.
        out, *arrays = (
            np.frombuffer(array, stored, length)
            for array, stored in zip((self._out[:-LANES], *blocks), self._storage, strict=True)
        )
        if padding := -length % LANES:
            arrays = [np.pad(array, (0, padding)) for array in arrays]
        if self._noise_key is not None:
            self._parameters[_COUNTER] = (np.arange(LANES) + first + self._noise_key % 2**32) % 2**32
            self._parameters[_KEY] = ((self._noise_key >> 32) + (first >> 32)) % 2**32
        check, *sums = self._loop(length + padding, [self._parameters, self._out, *arrays])
        return out, math.isfinite(check), sums


@cache
def _loop(
    sources: tuple[str, ...],
    terms: tuple[tuple[int, int], ...],
    start: int,
    active: tuple[int, ...],
    dtype: str,
    is_stochastic: bool,
) -> Loop:
    def body(step: Step) -> list[Lanes]:
        values = [
            _widen(step.load(_FIRST_SOURCE + index, STORAGE[source].itemsize), source)
            for index, source in enumerate(sources)
        ]
        deltas = [values[tuned] - values[origin] for tuned, origin in terms]
        exact = values[start]
        for index in active:
            exact = exact + step.parameter(_PARAMETERS, _FIRST_WEIGHT + index).floats() * deltas[index]
        rounded = _narrow(exact, dtype)
        if is_stochastic:
            rounded = _dither(rounded, exact, dtype, _uniform(step))
        step.store(_OUT, STORAGE[dtype].itemsize, rounded)
        error = _widen(rounded, dtype) - exact
        # Times zero, a finite error vanishes and any other is NaN.
        return [error * 0, *(product for delta in deltas for product in (error * delta, delta * delta))]

    return Loop(body, array_count=_FIRST_SOURCE + len(sources), sum_count=1 + 2 * len(terms))


def _widen(bits: Lanes, dtype: str) -> Lanes:
    if dtype != "F16":
        return (bits << 16 if dtype == "BF16" else bits).floats()
    shifted = (bits & 0x7FFF) << 13
    # The product maps fp16's largest exponent to fp32's; the difference normalises a subnormal.
    normal = (shifted + (224 << 23)).floats() * 2.0**-112
    subnormal = (shifted + (113 << 23)).floats() - 2.0**-14
    return (shifted.if_below(1 << 23, subnormal, normal).bits() | (bits & 0x8000) << 16).floats()


def _narrow(value: Lanes, dtype: str) -> Lanes:
    """The bits of the nearest value, ties to even."""
    bits, magnitude = value.bits(), abs(value).bits()
    if dtype != "F16":
        return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 if dtype == "BF16" else bits
    normal = (magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13
    # Next to 0.5, fp32's own step is fp16's smallest, so this sum does the rounding.
    subnormal = (abs(value) + 0.5).bits() - (126 << 23)
    infinity = 0x7C00
    rounded = magnitude.if_below(113 << 23, subnormal, normal.if_below(infinity, normal, infinity))
    return rounded | bits >> 16 & 0x8000


def _dither(nearest: Lanes, exact: Lanes, dtype: str, draw: Lanes) -> Lanes:
    """Take the other neighbour of `exact` as often as makes the mean exact."""
    wanted, reached = abs(exact), abs(_widen(nearest, dtype))
    other = wanted.if_below(reached, nearest - 1, nearest + 1)
    gap = abs(abs(_widen(other, dtype)) - reached)
    return (draw * gap).if_below(abs(wanted - reached), other, nearest)


def _uniform(step: Step) -> Lanes:
    """A draw from [0, 1) that hashes the value's index, so blocks and threads do not change it."""
    counter = step.parameter(_PARAMETERS, _COUNTER) + step.offset()
    state = _scramble(_scramble(counter) ^ step.parameter(_PARAMETERS, _KEY))
    return (state >> 9 | 127 << 23).floats() - 1


def _scramble(state: Lanes) -> Lanes:
    """MurmurHash3's finaliser."""
    state = (state ^ state >> 16) * 0x85EBCA6B
    state = (state ^ state >> 13) * 0xC2B2AE35
    return state ^ state >> 16
