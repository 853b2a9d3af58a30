"""How full the packs are, how long planning takes, and how activation memory falls with the ranks.

    uv run python benchmarks/packing.py [--part plan|memory] [--examples 50000] [--model NAME] [--json]

`plan` times the whole `cpsft plan` command on a long-tailed set in the paper's two stages, without sharing.
Its pages are 60,000 files in three shapes, which the examples draw on. Exits with 1 if a target is missed.
"""

import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from PIL import Image
from train_inputs import SIZES, words, write_documents

import runkit
import tracefmt

FILES = 60_000
SHAPES = [(1082, 1400), (990, 1400), (1400, 788)]
RECIPE = """
model = MODEL
data = "examples.jsonl"
out = "run"
[train]
share_prefixes = false
stages = [{ max_pages = 104, pack_tokens = 131072 }, { max_pages = 336, pack_tokens = 262144 }]
"""


def page_counts(examples: int) -> list[int]:
    """Log-normal up to 336 pages, with the paper's median of 16 and mean of 58."""
    generator = random.Random(0)
    return [min(336, max(1, round(generator.lognormvariate(2.773, 1.94)))) for _ in range(examples)]


def long_tailed_rows(counts: list[int]) -> Iterator[dict[str, Any]]:
    generator = random.Random(1)
    for index, count in enumerate(counts):
        first = generator.randrange(FILES - count)
        pages = [f"pages/{number}.jpg" for number in range(first, first + count)]
        parts = tracefmt.document_parts([None] * count, f"{words(generator, 12)}?")
        trace = "\n".join(f"Page {page + 1}: {words(generator, 25)}" for page in range(min(count, 8)))
        turns = {
            "system": [tracefmt.system_prompt(cot=True)],
            "user": parts,
            "assistant": [f"<think>{trace}</think>\n{words(generator, 30)}"],
        }
        messages = [
            {
                "role": role,
                "content": [{"type": "text", "text": t} if t else {"type": "image"} for t in texts],
            }
            for role, texts in turns.items()
        ]
        yield {"id": str(index), "messages": messages, "images": pages}


def write_long_tailed(folder: Path, counts: list[int]) -> None:
    from tiny_models import tiny_parts

    config, processor = tiny_parts("qwen3_vl", **SIZES["8B"])
    # Merges give about one token a word, as a published tokenizer does.
    processor.tokenizer = processor.tokenizer.train_new_from_iterator(
        [f"Page {words(random.Random(0), 500)}"], 500
    )
    config.save_pretrained(folder / "model")
    processor.save_pretrained(folder / "model")
    (folder / "pages").mkdir()
    for index, shape in enumerate(SHAPES):
        Image.new("RGB", shape, "white").save(folder / f"{index}.jpg")
    for number in range(FILES):
        os.link(folder / f"{number // 500 % len(SHAPES)}.jpg", folder / "pages" / f"{number}.jpg")
    runkit.write_jsonl(folder / "examples.jsonl", long_tailed_rows(counts))


def measure_plan(folder: Path, examples: int, model: str | None) -> dict[str, Any]:
    counts = page_counts(examples)
    write_long_tailed(folder, counts)
    (folder / "config.toml").write_text(RECIPE.replace("MODEL", json.dumps(model or "model")))
    started = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, "-m", "cpsft", "plan", folder / "config.toml", "--json"]
    )
    seconds, report = time.perf_counter() - started, json.loads(output)
    return {
        "median_pages": statistics.median(counts),
        "mean_pages": round(statistics.mean(counts), 1),
        "dropped": len(report["dropped"]),
        "plan_seconds": round(seconds, 1),
        "plan_peak_gb": round(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9, 2),
        "fill": round(min(stage["fill"] for stage in report["stages"]), 4),
        "fill_by_stage": [round(stage["fill"], 4) for stage in report["stages"]],
    }


def measure_memory(folder: Path) -> dict[str, Any]:
    import cpsft
    from tiny_models import tiny_model
    from training_checks import activation_bytes, on_ranks

    sizes = SIZES["small"]
    model = tiny_model(
        "qwen3_vl", folder / "small", text=sizes["text"] | {"vocab_size": 512}, vision=sizes["vision"]
    )
    data = write_documents(folder / "documents", (3, 12), 2, 728)
    training = cpsft.Training(examples_per_step=4, activation_checkpointing=False)
    config = cpsft.TrainConfig(model=str(model), data=data, out=folder, train=training)
    by_ranks = {1: activation_bytes(config)}
    for ranks in (2, 4):
        by_ranks[ranks] = max(on_ranks(ranks, {"kept": (activation_bytes, config)}, folder)["kept"])
    in_fp32 = training.model_copy(update={"precision": "fp32"})
    stage = cpsft.plan(config.model_copy(update={"train": in_fp32})).report()["stages"][0]
    return {
        "pack_tokens": stage["longest_pack"],
        "activation_mb": {ranks: round(size / 1e6) for ranks, size in by_ranks.items()},
        "estimated_activation_mb": round(1000 * stage["memory_gb"]["activations"]),
        "excess_over_even_share": round(
            max(size * ranks for ranks, size in by_ranks.items()) / by_ranks[1], 3
        ),
    }


@click.command()
@click.option("--part", type=click.Choice(["plan", "memory"]), help="Default: both.")
@click.option("--examples", default=50_000, show_default=True)
@click.option("--model", help="Plan with this hub model's tokenizer and template. Default: a toy Qwen3-VL's.")
@runkit.json_option
def main(part: str | None, examples: int, model: str | None, as_json: bool) -> None:
    with tempfile.TemporaryDirectory() as name:
        figures = measure_plan(Path(name), examples, model) if part != "memory" else {}
        figures |= measure_memory(Path(name)) if part != "plan" else {}
    if as_json:
        runkit.print_json(figures)
    else:
        runkit.print_table("Packing", ["Figure", "Value"], figures.items())
    slow = figures.get("plan_seconds", 0) > 30 * max(1, examples / 50_000)
    sys.exit(slow or figures.get("fill", 1) < 0.98 or figures.get("excess_over_even_share", 1) > 1.1)


if __name__ == "__main__":
    main()
