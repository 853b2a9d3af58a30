"""What the building stages work with, once in each process: the recipe, the pages and the models."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import vlmcall
from longdoc.corpus import read_sources
from longdoc.layout import Layout
from longdoc.recipe import Recipe, Role
from pagescore import Document, Renderer, Savings, Source
from runkit import Dropped, note


@dataclass
class Workshop:
    recipe: Recipe
    layout: Layout
    models: vlmcall.Models
    renderer: Renderer
    sources: dict[str, Source]
    savings: Savings = field(default_factory=Savings)

    async def client(self, role: Role) -> vlmcall.Client:
        return await self.models.client(self.recipe.spec(role), role)

    async def document(self, doc_id: str) -> Document:
        """Rendered at the first call, and found on disk at every later one."""
        if doc_id not in self.sources:
            raise Dropped("not among the PDFs")
        return await self.renderer.render(self.sources[doc_id], self.recipe.pages.max_pages)


@contextlib.asynccontextmanager
async def open_workshop(recipe: Recipe, layout: Layout, store: vlmcall.ReplyStore) -> AsyncIterator[Workshop]:
    sources = {source.doc_id: source for source, _ in read_sources(layout)}
    with_text = recipe.grounded or recipe.scoring.quotes
    renderer = Renderer(layout.pages, recipe.pages.max_side, with_text=with_text)
    async with renderer, vlmcall.Models(store) as models:
        workshop = Workshop(recipe, layout, models, renderer, sources)
        yield workshop
    if workshop.savings.evidence_calls:
        note(str(workshop.savings))
