"""Does a trace's gain outlast the trace? Train, merge and evaluate SmolVLM-256M with the public commands.

    python benchmarks/internalization.py --out DIR [--json]

The documents are made up, and their traces are written from the planted facts. Running it again resumes.
DIR gets results.json and internalization.svg. It exits with 1 if the fully trained think model does not
obey <cot> or does not beat the base, since that points to a fault in the pipeline.
"""

import json
import re
import resource
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

import click
import numpy as np
import tomlkit
from internalization_plot import plot
from ship_logs import KINDS, PAGE_SIDE, Question, make_log, questions_on, write_pdf

import runkit
import tracefmt
from runkit import Row

BASE = "HuggingFaceTB/SmolVLM-256M-Instruct"
VARIANTS = ("think", "no-think")
ALPHAS = (0.1, 0.25, 0.5, 1)
TRAINING = {"examples_per_step": 8, "learning_rate": 1e-4, "max_side": PAGE_SIDE, "min_side": PAGE_SIDE}
QUESTIONS_OF_A_KIND = {"train": 9, "test": 5}
# Training without sharing is slower, so that comparison gets only the first documents.
SHARING_DOCUMENTS, HELD_OUT_DOCUMENTS = 10, 4
OBEDIENT = 0.9


@dataclass(frozen=True)
class Document:
    doc_id: str
    pages: list[Path]
    questions: list[Question]


