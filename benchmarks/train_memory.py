"""What long documents become on a GPU of 80 GB, and the plan's memory beside the meta device's peak.

    uv run python benchmarks/train_memory.py [--json]

It needs no GPU and no weights. Peaks count tensors, not the CUDA context or the allocator's gaps.
Exits with 1 if an example is dropped, a peak passes 75 GB or an estimate is off by a tenth.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import click
from train_inputs import SIZES

import cpsft
import runkit

LORA = {"lora": cpsft.Lora()}
# The model, its settings, GPUs, pages, and tokens in each of the eight questions' traces.
CASES = [
    *(("8B", LORA, 1, pages, trace) for trace in (1000, 4000) for pages in (25, 60, 150, 336)),
    ("8B", LORA, 8, 336, 4000),
    ("2B", {}, 1, 25, 1000),
    ("2B", {}, 1, 336, 1000),
]


def measure(size: str, settings: dict[str, Any], ranks: int, pages: int, trace: int) -> dict[str, Any]:
    from meta_training import long_documents, peak_bytes, weightless_model

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config = cpsft.TrainConfig(
            model=str(weightless_model(folder / "model", **SIZES[size])),
            data=long_documents(folder / "data", [pages], 8, trace),
            out=folder / "run",
            train=cpsft.Training(**settings),
        )
        plan = cpsft.plan(config, gpu_memory=80, ranks=ranks)
        (stage,), peak = plan.report()["stages"], peak_bytes(config, plan)
    return {
        "model": size + " LoRA" * ("lora" in settings),
        "gpus": ranks,
        "pages": pages,
        "trace": trace,
        "dropped": len(plan.drops),
        "side": min(map(int, stage["lowered"]), default=config.train.max_side),
        "pack": stage["longest_pack"],
        "saving": round(stage["tokens"] / stage["tokens_after_sharing"], 2),
        "host_gb": stage["offloaded_gb"],
        "estimate_gb": stage["memory_gb"]["total"],
        "peak_gb": round(peak / 1e9, 2),
    }


def misses(row: dict[str, Any]) -> bool:
    return row["dropped"] > 0 or row["peak_gb"] > 75 or abs(row["estimate_gb"] / row["peak_gb"] - 1) > 0.1


@click.command()
@runkit.json_option
def main(as_json: bool) -> None:
    rows = [measure(*case) for case in CASES]
    if as_json:
        runkit.print_json(rows)
    else:
        runkit.print_table("Training on 80 GB", list(rows[0]), [list(row.values()) for row in rows])
    sys.exit(any(map(misses, rows)))


if __name__ == "__main__":
    main()
