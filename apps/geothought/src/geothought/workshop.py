"""What the building stages work with, once in each process."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

import vlmcall
from geothought.layout import Layout
from geothought.recipe import Recipe, Role
from runkit import Dropped


@dataclass
class Workshop:
    recipe: Recipe
    layout: Layout
    models: vlmcall.Models

    async def client(self, role: Role) -> vlmcall.Client:
        return await self.models.client(self.recipe.spec(role), role)

    def diagram(self, name: str) -> vlmcall.Image:
        if not (path := self.layout.image(name)).is_file():
            raise Dropped("missing image", f"{path} does not exist")
        return vlmcall.Image(path)


@contextlib.asynccontextmanager
async def open_workshop(recipe: Recipe, layout: Layout, store: vlmcall.ReplyStore) -> AsyncIterator[Workshop]:
    async with vlmcall.Models(store) as models:
        yield Workshop(recipe, layout, models)
