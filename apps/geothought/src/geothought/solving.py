"""One problem, solved from the start or from corrected thinking."""

import asyncio
from dataclasses import dataclass, replace
from pathlib import Path

import PIL.Image

import consensus
import runkit
import tracefmt
import vlmcall
from geothought.arguments import Arguments, choose_recipe
from geothought.recipe import Evaluation, Recipe
from geothought.traces import solving_request


@dataclass(frozen=True)
class Solution:
    thinking: str
    answer: str | None
    problem: str = ""
    """Why there is no answer."""


def solve(
    image: str | Path,
    question: str,
    *,
    model: str | None = None,
    base_url: str | None = None,
    api_key_env: str | None = None,
    recipe: str | None = None,
    continue_from: str | None = None,
    max_tokens: int = Evaluation().max_tokens,
) -> Solution:
    """Solve greedily. `continue_from` is the start of the thinking, which the model takes as its own."""
    if not question.strip():
        raise runkit.UserError("the question is empty")
    start = (continue_from or "").strip().removeprefix("<think>").strip()
    if "</think>" in start:
        raise runkit.UserError("the thinking to continue from is already closed; end it before </think>")
    settings = choose_recipe(
        Arguments(recipe=recipe, model=model, base_url=base_url, api_key_env=api_key_env)
    )
    sampling = vlmcall.Sampling(max_tokens=max_tokens)
    request = solving_request(_diagram(Path(image), settings), question, settings.examples.system, sampling)
    return asyncio.run(_solve(settings, request, start and f"<think>{tracefmt.escape_tags(start)}"))


def _diagram(path: Path, recipe: Recipe) -> vlmcall.Image:
    side, size = recipe.diagram_size
    if recipe.model.urls and recipe.suit_machine:
        side = None  # the limits that suit this machine do not bind a server
    try:
        return vlmcall.Image(tracefmt.png_bytes(path, side or recipe.max_side, size))
    except (PIL.UnidentifiedImageError, PIL.Image.DecompressionBombError) as error:
        raise runkit.UserError(f"{path} is not an image that can be read; save it as PNG or JPEG") from error


async def _solve(recipe: Recipe, request: vlmcall.Request, prefill: str) -> Solution:
    async with vlmcall.Models(fresh=True) as models:
        client = await models.client(recipe.model)

        async def continuing(prefill: str) -> tracefmt.ParsedReply:
            last = [vlmcall.assistant(prefill)] if prefill else []
            reply = await client.reply(replace(request, messages=(*request.messages, *last)))
            return tracefmt.parse_reply(
                reply.text, reasoning=reply.reasoning, cut_off=reply.cut_off, prefill=prefill
            )

        parsed = await continuing(prefill)
        if prefill and parsed.state == "no_answer":
            # A model that was not trained on the tags stops without closing the one that we opened.
            parsed = await continuing(f"<think>{parsed.thinking}</think>\n")
    answer = consensus.final_answer(parsed.answer)
    problem = "" if answer else parsed.problem or "the reply has no final answer"
    # Without tags, all that leads up to the closing statement is the reasoning.
    return Solution(
        parsed.thinking or ("" if "<answer>" in parsed.answer else parsed.answer), answer, problem
    )
