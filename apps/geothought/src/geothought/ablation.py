"""The paper's ablations, side by side. All cells share the teacher's work, and equal cells their model."""

import asyncio
import contextlib
from collections.abc import Sequence

import lcbench
import runkit
from geothought import building, student
from geothought.arguments import RECIPES
from geothought.layout import Layout
from geothought.pipeline import STAGES, Pipeline
from geothought.recipe import Recipe
from geothought.summary import Summary

CELLS = ("filtered", "no-cot", "unfiltered", "given-only", "grpo", "sft-grpo")
_FULL_METHOD = {"method": "sft", "examples": {"think": True, "generated": "filtered"}}


def ablate(pipeline: Pipeline, cells: Sequence[str] = ()) -> Summary:
    """Train and score each cell, and write a report for each test set to RUN/ablation."""
    home = pipeline.layout
    recipes = {cell: _cell_recipe(pipeline, cell) for cell in cells or CELLS}
    if with_grpo := next((recipe for recipe in recipes.values() if recipe.method != "sft"), None):
        student.check(with_grpo, home)
    widest = max(recipes.values(), key=lambda recipe: recipe.generates)
    with runkit.Run(home.folder) as home_run, widest.turns.students_turn():
        tests = asyncio.run(pipeline.build(home_run, widest, STAGES))
        summary = pipeline.summary(widest, STAGES)
        summary.results["base"] = student.evaluate(
            pipeline.recipe_with(_FULL_METHOD), home, tests, "base", None
        )
        for cell, recipe in recipes.items():
            layout = _cell_layout(pipeline, recipe)
            with contextlib.nullcontext(home_run) if layout == home else runkit.Run(layout.folder) as run:
                building.assemble(run, recipe, layout, tests)
                try:
                    model = student.train(run, recipe, layout)
                except runkit.Dropped as error:
                    runkit.note(f"Leaving out {cell}: {error}")
                    continue
            summary.results[cell] = student.evaluate(recipe, layout, tests, cell, model)
        summary.output, summary.spending = home.folder / "ablation", pipeline.spending()
        for test in summary.results["base"]:
            comparison = lcbench.compare(
                {name: each[test] for name, each in summary.results.items()},
                vary=["system", "max_side", "image_size"],
            )
            for suffix in ("md", "html"):
                lcbench.write_report(comparison, summary.output / f"{test}.{suffix}")
    return summary


def _cell_recipe(pipeline: Pipeline, cell: str) -> Recipe:
    if cell not in CELLS:
        raise runkit.UserError(f"there is no cell '{cell}'; choose among {', '.join(CELLS)}")
    changes = {} if cell == "filtered" else runkit.read_toml(RECIPES / f"{cell}.toml")
    return pipeline.recipe_with(_FULL_METHOD, changes)


def _cell_layout(pipeline: Pipeline, recipe: Recipe) -> Layout:
    """Cells with the same examples share a folder, so SFT before GRPO is done once."""
    if recipe.examples == pipeline.recipe.examples:
        return pipeline.layout
    name = f"{recipe.examples.generated}-{'cot' if recipe.examples.think else 'no-cot'}"
    return Layout(pipeline.layout.home / "ablation" / name, pipeline.layout.home)
