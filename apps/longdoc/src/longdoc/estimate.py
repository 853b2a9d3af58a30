"""What a build would cost, from page counts and sizes alone: no model is called."""

import asyncio
import math
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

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


class Measured(NamedTuple):
    """A document, whose first page stands for all."""

    doc_id: str
    pages: int
    size: tuple[int, int]
    questions: int


def measure_documents(pipeline: Pipeline) -> list[Measured]:
    """The documents that the run would admit. Nothing is written to its folder."""
    with tempfile.TemporaryDirectory() as scratch:
        return sorted(asyncio.run(_measure(pipeline, Layout(Path(scratch), Path(scratch)))))


async def _measure(pipeline: Pipeline, scratch: Layout) -> list[Measured]:
    recipe, corpus = pipeline.recipe, pipeline.corpus(scratch.folder)
    await corpus.write(runkit.Run(scratch.folder), scratch)
    sources, measured = (source for source, _ in read_sources(scratch)), []

    async def measure(source: Source) -> Measured:
        document = await renderer.render(source, first_pages=1)
        count = len(corpus.questions[source.doc_id]) if corpus.questions else recipe.questions.per_document
        with Image.open(document.pages[0]) as page:
            return Measured(source.doc_id, document.page_count, page.size, count)

    async def work() -> None:
        for source in sources:
            try:
                measured.append(await measure(source))
            except runkit.Dropped as error:
                runkit.note(f"Would drop {source.doc_id}: {error}")

    async with Renderer(
        scratch.pages, recipe.pages.max_side, page_timeout=recipe.pages.timeout_seconds
    ) as renderer:
        await vlmcall.gather(work() for _ in range(renderer.workers))
    return measured


def estimate(pipeline: Pipeline, documents: list[Measured]) -> dict[str, vlmcall.Spending]:
    """What each role would spend on these documents."""
    totals: dict[str, list[float]] = defaultdict(lambda: [0, 0, 0])
    for _, pages, size, questions in documents:
        page_tokens = math.prod(size) / PIXELS_PER_TOKEN
        for role, calls, prompt, output in _costs(pipeline.recipe, questions, pages, page_tokens):
            totals[role] = [
                a + b for a, b in zip(totals[role], (calls, calls * prompt, calls * output), strict=True)
            ]
    build = pipeline.build_of(pipeline.recipe, pipeline.layout, building.STAGES)
    return {role: vlmcall.Spending(*map(round, totals[role])) for role in build.all_roles()}


def example_text_tokens(recipe: Recipe, pages: int) -> int:
    """Of one example's question, trace and answer."""
    entries = min(pages, recipe.scoring.top_k) if recipe.scores_pages and recipe.examples.think else 0
    evidence = min(EVIDENCE, recipe.scoring.max_evidence_characters // 3 or EVIDENCE)
    return QUESTION + entries * evidence + min(ANSWER, recipe.answers.max_tokens)


def _costs(recipe: Recipe, questions: int, pages: int, page_tokens: float) -> list[Cost]:
    settings, page_prompt = recipe.questions, page_tokens + PROMPT
    several = sum(choice != "single" for choice in settings.page_choices) / len(settings.page_choices)
    subset = min(pages, (2 + settings.max_source_pages) / 2)
    costs: list[Cost] = [("writer", questions, (1 + several * (subset - 1)) * page_tokens + PROMPT, QUESTION)]
    if settings.check_multi_page:
        costs.append(("writer", questions * several * subset, page_prompt, 1))
    if not recipe.scores_pages:
        shown = min(pages, recipe.pages.max_pages)
        return [
            *costs,
            (answers.whole_document_role(recipe), questions, shown * page_tokens + QUESTION, ANSWER),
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
