"""The student's stages: holding out, SFT, GRPO and evaluation."""

import asyncio
import importlib.util
from collections import Counter
from pathlib import Path

import consensus
import cpsft
import lcbench
import runkit
import tracefmt
import vlmcall
from geothought.layout import Layout
from geothought.overlap import TestSet, TestSets
from geothought.recipe import Recipe
from geothought.rows import Problem, Traced, read

Results = dict[str, lcbench.Result]
"""By test set."""


def _student(recipe: Recipe) -> str:
    return recipe.student or vlmcall.default_model()


def check(recipe: Recipe) -> None:
    """Refuse, before any model is paid, what would fail only after the data is built."""
    cpsft.check_model(_student(recipe))
    if recipe.method != "sft" and not importlib.util.find_spec("trl"):
        raise runkit.UserError("GRPO needs TRL; install tracemill-geothought[grpo]")


def hold_out(run: runkit.Run, recipe: Recipe, layout: Layout) -> None:
    """Set whole diagrams aside, since the questions about one give each other away."""
    settings = recipe.evaluation

    def work() -> None:
        sizes = Counter(problem.image for problem in read(Problem, layout.data("problems")))
        if len(sizes) < 2:
            raise runkit.UserError(
                "one diagram is too few to both train and test on; add more, or give --test"
            )
        wanted, chosen = min(settings.held_out_share * sizes.total(), settings.max_questions), set()
        for image in sorted(sizes, key=lambda image: runkit.fingerprint(recipe.seed, image))[:-1]:
            if wanted > 0:
                chosen.add(image)
                wanted -= sizes[image]
        held_out = (problem for problem in read(Problem, layout.data("problems")) if problem.image in chosen)
        rows = ({"image_path": p.image, "question": p.question, "ground_truth": p.gold} for p in held_out)
        runkit.write_jsonl(layout.data("held_out"), rows)

    depends_on = [recipe.seed, settings.held_out_share, settings.max_questions]
    run.make(
        "held_out",
        work,
        output=layout.data("held_out"),
        inputs=[layout.data("problems")],
        settings=depends_on,
    )


def _held_out_diagrams(recipe: Recipe, layout: Layout) -> set[str]:
    """Also those of problems that are resized or recompressed copies of a held-out one."""
    if recipe.evaluation.tests:
        return set()
    held_out = TestSets([str(layout.data("held_out"))])
    images = [row["image_path"] for _, row in runkit.read_jsonl(layout.data("held_out"))]
    for problem in read(Problem, layout.data("problems")):
        if held_out.holding(problem.question, problem.gold, layout.image(problem.image)):
            images.append(problem.image)
    return {Path(image).name for image in images}


def train(run: runkit.Run, recipe: Recipe, layout: Layout) -> Path:
    """The folder of the finished model."""
    if recipe.method == "grpo":
        return _grpo(recipe, layout, _student(recipe), layout.folder / "grpo")
    tuned = _sft(run, recipe, layout)
    return tuned if recipe.method == "sft" else _grpo(recipe, layout, tuned, layout.folder / "sft-grpo")


def _sft(run: runkit.Run, recipe: Recipe, layout: Layout) -> Path:
    held_out, data = _held_out_diagrams(recipe, layout), layout.data("train")
    examples = tracefmt.read_examples(layout.data("examples"))
    tracefmt.write_examples(data, (e for e in examples if not held_out & {Path(i).name for i in e.images}))
    if not data.stat().st_size:
        raise runkit.UserError("every example is about a held-out diagram; add problems, or give --test")
    config = cpsft.TrainConfig(
        model=_student(recipe), data=data, out=layout.folder / "train", train=recipe.train
    )
    run.make(
        "train",
        lambda: cpsft.train(config),
        output=config.out / "model",
        inputs=[data, *(source.path for mix in recipe.train.mixes for source in mix.sources)],
        settings=[runkit.weights_identity(runkit.locate_model(config.model)), recipe.train],
    )
    return config.out / "model"


def _grpo(recipe: Recipe, layout: Layout, model: str | Path, out: Path) -> Path:
    held_out, takes_accepted = _held_out_diagrams(recipe, layout), recipe.method == "grpo"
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
    return cpsft.grpo(model, prompts, rewards, recipe.grpo, out).model


def evaluate(recipe: Recipe, layout: Layout, tests: TestSets, name: str, model: Path | None) -> Results:
    """Score `model`, or the untrained student, greedily on each test set."""
    settings = recipe.evaluation

    async def work() -> Results:
        results = {}
        async with vlmcall.Models(layout.replies) as models:
            for test in tests.sets or [TestSet("held-out", "geoqa", layout.data("held_out"))]:
                evaluation = lcbench.Evaluation(
                    model=vlmcall.ModelSpec(name=str(model or _student(recipe))),
                    data=test.data,
                    out=layout.home / "evaluation" / name / test.name,
                    system=recipe.examples.system,
                    max_side=settings.max_side,
                    max_tokens=settings.max_tokens,
                    limit=settings.max_questions,
                    seed=recipe.seed,
                )
                results[test.name] = await lcbench.evaluate(test.benchmark, models, evaluation)
        return results

    return asyncio.run(work())
