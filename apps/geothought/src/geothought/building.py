"""The order of the building stages, and what each depends on."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import runkit
import vlmcall
from geothought import examples, problems, questions, statistics, traces
from geothought.layout import Layout
from geothought.overlap import TestSets
from geothought.recipe import Recipe, Role
from geothought.workshop import Workshop, open_workshop

STAGES = ("problems", "traces", "questions", "votes", "examples")
_ROLES: dict[str, Role] = {"traces": "teacher", "questions": "writer", "votes": "teacher"}
# The file that each chain of stages starts from. Both the teacher's chains read the problems.
_CHAINS = {"sources": ("problems", "traces"), "problems": ("questions", "votes")}

Contexts = dict[str, int | None]
"""In tokens, by role."""


def streamed(recipe: Recipe, stages: Sequence[str]) -> list[str]:
    """Those of `stages` that go through the problems one by one."""
    return [stage for stage in STAGES[: 4 if recipe.generates else 2] if stage in stages]


def _specs(recipe: Recipe, stages: Sequence[str]) -> dict[str, vlmcall.ModelSpec]:
    return {stage: recipe.spec(_ROLES[stage]) for stage in streamed(recipe, stages) if stage in _ROLES}


async def connect(run: runkit.Run, shop: Workshop, stages: Sequence[str]) -> Contexts:
    """Look the models up, and note whose weights they are."""
    contexts: Contexts = {}
    for stage, spec in _specs(shop.recipe, stages).items():
        client = await shop.client(_ROLES[stage])
        run.remember({runkit.fingerprint(spec): client.identity})
        contexts[_ROLES[stage]] = client.stated_context
    return contexts


def is_finished(run: runkit.Run, shop: Workshop, stages: Sequence[str]) -> bool:
    """Whether every stage is current for the models as they were last seen. It needs no server."""
    keys = set(map(runkit.fingerprint, _specs(shop.recipe, stages).values()))
    return keys <= run.remembered().keys() and not any(
        flow.has_work(run) for flow in _flows(run, shop, stages)
    )


async def stream(
    run: runkit.Run,
    shop: Workshop,
    stages: Sequence[str],
    ray_address: str | None = None,
    contexts: Contexts | None = None,
) -> None:
    """Without `contexts` the models are away, and work that they might now do better stands."""
    with contextlib.closing(vlmcall.ReplyStore(shop.layout.replies)) as store:
        for flow in _flows(run, shop, stages, store):
            await replace(flow, shared=store, ray_address=ray_address, limits=contexts).run(run)


def _flows(
    run: runkit.Run, shop: Workshop, stages: Sequence[str], store: vlmcall.ReplyStore | None = None
) -> Iterator[runkit.Flow[Workshop]]:
    recipe, layout, specs = shop.recipe, shop.layout, _specs(shop.recipe, stages)
    local_models = len({runkit.fingerprint(spec) for spec in specs.values() if not spec.urls})
    work_and_settings = {
        "problems": (problems.keep_usable, []),
        "traces": (traces.trace, [recipe.seed, recipe.traces]),
        "questions": (questions.write, [recipe.seed, recipe.questions]),
        "votes": (traces.vote, [recipe.seed, recipe.traces, recipe.voting]),
    }

    def step(stage: str) -> runkit.Step[Workshop]:
        work, settings = work_and_settings[stage]
        weights = run.remembered()[runkit.fingerprint(specs[stage])] if stage in specs else None
        audit = functools.partial(store.had_setbacks, [_ROLES[stage]]) if store and stage in specs else None
        return runkit.Step(stage, layout.data(stage), work, [settings, weights], recipe.max_drop_share, audit)

    for source, chain in _CHAINS.items():
        yield runkit.Flow(
            layout.data(source),
            [step(stage) for stage in chain if stage in streamed(recipe, stages)],
            "image",
            # One model here stays loaded through both chains; two take turns.
            (lambda _: contextlib.nullcontext(shop))
            if local_models == 1
            else functools.partial(open_workshop, recipe, layout),
            concurrency=recipe.diagrams_at_once,
            local_models=local_models,
            unit_name="diagram",
            limits=None,
        )


def assemble(run: runkit.Run, recipe: Recipe, layout: Layout, tests: TestSets) -> runkit.Row:
    """Write the examples, and return their statistics."""
    run.make(
        "examples",
        lambda: examples.write_examples(recipe, layout, tests),
        output=layout.data("examples"),
        inputs=[layout.data("traces"), *([layout.data("votes")] if recipe.generates else [])],
        settings=[recipe.examples, recipe.examples.system, tests.identity],
    )
    figures = statistics.count(recipe, layout)
    runkit.write_json(layout.statistics, figures)
    statistics.warn_of_weak_vote(figures, recipe)
    return figures
