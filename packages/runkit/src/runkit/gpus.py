"""This machine's GPUs, as torch sees them. Only callers that have torch use this."""

import os
import shutil
import subprocess
from dataclasses import dataclass

from runkit.errors import UserError


class GpuInUse(UserError):
    """Another process, such as a model server, holds GPU memory that the work needs."""


@dataclass(frozen=True)
class Gpu:
    """One visible GPU. Sizes are in bytes."""

    name: str
    capability: tuple[int, int]
    total: int
    free: int
    """What this process can use, counting what torch has reserved for it."""


def find_gpus() -> list[Gpu]:
    """The visible GPUs. One that torch cannot use is a `UserError`, so that no work falls to the CPU."""
    import torch

    if not torch.cuda.is_available():
        if driver := _driver_version():
            needed = torch.version.cuda
            cause = (
                f"its driver, {driver}, does not start torch's CUDA {needed}; update the driver or install "
                "a torch that is built for it"
                if needed
                else "this torch is built without CUDA; install one that has it"
            )
            raise UserError(
                f'this machine has a GPU, but {cause}, or set CUDA_VISIBLE_DEVICES="" for the CPU'
            )
        return []
    gpus = []
    for index in range(torch.cuda.device_count()):
        card = torch.cuda.get_device_properties(index)
        try:
            free = torch.cuda.mem_get_info(index)[0] + torch.cuda.memory_reserved(index)
        except RuntimeError:  # too full for one more process, or reserved for another
            free = 0
        gpus.append(Gpu(card.name, (card.major, card.minor), card.total_memory, free))
    return gpus


def _driver_version() -> str | None:
    """NVIDIA's, if it has a GPU that the user has not hidden."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return None if answer.returncode else answer.stdout.strip().partition("\n")[0]
