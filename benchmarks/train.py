"""cpsft beside ms-swift and TRL, on the same random Qwen3-VL of 8 layers and the same examples.

    uv run nox -s train_benchmark -- --json     # installs each peer in an environment of its own
    uv run python benchmarks/train.py --swift PYTHON --trl PYTHON [--case ratio] [--json]

Each ratio is the faster peer's time over ours. A case with a target runs both peers; one without runs only
the peer that was faster in the case before. Exits with 1 if a target is missed.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import click
from train_inputs import SIZES, write_documents

import runkit


class Case(NamedTuple):
    pages: tuple[int, ...]
    questions: int
    step: int = 4
    """Examples in an optimizer step."""
    tower: bool = False
    target: float = 0


CASES = {
    "ratio": Case((1, 2, 3, 5, 10, 24), 4, target=2.5),
    "ratio_unshared": Case((1, 2, 3, 5, 10, 24), 1, target=1.0),
    "ratio_8_questions": Case((1, 7), 8, step=8),
    "ratio_trained_tower": Case((1, 7), 4, tower=True),
}
SIDE = 728
PLAIN = "cpsft without oneDNN"
# Without its bytecode, a peer compiles its imports again for every case.
ENVIRONMENT = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONDONTWRITEBYTECODE": ""}


def run_tool(tool: str, python: str, model: Path, data: Path, case: Case) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        job, started = Path(name) / "job.json", time.perf_counter()
        runkit.write_json(
            job, {"model": str(model), "data": str(data), "out": f"{name}/out"} | case._asdict()
        )
        caches = {"HF_DATASETS_CACHE": name, "MODELSCOPE_CACHE": name}
        command = [python, str(Path(__file__).with_name("train_once.py")), tool, str(job)]
        done = subprocess.run(command, env=ENVIRONMENT | caches, capture_output=True, text=True, check=False)
        if done.returncode:
            raise click.ClickException(f"{tool} failed:\n{done.stderr[-3000:]}")
        whole = round(time.perf_counter() - started, 1)
        result = runkit.read_json(job.with_name("result.json")) | {"process_seconds": whole}
    runkit.note(f"{tool}: {result}")
    return result


def compare(pythons: dict[str, str], model: Path, data: Path, case: Case) -> tuple[float, dict]:
    runs = {tool: run_tool(tool, python, model, data, case) for tool, python in pythons.items()}
    tokens = [run["tokens"] for run in runs.values()]
    if max(tokens) > 1.01 * min(tokens):
        raise click.ClickException(f"the tools did not train on the same tokens: {runs}")
    fastest_peer = min(run["seconds"] for tool, run in runs.items() if tool != "cpsft")
    return round(fastest_peer / runs["cpsft"]["seconds"], 2), runs


@click.command()
@click.option("--swift", required=True, help="The Python of an environment with ms-swift.")
@click.option("--trl", required=True, help="The Python of an environment with TRL.")
@click.option("--case", "names", multiple=True, type=click.Choice(list(CASES)), help="Default: all.")
@runkit.json_option
def main(swift: str, trl: str, names: tuple[str, ...], as_json: bool) -> None:
    from tiny_models import tiny_model

    peers = faster = {"ms-swift": swift, "trl": trl}
    ratios, runs = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        model = tiny_model("qwen3_vl", Path(folder) / "model", **SIZES["small"])
        for name in names or CASES:
            case = CASES[name]
            pythons = {"cpsft": sys.executable} | (peers if case.target else faster)
            data = write_documents(Path(folder) / name, case.pages, case.questions, SIDE)
            ratios[name], runs[name] = compare(pythons, model, data, case)
            seconds, best = min((run["seconds"], tool) for tool, run in runs[name].items() if tool in peers)
            faster = {best: peers[best]}
            if name == "ratio_unshared":
                runs[name][PLAIN] = plain = run_tool(PLAIN, sys.executable, model, data, case)
                ratios[f"{name}_without_onednn"] = round(seconds / plain["seconds"], 2)
    if as_json:
        runkit.print_json(ratios | {"runs": runs})
    else:
        for name, by_tool in runs.items():
            rows = [(tool, *run.values()) for tool, run in by_tool.items()]
            runkit.print_table(name, ["Tool", *by_tool["cpsft"]], rows)
        runkit.print_table("Ratios", ["Case", "Ratio"], ratios.items())
    sys.exit(any(ratios[name] < CASES[name].target for name in runs))


if __name__ == "__main__":
    main()
