"""The order of the building stages, and what each depends on."""

import contextlib
import functools
from collections.abc import Sequence

import runkit
import vlmcall
from geothought import examples, problems, questions, traces
from geothought.layout import Layout
from geothought.overlap import TestSets
from geothought.recipe import Recipe, Role
from geothought.workshop import Workshop, open_workshop

STAGES = ("problems", "traces", "questions", "votes", "examples")
_ROLES: dict[str, Role] = {"traces": "teacher", "questions": "writer", "votes": "teacher"}
# The file that each chain of stages starts from. Both the teacher's chains read the problems.
_CHAINS = {"sources": ("problems", "traces"), "problems": ("questions", "votes")}


def streamed(recipe: Recipe, stages: Sequence[str]) -> list[str]:
    """Those of `stages` that go through the problems one by one."""
    return [stage for stage in STAGES[: 4 if recipe.generates else 2] if stage in stages]


async def connect(shop: Workshop, stages: Sequence[str]) -> dict[str, vlmcall.Client]:
    return {
        stage: await shop.client(_ROLES[stage]) for stage in streamed(shop.recipe, stages) if stage in _ROLES
    }


async def stream(run: runkit.Run, shop: Workshop, stages: Sequence[str], ray_address: str | None) -> None:
    recipe, layout, clients = shop.recipe, shop.layout, await connect(shop, stages)
    in_process = {client.identity for client in clients.values() if client.in_process}
    if ray_address and in_process:
        raise runkit.UserError("--ray needs every model on a server; give --base-url")
    work_and_settings = {
        "problems": (problems.keep_usable, []),
        "traces": (traces.trace, [recipe.seed, recipe.traces]),
        "questions": (questions.write, [recipe.seed, recipe.questions]),
        "votes": (traces.vote, [recipe.seed, recipe.traces, recipe.voting]),
    }

    def step(stage: str) -> runkit.Step[Workshop]:
        work, settings = work_and_settings[stage]
        weights = clients[stage].identity if stage in clients else None
        return runkit.Step(stage, layout.data(stage), work, [settings, weights], recipe.max_drop_share)

    # One model here stays loaded through both chains; two take turns.
    stays_loaded = len(in_process) == 1
    with contextlib.closing(vlmcall.ReplyStore(layout.replies)) as store:
        for source, chain in _CHAINS.items():
            await runkit.Flow(
                layout.data(source),
                [step(stage) for stage in chain if stage in streamed(recipe, stages)],
                "image",
                (lambda _: contextlib.nullcontext(shop))
                if stays_loaded
                else functools.partial(open_workshop, recipe, layout),
                shared=store,
                concurrency=recipe.diagrams_at_once,
                overlap=len(in_process) < 2,
                ray_address=ray_address,
                unit_name="diagram",
            ).run(run)


def assemble(run: runkit.Run, recipe: Recipe, layout: Layout, tests: TestSets) -> runkit.Row:
    """Write the examples, and return their statistics."""
    run.make(
        "examples",
        lambda: examples.write_examples(recipe, layout, tests),
        output=layout.data("examples"),
        inputs=[layout.data("traces"), *([layout.data("votes")] if recipe.generates else [])],
        settings=[recipe.examples, tests.identity],
    )
    statistics = examples.statistics(recipe, layout)
    runkit.write_json(layout.statistics, statistics)
    if voting := statistics["voting"]:
        if identical := voting["ballots"].get("identical"):
            cause = (
                "traces.pattern leaves few ways to write one"
                if recipe.traces.pattern
                else "if that is many, the teacher ignores sampling or voting.temperature is too low"
            )
            runkit.note(f"{identical} samples repeated another word for word and cast no vote; {cause}.")
        if not voting["accepted"] and recipe.examples.generated == "filtered":
            runkit.note("The vote kept no question, so the examples are the rejection-sampled set alone.")
    return statistics
