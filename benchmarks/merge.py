"""taskmerge beside mergekit and `cp`, as whole processes, on two 1.17B bf16 checkpoints.

    uv run nox -s merge_benchmark -- --json     # installs mergekit in an environment of its own
    uv run python benchmarks/merge.py --mergekit PATH/TO/mergekit-yaml [--part speed] [--json]

Inputs are in the page cache, and no tool waits for its output to reach the disk.
The memory part needs 30 GB of disk. Exits with 1 if a target is missed.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from merge_inputs import HIDDEN, LAYERS, llama_shapes, write_adapter, write_pair
from safetensors.numpy import load_file

import runkit

TASKMERGE = Path(sys.executable).with_name("taskmerge")
ALPHAS = (0.1, 0.25, 0.5, 0.75)
TARGETS = {
    "ratio": lambda value: value >= 8,
    "peak_mb": lambda value: value < 400,
    "sweep_ratio": lambda value: value > 1,
    "help_seconds": lambda value: value < 0.3,
    "memory_growth": lambda value: value < 1.1,
    "fp32_difference": lambda value: value < 1e-7,
}
# A process starts with its parent's peak of memory as its own, so a small parent does the measuring.
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
sys.exit(status)
"""


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


def measure(command: list[Any], out: Path | None = None, repeats: int = 1) -> Cost:
    """The median time and the highest peak of memory. `out` is removed before each run."""
    costs = []
    for _ in range(repeats):
        if out:
            shutil.rmtree(out, ignore_errors=True)
        launch = [sys.executable, "-c", LAUNCHER, *map(str, command)]
        result = subprocess.run(launch, capture_output=True, text=True, check=False)
        if result.returncode:
            raise click.ClickException(f"{command[0]} failed:\n{result.stderr[-2000:]}")
        costs.append(Cost(*map(float, result.stdout.split())))
    return Cost(statistics.median(cost.seconds for cost in costs), max(cost.peak_mb for cost in costs))


def ours(base: Path, tuned: Path, out: Path, *options: object, repeats: int = 1) -> Cost:
    return measure([TASKMERGE, "merge", base, tuned, "--out", out, *options], out, repeats)


def theirs(mergekit: str, base: Path, tuned: Path, out: Path, dtype: str, *options: str) -> Cost:
    recipe = out.with_name("mergekit.yaml")
    models = [{"model": str(tuned), "parameters": {"weight": 0.3}}]
    settings = {"merge_method": "task_arithmetic", "base_model": str(base), "models": models, "dtype": dtype}
    recipe.write_text(json.dumps(settings))
    return measure([mergekit, recipe, out, "--no-copy-tokenizer", "--no-write-model-card", *options], out)


def agreement(folder: Path, mergekit: str) -> dict[str, Any]:
    base, tuned = write_pair(folder, llama_shapes(layers=1))
    ours(base, tuned, folder / "ours", "--alpha", 0.3, "--dtype", "float32")
    theirs(mergekit, base, tuned, folder / "theirs", "float32")
    one, other = (
        {name: values for file in out.glob("*.safetensors") for name, values in load_file(file).items()}
        for out in (folder / "ours", folder / "theirs")
    )
    if one.keys() != other.keys():
        raise click.ClickException(f"the outputs differ in {sorted(one.keys() ^ other.keys())}")
    return {"fp32_difference": max(float(np.abs(one[name] - other[name]).max()) for name in one)}


def speed(folder: Path, mergekit: str) -> dict[str, Any]:
    base, tuned = write_pair(folder, llama_shapes())
    adapter, out = write_adapter(folder / "adapter", llama_shapes()), folder / "out"
    os.sync()
    ours(base, tuned, out, "--alpha", 0.3)
    merge = ours(base, tuned, out, "--alpha", 0.3, repeats=5)
    copy = measure(["cp", "-r", "--reflink=never", base, out], out, repeats=5)
    settings = [(), ("--async-write", "--write-threads", "2", "--out-shard-size", "300M")]
    peers = [theirs(mergekit, base, tuned, out, "bfloat16", *options) for options in settings]
    peers.append(theirs(mergekit, base, tuned, out, "bfloat16", *settings[peers.index(min(peers))]))
    peer = min(peers)
    sweep = ours(base, tuned, out, *(f"--alpha={alpha}" for alpha in ALPHAS))
    shutil.rmtree(out)
    four_runs = sum(ours(base, tuned, out / str(alpha), "--alpha", alpha).seconds for alpha in ALPHAS)
    variants = {
        "stochastic": (tuned, "--rounding=stochastic"),
        "float32": (tuned, "--dtype=float32"),
        "lora": (adapter, "--alpha=1"),
    }
    variant_seconds = {
        f"{name}_seconds": ours(base, model, out, option).seconds
        for name, (model, option) in variants.items()
    }
    return {
        "ratio": peer.seconds / merge.seconds,
        "seconds": merge.seconds,
        "peak_mb": merge.peak_mb,
        "ratio_to_default_settings": peers[0].seconds / merge.seconds,
        "mergekit_seconds": [round(cost.seconds, 1) for cost in peers],
        "mergekit_peak_mb": peer.peak_mb,
        "copy_seconds": copy.seconds,
        "times_one_copy": merge.seconds / copy.seconds,
        "sweep_seconds": sweep.seconds,
        "four_runs_seconds": four_runs,
        "sweep_ratio": four_runs / sweep.seconds,
        **variant_seconds,
        "help_seconds": measure([TASKMERGE, "--help"], repeats=5).seconds,
    }


def memory(folder: Path, mergekit: str) -> dict[str, Any]:
    cases = {
        "usual": llama_shapes(),
        "four_times": llama_shapes(layers=round(4.64 * LAYERS)),
        "one_2gb_tensor": {"model.embed_tokens.weight": (2**19, HIDDEN)},
    }
    peaks = {}
    for name, shapes in cases.items():
        base, tuned = write_pair(folder, shapes)
        peaks[f"{name}_peak_mb"] = ours(base, tuned, folder / "out").peak_mb
        shutil.rmtree(folder)
    return peaks | {"memory_growth": max(peaks.values()) / peaks["usual_peak_mb"]}


PARTS = {"agreement": agreement, "speed": speed, "memory": memory}


@click.command(help=__doc__)
@click.option("--mergekit", default="mergekit-yaml", show_default=True, help="The peer's command.")
@click.option("--part", "parts", multiple=True, type=click.Choice(list(PARTS)), default=list(PARTS))
@click.option("--scratch", type=Path, help="Where to put the checkpoints; not a RAM disk.")
@runkit.json_option
def main(mergekit: str, parts: tuple[str, ...], scratch: Path | None, as_json: bool) -> None:
    # An installed tool has its bytecode cached; an editable one gets it on its first run.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    if set(parts) != {"memory"} and not shutil.which(mergekit):
        raise click.ClickException(f"{mergekit} was not found; run `uv run nox -s merge_benchmark`")
    results: dict[str, Any] = {}
    for part in parts:
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            results |= PARTS[part](Path(folder) / part, mergekit)
    results["missed"] = [name for name, met in TARGETS.items() if name in results and not met(results[name])]
    if as_json:
        runkit.print_json(results)
    else:
        rows = [(name, f"{v:.4g}" if isinstance(v, float) else v) for name, v in results.items()]
        runkit.print_table("taskmerge", ["measure", "value"], rows)
    sys.exit(bool(results["missed"]))


if __name__ == "__main__":
    main()
