"""Check and time the CUDA path on random weights at the sizes of Qwen3-VL 2B and 8B. No network is used.

    uv run python benchmarks/gpu.py [--json]          # one GPU of 80 GB, and 25 GB of disk
    uv run python benchmarks/gpu.py --toy [--json]    # the same steps at toy size; runs on a CPU

The targets are for one H100. Exits with 1 if one is missed; at toy size only parity counts.
"""

import gc
import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import click
import torch
from train import CASES, compare
from train_inputs import SIZES, write_documents

import cpsft
import runkit

TARGETS = {
    "bf16_error_over_stock": lambda value: value < 1.25,
    "mfu_2b": lambda value: value >= 0.45,
    "mfu_8b_lora": lambda value: value >= 0.45,
    "fits_128k": bool,
    "ratio_trl": lambda value: value >= 2.5,
}
GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"


def release() -> None:
    gc.collect()
    if GPU:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def configure(model: Path, data: Path, **training: Any) -> cpsft.TrainConfig:
    settings = cpsft.Training(precision="bf16", activation_checkpointing=True, ranks=1, **training)
    return cpsft.TrainConfig(model=str(model), data=data, out=data.parent / "run", train=settings)


def parity(model: Path, folder: Path) -> dict[str, float]:
    """Gradient errors against fp32: of a packed step with shared prefixes, and of stock bf16."""
    from training_checks import mixed_examples, packed_gradients, relative_error, stock_gradients

    data = mixed_examples(folder)
    exact = stock_gradients(model, data, torch.float32, DEVICE)[1]
    stock = relative_error(stock_gradients(model, data, torch.bfloat16, DEVICE)[1], exact)
    ours = relative_error(
        packed_gradients(configure(model, data, examples_per_step=6, train_tower=True))[1], exact
    )
    return {"bf16_error": round(ours, 4), "bf16_error_over_stock": round(ours / stock, 3)}


def timed_steps(config: cpsft.TrainConfig) -> list[dict[str, float]]:
    from cpsft.world import joined_world
    from training_checks import stage_run

    release()
    with joined_world() as world:
        run, stage = stage_run(config, world)
        shards = run.loader.stream(itertools.chain(*stage.steps))
        return [run.step(number + 1, 5e-6, shards) for number in range(len(stage.steps))]


@click.command()
@click.option("--toy", is_flag=True, help="Tiny models and packs.")
@runkit.json_option
def main(toy: bool, as_json: bool) -> None:
    from tiny_models import tiny_model

    if not GPU and not toy:
        raise click.ClickException("there is no GPU here; --toy runs the same steps on a CPU")
    started, figures = time.perf_counter(), {"device": torch.cuda.get_device_name() if GPU else "cpu"}
    figures["toy"], side = toy, 96 if toy else 1400
    with tempfile.TemporaryDirectory() as name:
        folder, models = Path(name), {}
        for size in ("2B", "8B"):
            with torch.device(DEVICE):
                sizes = {} if toy else SIZES[size]
                models[size] = tiny_model("qwen3_vl", folder / size, dtype=torch.bfloat16, **sizes)
        figures |= parity(models["2B"], folder / "parity")

        # At 1400 px, 21 pages fill a pack of 32K tokens and 86 one of 128K. No image appears twice.
        data = write_documents(folder / "32k", [21] * 5, 1, side)
        # Full training of the 8B needs more than one GPU.
        for label, size, lora in (("2b", "2B", None), ("8b_lora", "8B", cpsft.Lora())):
            steps = timed_steps(
                configure(models[size], data, pack_tokens=32_768, examples_per_step=1, lora=lora)
            )
            for figure in ("mfu", "tflops", "tokens_per_second"):
                warm = [step[figure] for step in steps[1:] if figure in step]
                figures[f"{figure}_{label}"] = round(statistics.median(warm), 3) if warm else None

        data = write_documents(folder / "128k", [86] * 2, 1, side)
        try:
            timed_steps(configure(models["2B"], data, pack_tokens=131_072, examples_per_step=1))
            figures["fits_128k"] = True
            figures["peak_gb_128k"] = round(torch.cuda.max_memory_allocated() / 1e9, 1) if GPU else None
        except (torch.OutOfMemoryError, runkit.UserError):  # the plan refuses packs that cannot fit
            figures["fits_128k"] = False

        release()
        case = CASES["ratio"]
        data = write_documents(folder / "questions", case.pages, case.questions, side)
        pythons = dict.fromkeys(("trl", "cpsft"), sys.executable)
        figures["ratio_trl"], figures["runs"] = compare(pythons, models["2B"], data, case)

    checked = ["bf16_error_over_stock"] if toy else TARGETS
    figures["missed"] = [key for key in checked if figures[key] is None or not TARGETS[key](figures[key])]
    figures["seconds"] = round(time.perf_counter() - started)
    if as_json:
        runkit.print_json(figures)
    else:
        runkit.print_table("Toy size" if toy else "CUDA path", ["Figure", "Value"], figures.items())
    sys.exit(bool(figures["missed"]))


if __name__ == "__main__":
    main()
