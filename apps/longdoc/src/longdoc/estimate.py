"""What a build would cost, from page counts and sizes alone: no model is called."""

import asyncio
import tempfile
from collections import defaultdict
from pathlib import Path

from PIL import Image

import runkit
import vlmcall
from longdoc import answers, building
from longdoc.corpus import read_sources
from longdoc.layout import Layout
from longdoc.pipeline import Pipeline
from longdoc.recipe import Recipe
from pagescore import Renderer, Source

# Round figures: Qwen3-VL's pixels for each token, and usual lengths of prompts and replies in tokens.
PIXELS_PER_TOKEN = 32 * 32
PROMPT, QUESTION, EVIDENCE, SCORE, ANSWER = 200, 40, 150, 10, 300

ASSUMPTIONS = (
    f"Assumes a token for {PIXELS_PER_TOKEN} pixels, {EVIDENCE} tokens of evidence a page, "
    f"{ANSWER} an answer, full rankings, no retries, and nothing stored yet."
)

Cost = tuple[str, float, float, float]
"""A role, its calls, and the prompt and output tokens of each."""


def estimate(pipeline: Pipeline) -> dict[str, vlmcall.Spending]:
    with tempfile.TemporaryDirectory() as scratch:
        costs = asyncio.run(_corpus_costs(pipeline, Layout(Path(scratch), Path(scratch))))
    totals: dict[str, list[float]] = defaultdict(lambda: [0, 0, 0])
    for role, calls, prompt, output in costs:
        totals[role] = [
            a + b for a, b in zip(totals[role], (calls, calls * prompt, calls * output), strict=True)
        ]
    build = pipeline.build_of(pipeline.recipe, pipeline.layout, building.STAGES)
    return {role: vlmcall.Spending(*map(round, totals[role])) for role in build.all_roles()}


async def _corpus_costs(pipeline: Pipeline, scratch: Layout) -> list[Cost]:
    recipe, corpus = pipeline.recipe, pipeline.corpus(scratch.folder)
    await corpus.write(runkit.Run(scratch.folder), scratch)
    sources, costs = (source for source, _ in read_sources(scratch)), []

    async def measure(source: Source) -> list[Cost]:
        document = await renderer.render(source, recipe.pages.max_pages, first_pages=1)
        with Image.open(document.pages[0]) as page:
            page_tokens = page.width * page.height / PIXELS_PER_TOKEN
        count = len(corpus.questions[source.doc_id]) if corpus.questions else recipe.questions.per_document
        return _costs(recipe, count, document.page_count, page_tokens)

    async def work() -> None:
        for source in sources:
            try:
                costs.extend(await measure(source))
            except runkit.Dropped as error:
                runkit.note(f"Would drop {source.doc_id}: {error}")

    async with Renderer(
        scratch.pages, recipe.pages.max_side, page_timeout=recipe.pages.timeout_seconds
    ) as renderer:
        await vlmcall.gather(work() for _ in range(renderer.workers))
    return costs


def _costs(recipe: Recipe, questions: int, pages: int, page_tokens: float) -> list[Cost]:
    settings, page_prompt = recipe.questions, page_tokens + PROMPT
    several = sum(choice != "single" for choice in settings.page_choices) / len(settings.page_choices)
    subset = min(pages, (2 + settings.max_source_pages) / 2)
    costs: list[Cost] = [("writer", questions, (1 + several * (subset - 1)) * page_tokens + PROMPT, QUESTION)]
    if settings.check_multi_page:
        costs.append(("writer", questions * several * subset, page_prompt, 1))
    if not recipe.scores_pages:
        return [
            *costs,
            (answers.whole_document_role(recipe), questions, pages * page_tokens + QUESTION, ANSWER),
        ]
    top, text_share = min(pages, recipe.scoring.top_k), recipe.answers.text_share
    with_evidence = top if recipe.scoring.scores_first else pages
    if recipe.scoring.scores_first:
        costs.append(("extractor", questions * pages, page_prompt, SCORE))
    return [
        *costs,
        ("extractor", questions * with_evidence, page_prompt, EVIDENCE),
        ("text_teacher", questions * text_share, top * EVIDENCE + PROMPT, ANSWER),
        ("visual_teacher", questions * (1 - text_share), top * page_tokens + QUESTION, ANSWER),
    ]
