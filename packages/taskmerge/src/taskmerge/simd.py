"""A loop over arrays, written with Python's operators and compiled by LLVM for this CPU.

numba would do the same, but starting it takes half as long as merging a billion parameters.
"""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from llvmlite import binding, ir

from taskmerge.tensors import Array

LANES = 16
_FLOATS, _WORDS, _HALVES = (ir.VectorType(t, LANES) for t in (ir.FloatType(), ir.IntType(32), ir.IntType(16)))
_ADDRESS = ir.IntType(64)

Operand: TypeAlias = "Lanes | float"


def _operator(on_words: str, on_floats: str = "") -> Callable[["Lanes", Operand], "Lanes"]:
    def apply(self: "Lanes", other: Operand) -> "Lanes":
        emit = getattr(self.builder, on_floats if self.value.type == _FLOATS else on_words)
        return Lanes(self.builder, emit(self.value, self._like(other)))

    return apply


@dataclass(frozen=True)
class Lanes:
    """`LANES` fp32 values or unsigned 32-bit words. No operations are fused or reordered."""

    builder: Any
    value: Any

    __add__ = _operator("add", "fadd")
    __sub__ = _operator("sub", "fsub")
    __mul__ = _operator("mul", "fmul")
    __and__ = _operator("and_")
    __or__ = _operator("or_")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("lshr")

    def __abs__(self) -> "Lanes":
        return (self.bits() & 0x7FFF_FFFF).floats()

    def bits(self) -> "Lanes":
        return Lanes(self.builder, self.builder.bitcast(self.value, _WORDS))

    def floats(self) -> "Lanes":
        return Lanes(self.builder, self.builder.bitcast(self.value, _FLOATS))

    def if_below(self, limit: Operand, then: "Lanes", otherwise: Operand) -> "Lanes":
        compare = self.builder.fcmp_ordered if self.value.type == _FLOATS else self.builder.icmp_unsigned
        is_below = compare("<", self.value, self._like(limit))
        return Lanes(self.builder, self.builder.select(is_below, then.value, then._like(otherwise)))

    def _like(self, other: Operand) -> Any:
        return other.value if isinstance(other, Lanes) else ir.Constant(self.value.type, [other] * LANES)


class Step:
    """One turn of the loop. Arrays are numbered as they will be passed; values move as their bits."""

    def __init__(self, builder: Any, addresses: list[Any], index: Any) -> None:
        self._builder, self._addresses, self._index = builder, addresses, index

    def load(self, array: int, itemsize: int) -> Lanes:
        value = self._builder.load(self._pointer(array, itemsize, self._index), align=1)
        return Lanes(self._builder, self._builder.zext(value, _WORDS))

    def store(self, array: int, itemsize: int, bits: Lanes) -> None:
        value = self._builder.trunc(bits.value, _HALVES if itemsize == 2 else _WORDS)
        self._builder.store(value, self._pointer(array, itemsize, self._index), align=1)

    def parameter(self, array: int, row: int) -> Lanes:
        """A row of `LANES` words that is the same on every turn."""
        return Lanes(
            self._builder, self._builder.load(self._pointer(array, 4, _ADDRESS(row * LANES)), align=1)
        )

    def offset(self) -> Lanes:
        """The index of the turn's first value, in every lane."""
        word = ir.IntType(32)
        first = self._builder.insert_element(_WORDS(None), self._builder.trunc(self._index, word), word(0))
        return Lanes(self._builder, self._builder.shuffle_vector(first, first, _WORDS([0] * LANES)))

    def _pointer(self, array: int, itemsize: int, index: Any) -> Any:
        address = self._builder.add(self._addresses[array], self._builder.mul(index, _ADDRESS(itemsize)))
        return self._builder.inttoptr(address, (_HALVES if itemsize == 2 else _WORDS).as_pointer())


class Loop:
    """Runs `body` along `array_count` arrays, without the GIL, and sums the `sum_count` values it returns."""

    def __init__(self, body: Callable[[Step], list[Lanes]], array_count: int, sum_count: int) -> None:
        self._sum_count = sum_count
        module = ir.Module()
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [_ADDRESS] * (array_count + 2)), "loop")
        length, sums_address, *addresses = function.args
        entry, turn, end = (function.append_basic_block() for _ in range(3))
        ir.IRBuilder(entry).branch(turn)

        builder = ir.IRBuilder(turn)
        carried = [builder.phi(kind) for kind in (_ADDRESS, *[_FLOATS] * sum_count)]
        index, *sums = carried
        terms = body(Step(builder, addresses, index))
        following = [builder.add(index, _ADDRESS(LANES))]
        following += [builder.fadd(total, term.value) for total, term in zip(sums, terms, strict=True)]
        for variable, value in zip(carried, following, strict=True):
            variable.add_incoming(variable.type(None), entry)
            variable.add_incoming(value, turn)
        builder.cbranch(builder.icmp_unsigned("<", following[0], length), turn, end)

        builder.position_at_end(end)
        for row, total in enumerate(following[1:]):
            Step(builder, [sums_address], _ADDRESS(row * LANES)).store(0, 4, Lanes(builder, total).bits())
        builder.ret_void()

        self._engine = _compile(module)  # it owns the machine code
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_uint64] * (array_count + 2))
        self._function = signature(self._engine.get_function_address("loop"))

    def __call__(self, length: int, arrays: list[Array]) -> list[float]:
        """The arrays must be contiguous and hold `length` values, a positive multiple of `LANES`."""
        sums = np.empty((self._sum_count, LANES), np.float32)
        self._function(length, *(array.ctypes.data for array in (sums, *arrays)))
        return [sum(row) for row in sums.tolist()]


def _compile(module: Any) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        cpu=binding.get_host_cpu_name(), features=binding.get_host_cpu_features().flatten(), jit=True
    )
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
    engine.finalize_object()
    return engine
