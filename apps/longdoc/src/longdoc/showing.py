"""Showing a model pages of a document, at the largest size and in the greatest number that it takes."""

import asyncio
from collections.abc import Awaitable, Callable

import vlmcall
from pagescore import Document, View, fit_document

Compose = Callable[[list[vlmcall.Image], list[int]], vlmcall.Request]
"""Makes a request of some pages and their numbers."""


class PageImages:
    """One document's pages. `render` draws them at a lower side, when that is first needed."""

    def __init__(self, document: Document, side: int, render: Callable[[int], Awaitable[Document]]) -> None:
        self.document, self.side, self._render = document, side, render
        self.images = [vlmcall.Image(page) for page in document.pages]
        self._by_side, self._drawing = {side: self.images}, asyncio.Lock()

    async def fitted_request(
        self,
        client: vlmcall.Client,
        compose: Compose,
        choose: Callable[[int], list[int]],
        count: int,
        may_cut: bool = True,
    ) -> tuple[vlmcall.Request, View]:
        """A request of up to `count` pages that the model has answered. `choose(n)` names the n to show."""

        async def request_for(view: View) -> vlmcall.Request:
            async with self._drawing:
                if view.side not in self._by_side:
                    self._by_side[view.side] = [*map(vlmcall.Image, (await self._render(view.side)).pages)]
            numbers = choose(view.pages)
            return compose([self._by_side[view.side][number - 1] for number in numbers], numbers)

        view, _ = await fit_document(client, request_for, View(self.side, count), may_cut=may_cut)
        return await request_for(view), view
