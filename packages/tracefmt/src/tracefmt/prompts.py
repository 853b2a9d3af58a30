"""The prompt around a document. Training, evaluation and use all build it here, so that they match."""

from collections.abc import Sequence
from typing import TypeVar

import runkit
from tracefmt.markers import COT, escape, page_label

Page = TypeVar("Page")

INSTRUCTION = "Answer the question from the document."


def system_prompt(cot: bool) -> str:
    return f"{INSTRUCTION}\n{COT}" if cot else INSTRUCTION


def document_parts(
    pages: Sequence[Page], question: str, *, numbers: Sequence[int] | None = None, labels: bool = True
) -> list[str | Page]:
    """`Page N:` and its page, for each page, then the question. `numbers` defaults to 1, 2, 3 and so on."""
    parts: list[str | Page] = []
    for number, page in zip(range(1, len(pages) + 1) if numbers is None else numbers, pages, strict=True):
        parts += [page_label(number), page] if labels else [page]
    return [*parts, escape(question)]


def uses_cot(example_id: str, seed: int, share: float = 0.95) -> bool:
    """Whether this example gets `<cot>` and a trace. It depends on no other example."""
    return runkit.seeded(seed, "cot", example_id).random() < share
