"""The student's stages: training and merging."""

from pathlib import Path

import cpsft
import runkit
import taskmerge
import vlmcall
from longdoc import holdout, parts
from longdoc.layout import Layout
from longdoc.recipe import Recipe


def student_name(recipe: Recipe) -> str:
    """The recipe's student, or the model that suits this machine."""
    return recipe.student or vlmcall.default_model()


def weights_of(name: str | None) -> str | None:
    """The identity of a model's weights, which are downloaded if they are not here."""
    return name and runkit.weights_identity(runkit.locate_model(name))


def settle_fit(recipe: Recipe, layout: Layout) -> cpsft.Fit:
    """What the student can train on here, once its GPUs are free. It must hold a page and an answer."""
    fit = cpsft.fit(student_name(recipe), recipe.train, out=layout.training, when_free=True)
    if (needed := 2 * parts.page_tokens(recipe.pages.letter_size, fit)) > fit.pack_tokens:
        raise runkit.UserError(
            f"a page and its answer need about {needed} tokens, but training has {fit.describe()}; raise "
            "train.pack_tokens, lower train.min_side, or choose another student"
        )
    return fit


def check(recipe: Recipe, layout: Layout) -> None:
    """Refuse, before any model is paid, what would fail only after the data is built."""
    fit = settle_fit(recipe, layout)
    if not layout.tuned.exists():
        now = (
            recipe.turns.check(lambda: cpsft.fit(student_name(recipe), recipe.train, out=layout.training))
            or fit
        )
        runkit.note(f"Training will use {now.describe()}.")
        if now.pack_tokens < fit.pack_tokens:
            runkit.note(
                f"The GPU has other processes. For packs of {fit.pack_tokens:,} tokens, run `longdoc "
                "build`, and stop them before you go on."
            )
    for name in (
        student_name(recipe),
        recipe.merge.cpt,
        recipe.merge.cpt_origin if recipe.merge.cpt else None,
    ):
        weights_of(name)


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
    model = student_name(recipe)

    def work() -> None:
        config = cpsft.TrainConfig(model=model, data=examples, out=layout.training, train=recipe.train)
        if not cpsft.has_begun(config):  # training that began on whole documents goes on with them
            fit = cpsft.fit(model, recipe.train, out=layout.training)
            data = parts.fit_examples(examples, layout.data("train_parts"), fit)
            config = config.model_copy(update={"data": data})
        cpsft.train(config)

    run.make(
        "train",
        work,
        output=layout.tuned,
        inputs=[examples, *recipe.train.mix_files],
        settings=[weights_of(model), recipe.train],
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
            base=student_name(recipe), vectors=tuple(vectors), out=out, dtype=settings.dtype, overwrite=True
        )
        report = taskmerge.run_recipe(merging)
        realised = (report.outputs[0].realised or [settings.alpha])[0]
        runkit.note(f"Merged at alpha {settings.alpha:g}; after rounding, it stands at {realised:.3g}.")

    origins = [student_name(recipe), settings.cpt, settings.cpt and settings.cpt_origin]
    run.make(
        name, work, output=out, inputs=[layout.tuned], settings=[settings, list(map(weights_of, origins))]
    )
    return out