def command(name: str, *arguments: object) -> Any:
    line = [str(Path(sys.executable).with_name(name)), *map(str, arguments), "--json"]
    done = subprocess.run(line, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        raise click.ClickException(f"`{' '.join(line)}` failed")
    return json.loads(done.stdout)


def make_documents(out: Path, split: str, count: int) -> list[Document]:
    (folder := out / "documents").mkdir(parents=True, exist_ok=True)
    asked = {}
    for number in range(count):
        chance, name = runkit.seeded(0, split, number), f"{split}-{number:04}.pdf"
        write_pdf(log := make_log(chance), folder / name)
        of_kind = ([each for each in questions_on(log) if each.kind == kind] for kind in KINDS)
        asked[name] = [each for own in of_kind for each in chance.sample(own, QUESTIONS_OF_A_KIND[split])]
    files = [folder / name for name in asked]
    rendered = command("pagescore", "render", *files, "--out", out / "pages", "--max-side", PAGE_SIDE)
    pages = {row["doc_id"]: sorted((out / "pages" / row["folder"]).glob("*.jpg")) for row in rendered}
    return [Document(name, [page.relative_to(out) for page in pages[name]], asked[name]) for name in asked]


def examples_of(documents: list[Document]) -> Iterator[tracefmt.Example]:
    for document in documents:
        for number, question in enumerate(document.questions):
            cot = tracefmt.uses_cot(name := f"{document.doc_id}#{number}", seed=0)
            yield tracefmt.make_example(
                name,
                system=tracefmt.system_prompt(cot),
                user=tracefmt.document_parts(document.pages, question.text),
                thinking=tracefmt.trace_v2(question.evidence) if cot else None,
                answer=question.answer,
            )


def write_data(out: Path, documents: int, test_documents: int) -> None:
    training, test = make_documents(out, "train", documents), make_documents(out, "test", test_documents)
    sets = {"": training, "-few": training[:SHARING_DOCUMENTS], "-held-out": test[:HELD_OUT_DOCUMENTS]}
    for suffix, chosen in sets.items():
        tracefmt.write_examples(out / f"think{suffix}.jsonl", examples_of(chosen))
        plain = map(tracefmt.without_thinking, examples_of(chosen))
        tracefmt.write_examples(out / f"no-think{suffix}.jsonl", plain)
    rows = (
        {"doc_id": document.doc_id, "question": each.text}
        | {"answer": each.answer, "rivals": each.rivals, "kind": each.kind}
        for document in test
        for each in document.questions
    )
    runkit.write_jsonl(out / "questions.jsonl", rows)


def train(out: Path, name: str, data: str, **settings: object) -> Row:
    config = {"model": BASE, "data": f"{data}.jsonl", "out": name, "train": TRAINING | settings}
    config["held_out"] = f"{data.removesuffix('-few')}-held-out.jsonl"
    (path := out / f"{name}.toml").write_text(tomlkit.dumps(config))
    before = _cpu_seconds()
    summary = command("cpsft", "train", path)
    # A finished run returns at once, so its cost is kept for the run that resumes.
    cost = out / name / f"cost-{runkit.fingerprint(summary['losses'])[:12]}.json"
    if not cost.exists():
        runkit.write_json(cost, round((_cpu_seconds() - before) / 60, 1))
    kept = {key: summary[key] for key in ("model", "examples", "steps", "held_out_losses")}
    return kept | {"cpu_minutes": runkit.read_json(cost)}


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def merge(tuned: str, alpha: float) -> str:
    merged = Path(tuned).with_name(f"merged-{runkit.weights_identity(Path(tuned))[:12]}") / f"alpha-{alpha}"
    if not merged.exists():
        # In bf16, rounding would swallow much of so small an update.
        command("taskmerge", "merge", BASE, tuned, "--alpha", alpha, "--dtype", "float32", "--out", merged)
    return str(merged)


def evaluate(out: Path, variant: str, alpha: float, model: str, cot: bool) -> Row:
    questions = out / "questions.jsonl"
    folder = out / "evaluation" / f"{variant}-{alpha}-cot-{'on' if cot else 'off'}"
    data = ["--data", questions, "--pages", out / "pages", "--max-side", PAGE_SIDE]
    asking = ["--model", model, "--cot" if cot else "--no-cot", "--max-tokens", 96]
    command("lcbench", "run", "custom", *data, *asking, "--out", folder)
    asked = [row for _, row in runkit.read_jsonl(questions)]
    runkit.write_jsonl(replies := folder / "replies.jsonl", _without_lists(asked, folder))
    scored = folder / "scored"
    result = command(
        "lcbench", "score", "custom", "--data", questions, "--predictions", replies, "--out", scored
    )

    scores = [100 * row["strict"]["score"] for _, row in runkit.read_jsonl(scored / "predictions.jsonl")]
    cell = {"variant": variant, "alpha": alpha, "cot": cot}
    cell |= {"accuracy": result["strict"]["accuracy"], "interval": result["intervals"]["strict"]["accuracy"]}
    cell |= {key: result[key] for key in ("thinking_share", "mean_output_tokens", "cut_off_share")}
    for key in ("kind", "doc_id"):
        cell[f"by_{key}"] = {
            value: mean(score for row, score in zip(asked, scores, strict=True) if row[key] == value)
            for value in dict.fromkeys(row[key] for row in asked)
        }
    runkit.note(f"{folder.name}: {cell['accuracy']:.1f}% right, {cell['thinking_share']:.0%} think aloud")
    return cell


def _without_lists(asked: list[Row], folder: Path) -> Iterator[Row]:
    """lcbench's rule looks for the answer in the reply, which one that recites every page would pass."""
    for question, (_, row) in zip(asked, runkit.read_jsonl(folder / "predictions.jsonl"), strict=True):
        words = re.findall(r"\w+", tracefmt.parse_reply(row["response"]).answer.lower())
        yield row | (
            {"pred": "a rival"} if any(rival.lower() in words for rival in question["rivals"]) else {}
        )


def gain(cell: Row, over: Row) -> Row:
    """The paired difference in accuracy. Whole documents are resampled, as their questions share facts."""
    deltas = [score - over["by_doc_id"][name] for name, score in cell["by_doc_id"].items()]
    means = np.random.default_rng(0).choice(deltas, (10_000, len(deltas))).mean(axis=1)
    return {"delta": mean(deltas), "interval": np.percentile(means, [2.5, 97.5]).tolist()}


def experiment(out: Path, precision: str) -> Row:
    training, cells = {}, {}
    for variant in VARIANTS:
        training[variant] = train(out, variant, variant, precision=precision)
        for alpha in ALPHAS:
            model = merge(training[variant]["model"], alpha)
            for cot in (True, False):
                cells[variant, alpha, cot] = evaluate(out, variant, alpha, model, cot)
    # Alpha 0 is the base, for both variants.
    base = {cot: evaluate(out, "base", 0, BASE, cot) for cot in (True, False)}
    for (variant, alpha, cot), cell in cells.items():
        cell["over_base"] = gain(cell, base[cot])
        if variant == "think":
            cell["over_no_think"] = gain(cell, cells["no-think", alpha, cot])
    for name, shares in (("shared", True), ("unshared", False)):
        settings = {"precision": precision, "share_prefixes": shares, "held_out_steps": 10}
        training[name] = train(out, name, "think-few", **settings)

    on, off = cells["think", 1, True], cells["think", 1, False]
    return {
        "cells": [*base.values(), *cells.values()],
        "training": training,
        "obeys_cot": min(on["thinking_share"], 1 - off["thinking_share"]) >= OBEDIENT,
        "beats_base": on["over_base"]["interval"][0] > 0,
    }


def print_results(results: Row) -> None:
    cells = [
        [
            *(cell[key] for key in ("variant", "alpha")),
            "on" if cell["cot"] else "off",
            "{:.1f} ({:.0f} to {:.0f})".format(cell["accuracy"], *cell["interval"]),
            f"{cell['thinking_share']:.0%}",
            f"{cell['mean_output_tokens']:.1f}",
        ]
        for cell in results["cells"]
    ]
    runkit.print_table("Unseen documents", ["model", "alpha", "<cot>", "accuracy", "thinks", "tokens"], cells)
    runs = [
        [name, run["steps"], run["cpu_minutes"], ", ".join(f"{loss:.3f}" for loss in run["held_out_losses"])]
        for name, run in results["training"].items()
    ]
    runkit.print_table("Training", ["run", "steps", "CPU minutes", "held-out loss"], runs)


@click.command(help=__doc__)
@click.option("--out", type=click.Path(path_type=Path), required=True)
@click.option("--documents", default=100, show_default=True, help="To train on, with 27 questions each.")
@click.option("--test-documents", default=12, show_default=True, help="Unseen, with 15 questions each.")
@click.option("--precision", default="auto", help="For training. bf16 is faster on a CPU that has it.")
@runkit.json_option
def main(out: Path, documents: int, test_documents: int, precision: str, as_json: bool) -> None:
    write_data(out := out.resolve(), documents, test_documents)
    runkit.write_json(out / "results.json", results := experiment(out, precision))
    plot(results["cells"], out / "internalization.svg")
    if as_json:
        runkit.print_json(results)
    else:
        print_results(results)
    sys.exit(not (results["obeys_cot"] and results["beats_base"]))


if __name__ == "__main__":
    main()
