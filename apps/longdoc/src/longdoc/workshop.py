"""What the building stages work with, once in each process: the recipe, the pages and the models."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import vlmcall
from longdoc.corpus import read_sources
from longdoc.layout import Layout
from longdoc.recipe import Recipe, Role
from pagescore import Document, Renderer, Savings, Source
from runkit import Dropped, Unfinished, note


@dataclass
class Workshop:
    recipe: Recipe
    layout: Layout
    models: vlmcall.Models
    renderer: Renderer
    sources: dict[str, tuple[Source, str]]
    """By doc_id, each with the hash that it was admitted with."""
    savings: Savings = field(default_factory=Savings)

    async def client(self, role: Role) -> vlmcall.Client:
        return await self.models.client(self.recipe.spec(role), role)

    async def document(self, doc_id: str) -> Document:
        """Rendered at the first call, and found on disk at every later one."""
        if doc_id not in self.sources:
            raise Dropped("not among the PDFs")
        source, digest = self.sources[doc_id]
        document = await self.renderer.render(source, self.recipe.pages.max_pages)
        if document.digest != digest:
            raise Unfinished("the file changed during the run")
        return document


@contextlib.asynccontextmanager
async def open_workshop(recipe: Recipe, layout: Layout, store: vlmcall.ReplyStore) -> AsyncIterator[Workshop]:
    sources = {source.doc_id: (source, digest) for source, digest in read_sources(layout)}
    with_text = recipe.grounded or recipe.scoring.quotes
    renderer = Renderer(
        layout.pages, recipe.pages.max_side, page_timeout=recipe.pages.timeout_seconds, with_text=with_text
    )
    async with renderer, vlmcall.Models(store) as models:
        workshop = Workshop(recipe, layout, models, renderer, sources)
        yield workshop
    if workshop.savings.evidence_calls:
        note(str(workshop.savings))
