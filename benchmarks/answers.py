"""consensus beside math-verify, on distinct pairs of the GeoQA and Geometry3K gold answers.

    python benchmarks/answers.py --data DIR [--json]

DIR holds geoqa/geoqa_test_prompts.jsonl and geometry3k/geometry3k_test_prompts.jsonl. Each measurement
runs in a fresh process, and no answer occurs twice in it, so no cache of either tool ever hits.
"""

import multiprocessing
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import click

import runkit

TARGET_RATIO = 10
TOWER_SECONDS = 2.0
COMMAND_SECONDS = 0.3
TOWERS = ["5^5^5^5^5", "2^2^2^2^2^2", r"\pi^{\pi^{\pi^{\pi^{\pi^\pi}}}}"]
WARM_UP = (r"\frac{7\sqrt{1009}}{1013}", "1019.5°")

Pairs = list[tuple[str, str]]


def comparer(tool: str) -> Callable[[str, str], bool]:
    if tool == "consensus":
        from consensus import equivalent

        return lambda a, b: equivalent(a, b, rounding=True)

    from math_verify import parse, verify

    # Without dollar signs math-verify is faster, but reads only one number out of each answer.
    wrap = "${}$".format if tool.endswith("LaTeX") else str
    return lambda a, b: verify(parse(wrap(a)), parse(wrap(b)))


def rate(tool: str, pairs: Pairs) -> float:
    compare = comparer(tool)
    compare(*WARM_UP)
    start = time.perf_counter()
    for a, b in pairs:
        compare(a, b)
    return len(pairs) / (time.perf_counter() - start)


def command_seconds(*answers: str) -> float:
    start = time.perf_counter()
    command = [str(Path(sys.executable).with_name("consensus")), "equal", *answers]
    if subprocess.run(command, capture_output=True, check=False).stderr:
        raise RuntimeError(f"{command} failed")
    return time.perf_counter() - start


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, path_type=Path), envvar="TRACEMILL_DATA", required=True)
@click.option("--rounds", default=3, show_default=True)
@runkit.json_option
def main(data: Path, rounds: int, as_json: bool) -> None:
    files = [data / name / f"{name}_test_prompts.jsonl" for name in ("geoqa", "geometry3k")]
    golds = sorted({row["ground_truth"] for file in files for _, row in runkit.read_jsonl(file)})
    rates: dict[str, list[float]] = {
        "consensus": [],
        "math-verify, as stored": [],
        "math-verify, as LaTeX": [],
    }
    for seed in range(rounds):
        shuffled = random.Random(seed).sample(golds, len(golds))
        pairs = list(zip(shuffled[::2], shuffled[1::2], strict=False))
        for tool, measured in rates.items():
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                measured.append(pool.apply(rate, (tool, pairs)))
    per_second = {tool: round(statistics.median(measured)) for tool, measured in rates.items()}
    ours, *peers = per_second.values()
    ratio = round(ours / max(peers), 1)
    tower = round(max(command_seconds(tower, "1") for tower in TOWERS), 2)
    command = round(statistics.median(command_seconds("1", "2") for _ in range(5)), 3)
    report = {
        "pairs": len(golds) // 2,
        "comparisons_per_second": per_second,
        "ratio_to_fastest_peer": ratio,
        "slowest_power_tower_seconds": tower,
        "command_seconds": command,
        "targets_met": ratio >= TARGET_RATIO and tower < TOWER_SECONDS and command < COMMAND_SECONDS,
    }
    if as_json:
        runkit.print_json(report)
    else:
        runkit.print_table("Comparing answers", ["measure", "value"], report.items())
    sys.exit(not report["targets_met"])


if __name__ == "__main__":
    main()
