"""Whether a model fits the GPUs as they are now, and on which of them it goes."""

from collections.abc import Mapping
from typing import Any

from runkit import Gpu, GpuInUse
from vlmcall.checkpoint import Checkpoint
from vlmcall.errors import ModelError

# On each GPU, beside the weights: activations, and the keys and values of a few pages.
MARGIN_BYTES = 2 * 2**30
# vLLM measures free memory after its own process has taken some.
VLLM_PROCESS_BYTES = 2**30
# vLLM's default gpu_memory_utilization.
VLLM_SHARE = 0.92


def transformers_placement(checkpoint: Checkpoint, gpus: list[Gpu]) -> dict[str, Any]:
    """Arguments for `from_pretrained` that offer it the GPUs' free memory, and neither the CPU nor a disk."""
    if not gpus:
        return {"dtype": "float32"}  # most CPUs have no bf16 arithmetic
    weights = checkpoint.weight_bytes()
    room = {index: gpu.free - MARGIN_BYTES for index, gpu in enumerate(gpus) if gpu.free > MARGIN_BYTES}
    if weights > sum(room.values()):
        fits = weights <= sum(gpu.total - MARGIN_BYTES for gpu in gpus)
        raise _shortage(checkpoint, weights + len(gpus) * MARGIN_BYTES, gpus, fits)
    # An even spread leaves the most room for keys and values, but a nearly full GPU cannot take its share.
    freest = sorted(room, key=room.__getitem__, reverse=True)
    even_room, count = max((count * room[index], count) for count, index in enumerate(freest, 1))
    if even_room < weights:
        return {"dtype": "auto", "device_map": "sequential", "max_memory": room}
    if count == 1:
        return {"dtype": "auto", "device_map": freest[0]}
    chosen = {index: room[index] for index in sorted(freest[:count])}
    return {"dtype": "auto", "device_map": "auto", "max_memory": chosen}


def check_placed(checkpoint: Checkpoint, device_map: Mapping[str, object], gpus: list[Gpu]) -> None:
    """Layers go to a GPU whole, so some may be left over although the sum fits."""
    if gpus and {"cpu", "disk"} & set(map(str, device_map.values())):
        is_shared = any(gpu.total - gpu.free > MARGIN_BYTES for gpu in gpus)
        raise _shortage(checkpoint, None, gpus, is_shared)


def vllm_placement(checkpoint: Checkpoint, gpus: list[Gpu], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """vLLM takes a share of each GPU's whole memory, and does not start unless all of that share is free."""
    gpus = gpus[: arguments.get("tensor_parallel_size", 1) * arguments.get("pipeline_parallel_size", 1)]
    if not gpus:
        return {}
    is_shrunk = any(arguments.get(name) for name in ("quantization", "cpu_offload_gb", "dtype"))
    each = MARGIN_BYTES + (0 if is_shrunk else checkpoint.weight_bytes() // len(gpus))
    share = arguments.get("gpu_memory_utilization")
    for gpu in gpus:
        needed = max(each, int(share * gpu.total)) if share else each + VLLM_PROCESS_BYTES
        if needed > gpu.free:
            raise _shortage(checkpoint, needed, [gpu], needed <= gpu.total)
    free_share = min((gpu.free - VLLM_PROCESS_BYTES) / gpu.total for gpu in gpus)
    return {"gpu_memory_utilization": free_share} if not share and free_share < VLLM_SHARE else {}


def _shortage(checkpoint: Checkpoint, needed: int | None, gpus: list[Gpu], fits_if_idle: bool) -> Exception:
    needs = f"'{checkpoint.name}' needs {f'{needed / 1e9:.1f} GB of' if needed else 'more'} GPU memory"
    free, total = sum(gpu.free for gpu in gpus) / 1e9, sum(gpu.total for gpu in gpus) / 1e9
    if fits_if_idle:
        return GpuInUse(
            f"{needs}, and {free:.1f} of {total:.1f} GB are free; "
            "stop the server that holds the rest, and run the same command again"
        )
    return ModelError(f"{needs}, and there are {total:.1f} GB; use a smaller model, more GPUs or --base-url")
