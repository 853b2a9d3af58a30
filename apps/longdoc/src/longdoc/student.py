"""The student's stages: training, merging, and evaluation before and after."""

import asyncio
from pathlib import Path

import cpsft
import lcbench
import runkit
import taskmerge
import vlmcall
from longdoc import holdout
from longdoc.layout import Layout
from longdoc.recipe import Recipe


def _student(recipe: Recipe) -> str:
    return recipe.student or vlmcall.default_model()


def _weights(name: str | None) -> str | None:
    return name and runkit.weights_identity(runkit.locate_model(name))


def check(recipe: Recipe) -> None:
    """Refuse, before any model is paid, what would fail only after the data is built."""
    cpsft.check_model(_student(recipe), recipe.train)
    for name in (recipe.merge.cpt, recipe.merge.cpt_origin if recipe.merge.cpt else None):
        _weights(name)


def hold_out(run: runkit.Run, recipe: Recipe, layout: Layout) -> None:
    run.make(
        "held_out",
        lambda: holdout.write_held_out(recipe, layout),
        output=layout.data("held_out"),
        inputs=[layout.data("answers"), layout.data("sources")],
        settings=[recipe.seed, recipe.evaluation.held_out_share, recipe.evaluation.max_questions],
    )


def train(run: runkit.Run, recipe: Recipe, layout: Layout) -> None:
    examples = layout.data("train")
    inputs = [layout.data("examples"), layout.data("held_out")]
    run.make("split", lambda: holdout.write_training_examples(layout), output=examples, inputs=inputs)
    config = cpsft.TrainConfig(model=_student(recipe), data=examples, out=layout.training, train=recipe.train)
    run.make(
        "train",
        lambda: cpsft.train(config),
        output=layout.tuned,
        inputs=[examples, *recipe.train.mix_files],
        settings=[_weights(config.model), recipe.train],
    )


def merge(run: runkit.Run, recipe: Recipe, layout: Layout, name: str = "merged") -> Path:
    settings, out = recipe.merge, layout.folder / name
    vectors = [taskmerge.Vector(tuned=str(layout.tuned), weight=(settings.alpha,))]
    if settings.cpt:
        vectors.append(
            taskmerge.Vector(tuned=settings.cpt, origin=settings.cpt_origin, weight=(settings.cpt_weight,))
        )

    def work() -> None:
        merging = taskmerge.Recipe(
            base=_student(recipe), vectors=tuple(vectors), out=out, dtype=settings.dtype, overwrite=True
        )
        report = taskmerge.run_recipe(merging)
        realised = (report.outputs[0].realised or [settings.alpha])[0]
        runkit.note(f"Merged at alpha {settings.alpha:g}; after rounding, it stands at {realised:.3g}.")

    origins = [_student(recipe), settings.cpt, settings.cpt and settings.cpt_origin]
    run.make(name, work, output=out, inputs=[layout.tuned], settings=[settings, list(map(_weights, origins))])
    return out


def evaluate(recipe: Recipe, layout: Layout, name: str, model: Path | None, cot: bool) -> lcbench.Result:
    """Score `model`, or the untrained student, on the held-out questions."""
    settings = recipe.evaluation
    evaluation = lcbench.Evaluation(
        model=vlmcall.ModelSpec(name=str(model or _student(recipe))),
        judge=recipe.spec("judge") if settings.use_judge else None,
        data=layout.data("held_out"),
        out=layout.folder / "evaluation" / f"{name}-cot-{'on' if cot else 'off'}",
        pages=layout.pages,
        cot=cot,
        page_labels=recipe.examples.page_labels,
        max_pages=recipe.pages.max_pages,
        max_side=settings.max_side,
        max_tokens=settings.cot_max_tokens if cot else settings.max_tokens,
    )

    async def work() -> lcbench.Result:
        async with vlmcall.Models(layout.replies) as models:
            return await lcbench.evaluate("custom", models, evaluation)

    return asyncio.run(work())
