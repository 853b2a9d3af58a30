"""Tensors in safetensors files, read and written a block at a time."""

import ctypes
import json
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from runkit import UserError, one_line

Array = NDArray[Any]

# Values in a block: few enough to stay in the CPU's cache from read to write.
BLOCK = 2**18

# numpy has no bf16, so it travels as its bits.
FLOATS: dict[str, Any] = {"BF16": np.uint16, "F16": np.float16, "F32": np.float32}
_BUFFER_WIDTHS = {"BOOL": 1, "F64": 8} | {f"{sign}{8 * n}": n for sign in "IU" for n in (1, 2, 4, 8)}
STORAGE = {dtype: np.dtype(held) for dtype, held in FLOATS.items()} | {
    dtype: np.dtype(f"V{width}") for dtype, width in _BUFFER_WIDTHS.items()
}
TORCH_NAMES = {"BF16": "bfloat16", "F16": "float16", "F32": "float32"}


@dataclass(frozen=True)
class Tensor(ABC):
    name: str
    dtype: str
    shape: tuple[int, ...]
    file: Path

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def row_size(self) -> int:
        return math.prod(self.shape[1:])

    @abstractmethod
    def blocks(self, start: int, stop: int) -> Iterator[Array]:
        """The flat values from `start` to `stop`. Each block overwrites the one before."""

    def floats(self, start: int = 0, stop: int | None = None, room: Array | None = None) -> Array:
        """The values in fp32, at the start of `room` if that is given."""
        stop = self.size if stop is None else stop
        values = np.empty(stop - start, np.float32) if room is None else room[: stop - start]
        for index, block in enumerate(self.blocks(start, stop)):
            widened(block, values[index * BLOCK : (index + 1) * BLOCK])
        return values


@dataclass(frozen=True)
class StoredTensor(Tensor):
    offset: int

    def position(self, index: int) -> int:
        return self.offset + index * STORAGE[self.dtype].itemsize

    def blocks(self, start: int, stop: int) -> Iterator[Array]:
        buffer = np.empty(min(BLOCK, stop - start), STORAGE[self.dtype])
        with self.file.open("rb") as file:
            file.seek(self.position(start))
            for first in range(start, stop, BLOCK):
                block = buffer[: stop - first]
                if file.readinto(block.data) != block.nbytes:
                    raise UserError(f"{self.file} was cut short during the merge; run it again")
                yield block


def widened(block: Array, out: Array | None = None) -> Array:
    out = np.empty(block.shape, np.float32) if out is None else out
    if block.dtype == FLOATS["BF16"]:
        np.left_shift(block, 16, dtype=np.uint32, out=out.view(np.uint32))
    else:
        np.copyto(out, block)
    return out


def same_values(first: Tensor, second: Tensor) -> bool:
    if first == second:
        return True
    if (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    pairs = zip(first.blocks(0, first.size), second.blocks(0, second.size), strict=True)
    return all(one.tobytes() == other.tobytes() for one, other in pairs)


def read_header(path: Path) -> list[StoredTensor]:
    try:
        with safetensors.safe_open(path, "numpy"):  # checks the header against the file's length
            pass
    except safetensors.SafetensorError as error:
        raise UserError(
            f"{path} is truncated or damaged ({one_line(error, 120)}); download or copy it again"
        ) from error
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    return [
        StoredTensor(name, entry["dtype"], tuple(entry["shape"]), path, 8 + length + entry["data_offsets"][0])
        for name, entry in header.items()
    ]


def write_header(
    path: Path, layout: Mapping[str, tuple[str, tuple[int, ...]]], alignment: int = 4096
) -> list[StoredTensor]:
    """Start a file of tensors with these dtypes and shapes, and say where each one's values go.

    The values begin at a multiple of `alignment`, since whole pages are the fastest to write.
    """
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    end = 0
    # Widest first, so that every tensor is aligned.
    for name, (dtype, shape) in sorted(layout.items(), key=lambda item: -STORAGE[item[1][0]].itemsize):
        start, end = end, end + math.prod(shape) * STORAGE[dtype].itemsize
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % alignment)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + end)
        if sys.platform == "linux":
            # Writing into allocated blocks is a tenth faster, and failure costs only that. Where a network
            # disk lacks this call, os.posix_fallocate would write to every block in its place.
            ctypes.CDLL(None).fallocate(
                file.fileno(), 0, ctypes.c_long(0), ctypes.c_long(8 + len(text) + end)
            )
    return read_header(path)
