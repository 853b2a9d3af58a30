"""What the building stages work with, once in each process: the recipe, the pages and the models."""

import contextlib
import functools
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import vlmcall
from longdoc.corpus import read_sources
from longdoc.layout import Layout
from longdoc.recipe import Recipe, Role
from longdoc.showing import PageImages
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
    reduced: int = 0
    """Answers for which the teacher saw smaller or fewer pages."""

    async def client(self, role: Role) -> vlmcall.Client:
        return await self.models.client(self.recipe.spec(role), role)

    async def document(self, doc_id: str, side: int | None = None) -> Document:
        """Rendered at the first call, and found on disk at every later one."""
        if doc_id not in self.sources:
            raise Dropped("not among the PDFs")
        source, digest = self.sources[doc_id]
        document = await self.renderer.render(source, max_side=side)
        if document.digest != digest:
            raise Unfinished("the file changed during the run")
        return document

    async def pages(self, doc_id: str) -> PageImages:
        """For the teachers, whose context may hold them only at a lower resolution."""
        render = functools.partial(self.document, doc_id)
        return PageImages(await self.document(doc_id), self.recipe.pages.max_side, render)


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
    if workshop.reduced:
        note(
            f"For {workshop.reduced} answers the teacher's context held only smaller or fewer pages; "
            "see `teacher_saw` in answers.jsonl."
        )
