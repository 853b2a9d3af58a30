"""The whole method, from PDFs to the table of before and after."""

import asyncio
import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path

import runkit
import vlmcall
from longdoc import building, evaluation, student
from longdoc.arguments import RECIPES, Arguments, choose_recipe
from longdoc.corpus import Corpus
from longdoc.layout import Layout
from longdoc.recipe import Recipe
from longdoc.summary import Results, Summary
from runkit.fingerprints import path_identity

STAGES = (*building.STAGES, "train", "merge", "evaluate")
# The run remembers under this name which training's answers are stored for the judge.
_AWAITS_JUDGE = "awaits the judge"


class Pipeline:
    """Checks the arguments, which lie over those that the run in `out` had before."""

    def __init__(
        self,
        paths: Sequence[str | Path] = (),
        *,
        out: str | Path,
        recipe: str | Path | None = None,
        model: str | None = None,
        base_url: str | None = None,
        api_key_env: str | None = None,
        student: str | None = None,
        questions: str | Path | None = None,
        exclude: Sequence[str | Path] = (),
        ray: str | None = None,
    ) -> None:
        folder = Path(out).expanduser().absolute()
        self.layout, self.ray = Layout(folder, folder), ray
        given = {
            "paths": paths,
            "questions": questions,
            "exclude": exclude,
            "model": model,
            "base_url": base_url,
            "api_key_env": api_key_env,
        }
        given |= {"student": student, "recipe": recipe and str(runkit.find_recipe(str(recipe), RECIPES))}
        self.arguments = runkit.validate(Arguments, given, "the arguments").over(folder)
        self.defaults = runkit.Defaults.of(Recipe, RECIPES, folder)
        self.recipe = choose_recipe(self.arguments, defaults=self.defaults)
        if self.arguments.questions and not self.arguments.paths:
            raise runkit.UserError("--questions needs the PDFs, or the folder, that the questions are about")

    def corpus(self, sample_folder: Path) -> Corpus:
        paths = self.arguments.paths
        if not paths:
            from longdoc.sample import write_sample

            paths = (write_sample(sample_folder),)
        return Corpus.find(paths, self.arguments.questions, self.recipe.exclude)

    def build_of(self, recipe: Recipe, layout: Layout, stages: Sequence[str]) -> building.Build:
        stages = tuple(stage for stage in stages if stage in building.STAGES)
        return building.Build(recipe, layout, stages, not self.arguments.questions, self.ray)

    def run(self, until: str = "evaluate") -> Summary:
        """Bring every stage up to and including `until` up to date."""
        stages = STAGES[: STAGES.index(until) + 1]
        recipe, layout = self.recipe, self.layout
        corpus = self.corpus(layout.folder / "sample")
        with runkit.Run(layout.folder) as run:
            asyncio.run(self.build(run, corpus, stages))
            output = layout.data(
                until if until in self.build_of(recipe, layout, stages).roles() else "questions"
            )
            with recipe.turns.students_turn():
                if "train" in stages:
                    student.hold_out(run, recipe, layout)
                    student.train(run, recipe, layout)
                    output = layout.tuned
                if "merge" in stages:
                    output = student.merge(run, recipe, layout)
                results = self._before_and_after(run, output) if "evaluate" in stages else {}
            return self.summary(stages, output, results)

    def _before_and_after(self, run: runkit.Run, merged: Path) -> Results:
        models = {"base": None, "merged": merged}
        evaluations = {
            (name, cot): functools.partial(
                evaluation.evaluate, run, self.recipe, self.layout, name, model, cot
            )
            for name, model in models.items()
            for cot in (False, True)
        }
        try:
            results = evaluation.evaluate_all(evaluations)
        except evaluation.JudgeAway:
            run.remember({_AWAITS_JUDGE: self._training()})
            raise
        if run.remembered().get(_AWAITS_JUDGE):
            run.remember({_AWAITS_JUDGE: ""})
        return results

    def _training(self) -> str:
        """Changes with the examples, the trained model, or the settings that it was trained with."""
        paths = (self.layout.data("examples"), self.layout.tuned)
        made = [path.exists() and path_identity(path) for path in paths]
        return runkit.fingerprint(made, self.recipe.student, self.recipe.train)

    def _is_between_turns(self, run: runkit.Run) -> bool:
        """Whether only the judge's turn is left, so that mended examples would undo the student's."""
        waiting = run.remembered().get(_AWAITS_JUDGE)
        return bool(waiting) and waiting == self._training()

    async def build(self, run: runkit.Run, corpus: Corpus, stages: Sequence[str]) -> None:
        recipe, layout = self.recipe, self.layout
        build = self.build_of(recipe, layout, stages)
        async with vlmcall.Models(layout.replies) as models:
            outage = None
            try:
                clients = await build.connect(models)
            except vlmcall.ModelError as error:
                # Training may need the GPUs that the teachers' server had.
                if "train" not in stages or not run.remembered():
                    raise
                outage = error
            judge_outage = await evaluation.judge_outage(recipe, models) if "evaluate" in stages else None
            if "train" in stages:
                student.check(recipe, layout)
            await corpus.write(run, layout)
            if outage and not build.is_finished(run):
                raise outage
            # A judge on this machine may be waiting for the GPU. Any other must answer before work is paid.
            is_local = runkit.Turns(recipe.spec("judge").urls).local_servers
            if judge_outage and not is_local and not build.is_finished(run):
                raise judge_outage
            self.defaults.save(layout.folder)
            self.arguments.save(layout.folder)
            if outage:
                runkit.note("The teachers cannot be reached; going on, as their examples are finished.")
            else:
                await build.run(run, clients, mend=not ("evaluate" in stages and self._is_between_turns(run)))

    def summary(self, stages: Sequence[str], output: Path, results: Results) -> Summary:
        names = ["sources", *self.build_of(self.recipe, self.layout, stages).roles()]
        with contextlib.closing(vlmcall.ReplyStore(self.layout.replies)) as store:
            spending = store.spending()
        tallies = {name: runkit.tally(self.layout.data(name)) for name in names}
        return Summary(self.layout, tallies, spending, output, results)
