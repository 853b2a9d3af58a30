"""The paper's ablations. Cells share the questions, the held-out set, every stored reply and equal models."""

import asyncio
import contextlib
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import lcbench
import runkit
import vlmcall
from longdoc import evaluation, student
from longdoc.arguments import RECIPES, choose_recipe
from longdoc.layout import Layout
from longdoc.pipeline import STAGES, Pipeline
from longdoc.recipe import Recipe

FULL_METHOD = "think"
# What each trained model changes in the full method.
VARIANTS: dict[str, dict[str, Any]] = {
    FULL_METHOD: {},
    "no-think": {"examples": {"think": False}},
    "v1": runkit.read_toml(RECIPES / "v1.toml"),
    "text-branch": {"answers": {"text_share": 1}},
    "visual-branch": {"answers": {"text_share": 0}},
    "distillation": {"method": "distillation"},
    "thinking-teacher": {"method": "thinking-teacher"},
}


class Cell(NamedTuple):
    variant: str | None
    """None is the untrained student."""
    cot: bool
    alpha: float | None = None

    def __str__(self) -> str:
        alpha = "" if self.alpha is None else f", alpha {self.alpha:g}"
        return f"{self.variant or 'base'}{alpha}, <cot> {'on' if self.cot else 'off'}"


# The first cell of a grid is what the others are compared with.
GRIDS = {
    "think": [Cell(variant, cot) for variant in ("no-think", FULL_METHOD) for cot in (False, True)],
    "alpha": [Cell(None, True), *(Cell(FULL_METHOD, True, alpha) for alpha in (0.25, 0.5, 1))],
    "trace": [Cell("v1", True), Cell(FULL_METHOD, True)],
    "branch": [Cell(variant, True) for variant in ("visual-branch", "text-branch", FULL_METHOD)],
    "baselines": [
        Cell(None, False),
        Cell("distillation", False),
        Cell("thinking-teacher", True),
        Cell(FULL_METHOD, True),
    ],
}


def ablate(pipeline: Pipeline, grids: Sequence[str] = ()) -> dict[str, lcbench.Comparison]:
    """Run the grids, or all of them, and write a report of each to RUN/ablation."""
    recipe, home = pipeline.recipe, pipeline.layout
    if recipe.method != "v2" or not recipe.examples.think:
        raise runkit.UserError(
            "ablations vary the full method; give a recipe with the v2 trace and think = true"
        )
    if unknown := set(grids) - GRIDS.keys():
        raise runkit.UserError(f"there is no grid '{unknown.pop()}'; choose among {', '.join(GRIDS)}")
    chosen = {grid: GRIDS[grid] for grid in grids or GRIDS}
    if "baselines" in chosen and "thinking_teacher" not in recipe.roles:
        runkit.note("The recipe has no [roles.thinking_teacher], so that baseline is left out.")
        chosen["baselines"] = [cell for cell in chosen["baselines"] if cell.variant != "thinking-teacher"]

    comparisons, corpus = {}, pipeline.corpus(home.folder / "sample")
    with runkit.Run(home.folder) as run:
        asyncio.run(pipeline.build(run, corpus, STAGES))
        student.hold_out(run, recipe, home)
        with recipe.turns.students_turn():
            results = evaluation.evaluate_all(
                {
                    cell: functools.partial(_result, pipeline, run, cell)
                    for grid in chosen.values()
                    for cell in grid
                }
            )
        for grid, cells in chosen.items():
            runs = {str(cell): results[cell] for cell in cells}
            comparisons[grid] = lcbench.compare(runs, vary=["cot", "page_labels"])
            for suffix in ("md", "html"):
                lcbench.write_report(comparisons[grid], home.folder / "ablation" / f"{grid}.{suffix}")
    return comparisons


def _result(pipeline: Pipeline, home_run: runkit.Run, cell: Cell) -> lcbench.Result:
    home = pipeline.layout
    if cell.variant is None:
        return evaluation.evaluate(home_run, pipeline.recipe, home, "base", None, cell.cot)
    changes = [VARIANTS[cell.variant], {"merge": {"alpha": cell.alpha}}]
    recipe = choose_recipe(pipeline.arguments, changes, pipeline.defaults)
    is_home = cell.variant == FULL_METHOD
    layout = home if is_home else Layout(home.folder / "ablation" / cell.variant, home.folder)
    name = "merged" if recipe.merge == pipeline.recipe.merge else f"merged-{recipe.merge.alpha:g}"
    with contextlib.nullcontext(home_run) if is_home else runkit.Run(layout.folder) as run:
        if not is_home:
            asyncio.run(_build(pipeline, run, recipe, layout))
        student.train(run, recipe, layout)
        merged = student.merge(run, recipe, layout, name)
        return evaluation.evaluate(run, recipe, layout, name, merged, cell.cot)


async def _build(pipeline: Pipeline, run: runkit.Run, recipe: Recipe, layout: Layout) -> None:
    build = pipeline.build_of(recipe, layout, ["scores", "answers", "examples"])
    async with vlmcall.Models(layout.replies) as models:
        await build.run(run, await build.connect(models))
