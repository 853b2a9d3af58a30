"""One document ranked for some questions, as `pagescore rank` does it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tracefmt
import vlmcall
from pagescore.documents import Document
from pagescore.extractor import Question
from pagescore.scoring import Failure, Savings, rank, score_pages
from pagescore.settings import Scoring


@dataclass(frozen=True)
class Ranking:
    question: str
    pages: list[tracefmt.Evidence]
    """Best first. Empty after a `failure`, since the page that is unscored might be the best."""
    failure: Failure | None = None

    def to_row(self) -> dict[str, Any]:
        row = {"question": self.question, "pages": [item.model_dump() for item in self.pages]}
        return row | ({"error": str(self.failure)} if self.failure else {})


async def rank_document(
    client: vlmcall.Client,
    document: Document,
    questions: Sequence[str],
    scoring: Scoring | None = None,
    *,
    savings: Savings | None = None,
    on_pair: Callable[[], object] = lambda: None,
) -> list[Ranking]:
    """Score the pages that were drawn, and rank them for each question."""
    if scoring is None:
        scoring = Scoring.for_model(client.name, in_process=client.in_process and bool(document.texts))
    pages = document.drawn
    images = [vlmcall.Image(path) for path in pages.values()]
    asked = [Question(text) for text in questions]
    results = await score_pages(
        client,
        images,
        asked,
        scoring,
        numbers=list(pages),
        texts=document.texts,
        savings=savings,
        on_pair=on_pair,
    )
    return [
        Ranking(text, rank(result, scoring)) if isinstance(result, list) else Ranking(text, [], result)
        for text, result in zip(questions, results, strict=True)
    ]


def write_rankings_page(path: Path, document: Document, rankings: Sequence[Ranking], model: str) -> None:
    """Write one self-contained web page with each ranked page's picture, score and evidence."""
    cards = []
    for ranking in rankings:
        exhibits = [
            tracefmt.Exhibit(f"Page {item.page}", document.pages[item.page - 1], item.evidence, item.score)
            for item in ranking.pages
        ]
        notes = [f"Not scored: page {number} {why}." for number, why in document.failed.items()]
        if not exhibits:
            notes.append(f"Not ranked: {ranking.failure}" if ranking.failure else "No page is relevant.")
        cards.append(tracefmt.Card(ranking.question, exhibits, notes=notes))
    summary = f"{len(document.drawn)} pages, scored from 0 to 10 by {model}."
    tracefmt.write_review(path, document.doc_id, cards, summary)
