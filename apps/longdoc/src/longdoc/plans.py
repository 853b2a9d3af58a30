"""What each question is to be: its pages, its type, and whether it has an answer."""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass

import runkit
from longdoc.recipe import PageChoice, Recipe
from pagescore import Document


def falls_to(index: int, share: float, phase: float) -> bool:
    """True for `share` of all indices, evenly spread: of any n in a row, n * share give or take one."""
    return math.floor((index + 1) * share + phase) > math.floor(index * share + phase)


@dataclass(frozen=True)
class Plan:
    index: int
    pages: list[int]
    type: str
    is_unanswerable: bool


def plan_questions(document: Document, recipe: Recipe) -> Iterator[Plan]:
    """The plans follow from the document's content alone, and asking for more keeps the earlier ones."""
    settings, draw = recipe.questions, runkit.seeded(recipe.seed, "questions", document.digest)
    usable = [number for number in range(1, len(document.pages) + 1) if number not in document.blank]
    anchors = itertools.cycle(draw.sample(usable, len(usable)))
    choices = itertools.cycle(draw.sample(settings.page_choices, len(settings.page_choices)))
    phase = draw.random()
    types: list[str] = []
    for index in range(settings.per_document):
        types = types or draw.sample(list(settings.types), len(settings.types))
        count = min(len(usable), draw.randint(2, settings.max_source_pages))
        pages = _source_pages(next(choices), next(anchors), count, usable, draw)
        yield Plan(index, pages, types.pop(), falls_to(index, settings.unanswerable_share, phase))


def _source_pages(
    choice: PageChoice, anchor: int, count: int, usable: list[int], draw: random.Random
) -> list[int]:
    if choice == "single":
        return [anchor]
    if choice == "contiguous":
        start = min(max(0, usable.index(anchor) - draw.randrange(count)), len(usable) - count)
        return usable[start : start + count]
    return sorted([anchor, *draw.sample([number for number in usable if number != anchor], count - 1)])
