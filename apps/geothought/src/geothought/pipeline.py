"""The whole method, from problems to the table of before and after."""

import asyncio
import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import runkit
import vlmcall
from geothought import building, holdout, student
from geothought.arguments import RECIPES, Arguments, choose_recipe, locate_test
from geothought.layout import Layout
from geothought.overlap import TestSets
from geothought.problems import write_sources
from geothought.recipe import Recipe
from geothought.sample import write_sample
from geothought.summary import Summary
from geothought.tables import is_hub_name
from geothought.workshop import Workshop

STAGES = (*building.STAGES, "train", "evaluate")


class Pipeline:
    """Checks the arguments, which lie over those that the run in `out` had before."""

    def __init__(
        self,
        problems: str | Path | None = None,
        *,
        out: str | Path,
        recipe: str | Path | None = None,
        model: str | None = None,
        base_url: str | None = None,
        api_key_env: str | None = None,
        student: str | None = None,
        tests: Sequence[str | Path] = (),
        ray: str | None = None,
    ) -> None:
        folder = Path(out).expanduser().absolute()
        self.layout, self.ray = Layout(folder, folder), ray
        if problems and not is_hub_name(str(problems)):
            problems = Path(problems).expanduser().absolute()
        given = {
            "problems": problems and str(problems),
            "tests": [locate_test(test, Path.cwd()) for test in tests],
            "recipe": recipe and str(runkit.find_recipe(str(recipe), RECIPES)),
        }
        given |= {"model": model, "base_url": base_url, "api_key_env": api_key_env, "student": student}
        self.arguments = runkit.validate(Arguments, given, "the arguments").over(folder)
        self.defaults = runkit.Defaults.of(Recipe, RECIPES, folder)
        self.recipe = self.recipe_with()

    def recipe_with(self, *changes: dict[str, Any]) -> Recipe:
        recipe = choose_recipe(self.arguments, changes, self.defaults)
        if self.arguments.problems or recipe.evaluation.tests:
            return recipe
        tests = {"tests": (str(self.layout.home / "sample" / "test.jsonl"),)}
        return recipe.model_copy(update={"evaluation": recipe.evaluation.model_copy(update=tests)})

    def run(self, until: str = "evaluate") -> Summary:
        """Bring every stage up to and including `until` up to date."""
        stages, recipe, layout = STAGES[: STAGES.index(until) + 1], self.recipe, self.layout
        with runkit.Run(layout.folder) as run:
            tests = asyncio.run(self.build(run, recipe, stages))
            summary = self.summary(recipe, stages)
            if "examples" in stages:
                summary.statistics = building.assemble(run, recipe, layout, tests)
                summary.output = layout.data("examples")
            with recipe.turns.students_turn():
                if "train" in stages:
                    summary.output = student.train(run, recipe, layout)
                if "evaluate" in stages:
                    for name, model in {"base": None, "trained": summary.output}.items():
                        summary.results[name] = student.evaluate(recipe, layout, tests, name, model)
            summary.spending = self.spending()
        return summary

    async def build(self, run: runkit.Run, recipe: Recipe, stages: Sequence[str]) -> TestSets:
        """All that comes before the examples."""
        layout = self.layout
        async with vlmcall.Models(layout.replies) as models:
            if not (self.arguments.problems or (layout.home / "sample").exists()):
                write_sample(layout.home / "sample")
            tests = TestSets(recipe.evaluation.tests)
            source = self.arguments.problems or str(layout.home / "sample" / "train.jsonl")
            write_sources(source, layout, recipe.max_side, tests)
            shop = Workshop(recipe, layout, models)
            outage = contexts = None
            try:
                contexts = await building.connect(run, shop, stages)
            except vlmcall.ModelError as error:
                # Training may need the GPUs that the teacher's server had.
                if "train" not in stages or not run.remembered():
                    raise
                outage = error
            if "train" in stages:
                student.check(recipe, layout)
            await building.stream(run, shop, ["problems"])
            if outage:
                if not building.is_finished(run, shop, stages):
                    raise outage
                runkit.note("The teacher cannot be reached; going on, as its work is finished.")
            self.defaults.save(layout.folder)
            self.arguments.save(layout.folder)
            if "train" in stages and not tests.sets:
                holdout.hold_out(run, recipe, layout)
            await building.stream(run, shop, stages, self.ray, contexts)
        return tests

    def summary(self, recipe: Recipe, stages: Sequence[str]) -> Summary:
        names = building.streamed(recipe, stages)
        tallies = {name: runkit.tally(self.layout.data(name)) for name in names}
        return Summary(self.layout, tallies, self.layout.data(names[-1]))

    def spending(self) -> dict[str, vlmcall.Spending]:
        with contextlib.closing(vlmcall.ReplyStore(self.layout.replies)) as store:
            return store.spending()
