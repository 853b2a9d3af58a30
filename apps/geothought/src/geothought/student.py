"""The student's stages: SFT, GRPO and evaluation."""

import asyncio
import functools
import importlib.util
from pathlib import Path

import consensus
import cpsft
import lcbench
import runkit
import tracefmt
import vlmcall
from geothought import holdout
from geothought.layout import Layout
from geothought.overlap import TestSet, TestSets
from geothought.recipe import Recipe
from geothought.rows import Traced, read

Results = dict[str, lcbench.Result]
"""By test set."""


def _student(recipe: Recipe) -> str:
    return recipe.student or vlmcall.default_model()


def check(recipe: Recipe, layout: Layout) -> None:
    """Refuse, before any model is paid, what would fail only after the data is built."""
    fit = functools.partial(cpsft.fit, _student(recipe), recipe.train, out=layout.folder / "train")
    fit(when_free=True)
    if not any(layout.folder.glob("*/model")):
        recipe.turns.check(fit)
    runkit.locate_model(_student(recipe))
    if recipe.method != "sft" and not importlib.util.find_spec("trl"):
        raise runkit.UserError("GRPO needs TRL; install tracemill-geothought[grpo]")


def train(run: runkit.Run, recipe: Recipe, layout: Layout) -> Path:
    """The folder of the finished model."""
    if recipe.method == "grpo":
        return _grpo(recipe, layout, _student(recipe), layout.folder / "grpo")
    tuned = _sft(run, recipe, layout)
    return tuned if recipe.method == "sft" else _grpo(recipe, layout, tuned, layout.folder / "sft-grpo")


def _sft(run: runkit.Run, recipe: Recipe, layout: Layout) -> Path:
    data = holdout.split(run, recipe, layout)
    config = cpsft.TrainConfig(
        model=_student(recipe), data=data, out=layout.folder / "train", train=recipe.train
    )
    run.make(
        "train",
        lambda: cpsft.train(config),
        output=config.out / "model",
        inputs=[data, *recipe.train.mix_files],
        settings=[runkit.weights_identity(runkit.locate_model(config.model)), recipe.train],
    )
    return config.out / "model"


def _grpo(recipe: Recipe, layout: Layout, model: str | Path, out: Path) -> Path:
    held_out, takes_accepted = holdout.held_out_diagrams(recipe, layout), recipe.method == "grpo"
    prompts = [
        cpsft.Prompt(
            tracefmt.escape(row.question),
            [layout.image(row.image)],
            recipe.examples.system,
            {"solution": row.gold},
        )
        for row in read(Traced, layout.data("traces"))
        if row.accepted == takes_accepted and Path(row.image).name not in held_out
    ]
    if not prompts:
        wanted = "solved" if takes_accepted else "failed"
        raise runkit.Dropped("no prompts for GRPO", f"it takes problems that the teacher {wanted}")
    rewards = (consensus.accuracy_reward, consensus.format_reward)
    return cpsft.grpo(model, prompts, rewards, recipe.grpo_settings, out).model


def evaluate(recipe: Recipe, layout: Layout, tests: TestSets, name: str, model: Path | None) -> Results:
    """Score `model`, or the untrained student, greedily on each test set."""
    settings, (max_side, image_size) = recipe.evaluation, recipe.diagram_size

    async def work() -> Results:
        results = {}
        async with vlmcall.Models(layout.replies) as models:
            for test in tests.sets or [TestSet("held-out", "geoqa", layout.data("held_out"))]:
                evaluation = lcbench.Evaluation(
                    model=vlmcall.ModelSpec(name=str(model or _student(recipe))),
                    data=test.data,
                    out=layout.home / "evaluation" / name / test.name,
                    system=recipe.examples.system,
                    max_side=max_side,
                    image_size=image_size,
                    max_tokens=settings.max_tokens,
                    limit=settings.max_questions,
                    seed=recipe.seed,
                )
                results[test.name] = await lcbench.evaluate(test.benchmark, models, evaluation)
        return results

    return asyncio.run(work())
