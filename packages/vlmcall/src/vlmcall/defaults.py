"""The model that suits this machine."""

import functools
import importlib.util
import shutil

import runkit

SMALL_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
# GiB of GPU memory from which each model fits beside its pages, and can be trained with LoRA.
GPU_MODELS = {
    40: "Qwen/Qwen3-VL-8B-Instruct",
    22: "Qwen/Qwen3-VL-4B-Instruct",
    0: "Qwen/Qwen3-VL-2B-Instruct",
}


def _has_driver() -> bool:
    # Importing torch takes seconds, which a machine with no GPU driver need not pay.
    return bool(
        (shutil.which("nvidia-smi") or shutil.which("rocm-smi")) and importlib.util.find_spec("torch")
    )


@functools.cache
def has_gpu() -> bool:
    """Whether torch can use a GPU. It never raises, as work against a server needs none."""
    if not _has_driver():
        return False
    import torch

    return torch.cuda.is_available()


def check_driver() -> None:
    """Raise `UserError` if there is a GPU that torch cannot use. One that it can use is not touched."""
    if _has_driver() and not has_gpu():
        runkit.find_gpus()


def default_model() -> str:
    if not has_gpu():
        return SMALL_MODEL
    import torch

    gibibytes = torch.cuda.get_device_properties(0).total_memory / 2**30
    return next(name for needed, name in GPU_MODELS.items() if gibibytes >= needed)
