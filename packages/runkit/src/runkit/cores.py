"""How wide work on this host may spread."""

import os


def usable_cores() -> int:
    """Those allotted to this process, which under Slurm or taskset are fewer than the host has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
