"""A merge from start to end: check, plan, stream, publish."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import runkit
from taskmerge import destination
from taskmerge.checkpoint import write_object
from taskmerge.inputs import Inputs, open_inputs
from taskmerge.plan import make_plan
from taskmerge.recipe import Recipe
from taskmerge.report import Accounts, MergedModel, Report
from taskmerge.side_files import RECORD, choose_side_files
from taskmerge.stream import write_weights

RECORD_FORMAT = 1
NOTABLE_LOSS = 0.05


def merge(
    base: str | Path,
    tuned: str | Path,
    *,
    alpha: float | Sequence[float] = 0.25,
    out: str | Path,
    origin: str | Path | None = None,
    patterns: Mapping[str, float] | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> Report:
    """Write `base + alpha * (tuned - origin)` to `out`. `settings` are the other fields of `Recipe`."""
    vector = {"tuned": tuned, "origin": origin, "weight": alpha, "patterns": patterns or {}}
    recipe = runkit.validate(Recipe, {"base": base, "vectors": [vector], "out": out, **settings}, "merge")
    return run_recipe(recipe, dry_run=dry_run)


def run_recipe(recipe: Recipe, *, dry_run: bool = False) -> Report:
    """Write the recipe's models. A dry run makes every check that needs no tensor's values."""
    outs = recipe.outputs()
    for out in outs:  # before any download
        destination.refuse_occupied(out, overwrite=recipe.overwrite or _is_named_input(out, recipe))
    accounts = Accounts()
    inputs = open_inputs(recipe, accounts, headers_only=dry_run)
    for out in outs:
        destination.refuse_inputs(out, inputs.checkpoints)
    plan = make_plan(recipe, inputs, accounts, headers_only=dry_run)
    side_files = [choose_side_files(recipe, inputs, plan, weights) for weights in outs.values()]
    accounts.notes.extend(dict.fromkeys(note for files in side_files for note in files.notes))
    report = Report(
        outputs=[
            MergedModel(out, list(weights), None, files.sources)
            for (out, weights), files in zip(outs.items(), side_files, strict=True)
        ],
        tensors=accounts,
        parameters=sum(tensor.size for tensor in plan.tensors),
        bytes_each=sum(tensor.nbytes for tensor in plan.tensors) + max(files.nbytes for files in side_files),
        dry_run=dry_run,
    )
    if dry_run:
        destination.require_space(recipe.out.expanduser(), report.bytes_each * len(outs))
        return report

    with destination.publishing(outs, overwrite=recipe.overwrite) as folders:
        destination.require_space(folders[0], report.bytes_each * len(outs))
        for folder, files in zip(folders, side_files, strict=True):
            files.write(folder)
        kept = write_weights(recipe, plan, dict(zip(folders, outs.values(), strict=True)))
        for model in inputs.checkpoints:
            model.refuse_changed()
        outputs = [_measured(inputs, *pair) for pair in zip(report.outputs, kept, strict=True)]
        for folder, (output, notes) in zip(folders, outputs, strict=True):
            write_object(folder / RECORD, _record(recipe, inputs, report, output, notes))
    accounts.notes.extend(dict.fromkeys(note for _, notes in outputs for note in notes))
    return replace(report, outputs=[output for output, _ in outputs])


def _measured(
    inputs: Inputs, output: MergedModel, shares: list[float | None]
) -> tuple[MergedModel, list[str]]:
    """The output with its realised weights, and notes on the updates that did not reach it."""
    realised, notes = [], []
    for vector, weight, share in zip(inputs.vectors, output.weights, shares, strict=True):
        realised.append(0.0 if share is None else weight * share)
        if share is None and weight:
            notes.append(f"{vector.tuned.name} equals {vector.origin.name} in every merged tensor")
        elif share is not None and share < 1 - NOTABLE_LOSS:
            notes.append(
                f"rounding kept {share:.0%} of the update from {vector.tuned.name} at alpha {weight:g}; "
                "--dtype float32 or --rounding stochastic keeps all of it"
            )
    return replace(output, realised=realised), notes


def _is_named_input(out: Path, recipe: Recipe) -> bool:
    """Such a folder gets its own error, since --overwrite would not help."""
    names = [recipe.base, *(name for vector in recipe.vectors for name in (vector.tuned, vector.origin))]
    return any(Path(name).expanduser().resolve() == out.resolve() for name in names if name)


def _record(
    recipe: Recipe, inputs: Inputs, report: Report, output: MergedModel, notes: list[str]
) -> dict[str, Any]:
    settings = recipe.model_dump(mode="json", exclude={"out", "overwrite"})
    for vector, weight in zip(settings["vectors"], output.weights, strict=True):
        vector["weight"] = weight
    summary = report.to_json()
    return {
        "format": RECORD_FORMAT,
        "taskmerge": version("tracemill-taskmerge"),
        "recipe": settings,
        "inputs": {model.name: runkit.weights_identity(model.folder) for model in inputs.checkpoints},
        "realised": output.realised,
        "files": output.files,
        "notes": summary["notes"] + notes,
        "tensors": summary["tensors"],
    }
