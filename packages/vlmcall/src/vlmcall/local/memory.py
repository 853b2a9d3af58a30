"""How the memory beside a model's weights is shared out, and how its lack shows."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import psutil
import torch

from vlmcall.local.loading import LoadedModel

MAX_FEATURE_BYTES = 2 * 2**30
# For one chunk of a prompt or one image in the tower, and for what the allocator cannot reuse.
MAX_ACTIVATION_BYTES = 2 * 2**30


@dataclass(frozen=True)
class Budget:
    feature_bytes: int
    tokens: int
    """How many tokens' keys and values there is room for."""

    @classmethod
    def measure(cls, loaded: LoadedModel) -> Self:
        """Of a model on several GPUs, the one that fills first decides."""
        layers = Counter(next(layer.parameters()).device for layer in loaded.model.get_decoder().layers)
        free = {device: free_bytes(device) for device in layers}
        features = min(MAX_FEATURE_BYTES, min(free.values()) // 8)
        room = {
            device: size - features - min(MAX_ACTIVATION_BYTES, size // 4) for device, size in free.items()
        }
        in_a_layer = (
            2 * loaded.text_config.num_key_value_heads * loaded.head_size * loaded.model.dtype.itemsize
        )
        return cls(features, min(room[device] // (count * in_a_layer) for device, count in layers.items()))


def free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return int(psutil.virtual_memory().available)
    unused = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + unused


def is_out_of_memory(error: BaseException) -> bool:
    said = str(error) if isinstance(error, RuntimeError) else ""
    is_said = any(words in said for words in ("out of memory", "can't allocate memory", "ALLOC_FAILED"))
    return is_said or isinstance(error, (MemoryError, torch.OutOfMemoryError))
