"""One question about one PDF."""

import asyncio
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
    recipe: str | None = None,
    retrieve: bool = False,
    cot: bool = True,
) -> Answer:
    """Show a trained model the whole document, or with `retrieve`, show any model its best pages."""
    if not question.strip():
        raise runkit.UserError("the question is empty")
    source = pagescore.Source.at(document)
    settings = choose_recipe(Arguments(paths=(source.path,), recipe=recipe, model=model, base_url=base_url))
    return asyncio.run(_ask(source, question, settings, retrieve, cot))


async def _ask(source: pagescore.Source, question: str, recipe: Recipe, retrieve: bool, cot: bool) -> Answer:
    async with vlmcall.Models() as models:
        client = await models.client(recipe.spec("visual_teacher") if retrieve else recipe.model)
        if not client.in_process and recipe.suit_machine:
            # The limits that suit this machine do not bind a server.
            recipe = recipe.model_copy(update={"evaluation": Recipe().evaluation})
        side = recipe.pages.max_side if retrieve else recipe.evaluation.max_side
        renderer = pagescore.Renderer(
            user_cache_path("tracemill") / "pages",
            side,
            page_timeout=recipe.pages.timeout_seconds,
            with_text=recipe.scoring.quotes,
        )
        async with renderer:
            try:
                document = await renderer.render(source, None if retrieve else recipe.pages.max_pages)
            except runkit.Dropped as error:
                fix = "; --retrieve takes any length" if error.reason == "too many pages" else ""
                raise runkit.UserError(f"{source.path}: {error}{fix}") from error
        images = [vlmcall.Image(page) for page in document.pages]

        ranked: list[Evidence] = []
        if retrieve:
            extractor = await models.client(recipe.spec("extractor"))
            ranked = await _rank(extractor, document, images, question, recipe)
            if recipe.spec("extractor") != recipe.spec("visual_teacher"):
                await extractor.release()
            request = answers.answer_request(question, ranked, images, recipe, is_text=False)
        else:
            parts = tracefmt.document_parts(images, question, labels=recipe.examples.page_labels)
            budget = recipe.evaluation.cot_max_tokens if cot else recipe.evaluation.max_tokens
            messages = (vlmcall.system(tracefmt.system_prompt(cot)), vlmcall.user(*parts))
            request = vlmcall.Request(messages, vlmcall.Sampling(max_tokens=budget))
        parsed = await client.parsed(request, _complete)

    named = [page for page, _ in tracefmt.parse_trace(parsed.thinking) if page <= len(images)]
    return Answer(parsed.answer, [item.page for item in ranked] or named, ranked, parsed.thinking)


async def _rank(
    client: vlmcall.Client,
    document: pagescore.Document,
    images: list[vlmcall.Image],
    question: str,
    recipe: Recipe,
) -> list[Evidence]:
    with runkit.progress("scoring", len(images), "page") as bar:
        [scores] = await pagescore.score_pages(
            client,
            images,
            [pagescore.Question(question)],
            recipe.scoring,
            texts=document.texts,
            on_pair=bar.update,
        )
    if not isinstance(scores, list):
        raise scores
    if not (ranked := answers.ranking(question, scores, recipe)):
        raise runkit.UserError(
            f"'{client.name}' finds no page of {document.doc_id} that bears on the question"
        )
    return ranked


def _complete(reply: vlmcall.Reply) -> tracefmt.ParsedReply:
    parsed = tracefmt.parse_reply(reply.text, reasoning=reply.reasoning)
    if parsed.problem:
        raise ValueError(parsed.problem)
    return parsed
