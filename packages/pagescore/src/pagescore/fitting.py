"""Fitting a document to a model's context: lower its resolution, and only then show fewer pages."""

import math
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import vlmcall
from pagescore.renderer import SIDE_RANGE

# Sizes come in steps, so that one document's questions land on the same pages and share their prefix.
SIDE_STEPS = 16
PAGE_STEP = 0.9
# The reply gets this share of the context at least, unless it needs less.
REPLY_SHARE = 1 / 8
# The share of its tokens that a prompt keeps when a server does not say by how much it is too long.
_BLIND_STEP = 0.7


class View(NamedTuple):
    """How much of a document a prompt shows."""

    side: int
    """The longest side of a page, in pixels."""
    pages: int


async def fit_document(
    client: vlmcall.Client,
    request_for: Callable[[View], Awaitable[vlmcall.Request]],
    whole: View,
    *,
    may_cut: bool = False,
    start: View | None = None,
) -> tuple[View, vlmcall.Reply]:
    """The first view, from `whole` down, that the model takes with room to reply, and that reply.

    Pages shrink to half their side. Past that, `may_cut` allows fewer of them; otherwise `vlmcall.TooLong`
    is raised. `start` is a view that an earlier call found.
    """
    lowest = min(whole.side, max(SIDE_RANGE[0], whole.side // 2))
    sides = sorted({max(lowest, whole.side * step // SIDE_STEPS) for step in range(SIDE_STEPS + 1)})
    view, full_tokens = start or whole, None
    while True:
        request = await request_for(view)
        try:
            return view, await _reply_with_room(client, request)
        except vlmcall.TooLong as error:
            kept = _BLIND_STEP
            if error.tokens and error.limit:
                kept = min((error.limit - _room(request, error.limit)) / error.tokens, 0.999)
            full_tokens = error.tokens if view == whole else full_tokens
            if view.side > lowest and view.pages == whole.pages:
                wanted = max(lowest, view.side * math.sqrt(kept))
                view = View(max(side for side in sides if side <= wanted), view.pages)
            elif may_cut and view.pages > 1:
                # Some models give a page the same tokens at any size.
                side = whole.side if full_tokens and error.tokens == full_tokens else view.side
                steps = math.ceil(math.log(kept * view.pages / whole.pages, PAGE_STEP))
                view = View(side, max(1, int(whole.pages * PAGE_STEP**steps)))
            else:
                raise


def _room(request: vlmcall.Request, context: int) -> float:
    return min(request.sampling.max_tokens, REPLY_SHARE * context)


async def _reply_with_room(client: vlmcall.Client, request: vlmcall.Request) -> vlmcall.Reply:
    reply, context = await client.reply(request), client.context_tokens
    if reply.cut_off and context and context - reply.prompt_tokens < _room(request, context):
        detail = f"{reply.prompt_tokens} tokens of {context} leave no room for the reply"
        raise vlmcall.TooLong(detail=detail, tokens=reply.prompt_tokens, limit=context)
    return reply
