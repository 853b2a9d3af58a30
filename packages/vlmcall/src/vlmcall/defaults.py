"""The model that suits this machine."""

import functools
import importlib.util
import shutil

SMALL_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
# GiB of GPU memory from which each model fits beside its pages, and can be trained with LoRA.
GPU_MODELS = {
    40: "Qwen/Qwen3-VL-8B-Instruct",
    22: "Qwen/Qwen3-VL-4B-Instruct",
    0: "Qwen/Qwen3-VL-2B-Instruct",
}


@functools.cache
def has_gpu() -> bool:
    # Importing torch takes seconds, which a machine with no GPU driver need not pay.
    if not (shutil.which("nvidia-smi") or shutil.which("rocm-smi")) or not importlib.util.find_spec("torch"):
        return False
    import torch

    return torch.cuda.is_available()


def default_model() -> str:
    if not has_gpu():
        return SMALL_MODEL
    import torch

    gibibytes = torch.cuda.get_device_properties(0).total_memory / 2**30
    return next(name for needed, name in GPU_MODELS.items() if gibibytes >= needed)
