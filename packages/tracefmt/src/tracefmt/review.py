"""One self-contained web page, on which a person can judge evidence and answers by eye."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

import runkit
from tracefmt.examples import Example
from tracefmt.pictures import embed_pictures
from tracefmt.traces import IRRELEVANT, parse_trace

# Large enough to read a page's body text when its thumbnail is opened.
PICTURE_SIDE = 1000
MAX_UNCITED_PICTURES = 12


@dataclass(frozen=True)
class Exhibit:
    label: str
    image: Path | None
    text: str = ""
    score: float | None = None


@dataclass(frozen=True)
class Card:
    """One question, with whatever there is to show for it."""

    question: str
    exhibits: Sequence[Exhibit] = ()
    thinking: str = ""
    answer: str = ""
    facts: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()


def example_card(example: Example, folder: Path) -> Card:
    """`folder` holds the example file. Scores are shown if `meta` has `ranked`: a list of page and score."""
    reply, pages = example.reply, example.pages
    entries = parse_trace(reply.thinking)
    meta = dict(example.meta)
    scores = _scores(meta.get("ranked"))
    if scores:
        del meta["ranked"]

    cited = [(page, text) for page, text in entries if text != IRRELEVANT] or [(page, "") for page in scores]
    exhibits = [
        Exhibit(f"Page {page}", folder / pages[page] if page in pages else None, text, scores.get(page))
        for page, text in cited or [(page, "") for page in pages][:MAX_UNCITED_PICTURES]
    ]
    notes = [reply.problem] if reply.problem else []
    if len(exhibits) < len(pages):
        notes.append(f"{len(exhibits)} of the example's {len(pages)} pages are shown.")
    if len(pages) == len(exhibits) == 1 and not cited:
        exhibits = [Exhibit("", exhibits[0].image)]
    facts = {"id": example.id} | ({"control token": "<cot>"} if example.cot else {})
    for key, value in meta.items():
        facts[key] = runkit.one_line(json.dumps(value, ensure_ascii=False).strip('"') or "-", 120)
    return Card(example.question, exhibits, "" if entries else reply.thinking, reply.answer, facts, notes)


def _scores(ranked: object) -> dict[int, float]:
    try:
        return {int(item["page"]): float(item["score"]) for item in ranked}  # type: ignore[attr-defined]
    except (TypeError, KeyError, ValueError):  # meta is the user's, and may mean something else by the key
        return {}


def write_review(path: Path, title: str, cards: Sequence[Card], summary: str = "") -> None:
    """Write the page. It has no scripts, fetches nothing, and holds each picture once."""
    files = (exhibit.image for card in cards for exhibit in card.exhibits if exhibit.image)
    pictures = embed_pictures(files, PICTURE_SIDE)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tracefmt", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("review.html")
    with runkit.atomic_text(path) as file:
        file.writelines(page.generate(title=title, summary=summary, cards=cards, pictures=pictures))
