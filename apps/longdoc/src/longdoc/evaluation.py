"""Scoring a model on the held-out questions."""

import asyncio
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import lcbench
import runkit
import vlmcall
from longdoc.layout import Layout
from longdoc.recipe import Recipe
from longdoc.student import student_name, weights_of

Key = TypeVar("Key")


class JudgeAway(runkit.Unfinished):
    """The model's answers are stored, and wait for the judge's server."""


def evaluate_all(evaluations: Mapping[Key, Callable[[], lcbench.Result]]) -> dict[Key, lcbench.Result]:
    """Run each. With the judge away, all models answer first, so that its server is started only once."""
    results, waiting = {}, None
    for key, evaluation in evaluations.items():
        try:
            results[key] = evaluation()
        except JudgeAway as error:
            waiting = error
    if waiting:
        raise waiting
    return results


def evaluate(
    run: runkit.Run, recipe: Recipe, layout: Layout, name: str, model: Path | None, cot: bool
) -> lcbench.Result:
    """Score `model`, or the untrained student. Without the judge, it stores the answers and raises."""
    settings, student = recipe.evaluation, str(model or student_name(recipe))
    out = layout.folder / "evaluation" / f"{name}-cot-{'on' if cot else 'off'}"
    evaluation = lcbench.Evaluation(
        model=vlmcall.ModelSpec(name=student),
        judge=recipe.spec("judge") if settings.use_judge else None,
        data=layout.data("held_out"),
        out=out,
        pages=layout.pages,
        cot=cot,
        page_labels=recipe.examples.page_labels,
        max_pages=recipe.pages.max_pages,
        parts=True,
        max_side=settings.max_side,
        max_tokens=settings.cot_max_tokens if cot else settings.max_tokens,
    )
    key = str(out.relative_to(layout.home))
    inputs = runkit.fingerprint(
        evaluation.model_dump(mode="json", exclude_defaults=True),
        weights_of(student),
        runkit.file_digest(layout.data("held_out")),
    )

    async def work() -> lcbench.Result:
        async with vlmcall.Models(layout.replies) as models:
            if outage := await judge_outage(recipe, models):
                if run.remembered().get(key) == inputs and (out / "result.json").exists():
                    return lcbench.Result.load(out)
                await lcbench.collect_replies("custom", models, evaluation)
                raise JudgeAway(
                    "the student's answers are stored, and it no longer needs the GPU: start the judge's "
                    f"server at {' and '.join(recipe.spec('judge').urls)}, and run the same command again "
                    f"({str(outage).partition(';')[0]})"
                )
            run.remember({key: ""})
            result = await lcbench.evaluate("custom", models, evaluation)
            run.remember({key: inputs})
            return result

    return asyncio.run(work())


async def judge_outage(recipe: Recipe, models: vlmcall.Models) -> vlmcall.ModelError | None:
    """Why the judge's server cannot be used now. A judge in this process that cannot be is an error."""
    try:
        if recipe.evaluation.use_judge:
            await models.client(recipe.spec("judge"))
    except vlmcall.ModelError as error:
        if not recipe.spec("judge").urls:
            raise
        return error
    return None
