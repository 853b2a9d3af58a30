"""One question about one PDF."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

import pagescore
import runkit
import tracefmt
import vlmcall
from longdoc import answers
from longdoc.arguments import Arguments, choose_recipe
from longdoc.recipe import Recipe
from longdoc.showing import Compose, PageImages
from tracefmt import Evidence


@dataclass(frozen=True)
class Answer:
    answer: str
    pages: list[int]
    """The pages that it rests on, best first. Without retrieval, those that the model's thinking names."""
    evidence: list[Evidence]
    thinking: str


def ask(
    document: str | Path,
    question: str,
    *,
    model: str | None = None,
    base_url: str | None = None,
    api_key_env: str | None = None,
    recipe: str | None = None,
    retrieve: bool = False,
    cot: bool = True,
) -> Answer:
    """Show a trained model the whole document, or with `retrieve`, show any model its best pages.

    A document that is too long for the model has its resolution lowered, and past that its pages retrieved.
    """
    if not question.strip():
        raise runkit.UserError("the question is empty")
    source = pagescore.Source.at(document)
    settings = choose_recipe(
        Arguments(
            paths=(source.path,), recipe=recipe, model=model, base_url=base_url, api_key_env=api_key_env
        )
    )
    return asyncio.run(_ask(source, question, settings, retrieve, cot))


async def _ask(source: pagescore.Source, question: str, recipe: Recipe, retrieve: bool, cot: bool) -> Answer:
    renderer = pagescore.Renderer(
        user_cache_path("tracemill") / "pages",
        page_timeout=recipe.pages.timeout_seconds,
        with_text=recipe.scoring.quotes,
    )

    async def pages_at(side: int, max_pages: int | None = None) -> PageImages:
        try:
            document = await renderer.render(source, max_pages, max_side=side)
        except runkit.Dropped as error:
            if max_pages and error.reason == "too many pages":
                raise vlmcall.TooLong("over pages.max_pages", error.detail) from error
            raise runkit.UserError(f"{source.path}: {error}") from error
        return PageImages(document, side, lambda lower: renderer.render(source, max_side=lower))

    async with vlmcall.Models(fresh=True) as models, renderer:
        client = await models.client(recipe.spec("visual_teacher") if retrieve else recipe.model)
        if not client.in_process and recipe.suit_machine:
            # The limits that suit this machine do not bind a server.
            recipe = recipe.model_copy(update={"evaluation": Recipe().evaluation})
        compose = answers.visual_request(question, recipe) if retrieve else _as_trained(question, recipe, cot)
        if not retrieve:
            try:
                pages = await pages_at(recipe.evaluation.max_side, recipe.pages.max_pages)
                return await _answer(client, pages, compose, [])
            except vlmcall.TooLong as error:
                runkit.note(
                    f"{source.doc_id} cannot be shown whole ({error}), so its best pages are retrieved."
                )

        pages = await pages_at(recipe.pages.max_side if retrieve else recipe.evaluation.max_side)
        extractor = await models.client(recipe.spec("extractor"))
        ranked = await _rank(extractor, pages, question, recipe)
        if extractor.identity != client.identity:
            await extractor.release()
        # A trained model has only ever seen pages in their order.
        return await _answer(client, pages, compose, ranked, order=list if retrieve else sorted)


def _as_trained(question: str, recipe: Recipe, cot: bool) -> Compose:
    sampling = vlmcall.Sampling(
        max_tokens=recipe.evaluation.cot_max_tokens if cot else recipe.evaluation.max_tokens
    )

    def compose(images: list[vlmcall.Image], numbers: list[int]) -> vlmcall.Request:
        labels = recipe.examples.page_labels or numbers[-1] > len(numbers)
        parts = tracefmt.document_parts(images, question, numbers=numbers, labels=labels)
        return vlmcall.Request((vlmcall.system(tracefmt.system_prompt(cot)), vlmcall.user(*parts)), sampling)

    return compose


async def _answer(
    client: vlmcall.Client,
    pages: PageImages,
    compose: Compose,
    ranked: list[Evidence],
    order: Callable[[list[int]], list[int]] = list,
) -> Answer:
    """From the `ranked` pages, as many as fit, or with none, from the whole document."""
    numbers = [item.page for item in ranked] or list(range(1, len(pages.images) + 1))
    request, view = await pages.fitted_request(
        client, compose, lambda count: order(numbers[:count]), len(numbers), may_cut=bool(ranked)
    )
    if view.side < pages.side:
        runkit.note(f"The pages were lowered from {pages.side} to {view.side} px to fit '{client.name}'.")
    parsed, shown = await client.parsed(request, _complete), numbers[: view.pages]
    named = [page for page, _ in tracefmt.parse_trace(parsed.thinking) if page in shown]
    return Answer(parsed.answer, shown if ranked else named, ranked[: view.pages], parsed.thinking)


async def _rank(client: vlmcall.Client, pages: PageImages, question: str, recipe: Recipe) -> list[Evidence]:
    with runkit.progress("scoring", len(pages.images), "page") as bar:
        [scores] = await pagescore.score_pages(
            client,
            pages.images,
            [pagescore.Question(question)],
            recipe.scoring,
            texts=pages.document.texts,
            on_pair=bar.update,
        )
    if not isinstance(scores, list):
        raise scores
    if not (ranked := answers.ranking(question, scores, recipe)):
        raise runkit.UserError(
            f"'{client.name}' finds no page of {pages.document.doc_id} that bears on the question"
        )
    return ranked[: min(recipe.scoring.top_k, recipe.pages.max_pages)]


def _complete(reply: vlmcall.Reply) -> tracefmt.ParsedReply:
    parsed = tracefmt.parse_reply(reply.text, reasoning=reply.reasoning)
    if parsed.problem:
        raise ValueError(parsed.problem)
    return parsed
