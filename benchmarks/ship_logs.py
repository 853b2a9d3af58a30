"""Short documents with planted facts. Their traces are written from those facts, not by a teacher."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pymupdf

import tracefmt

PAGES = 3
PAGE_SIDE = 512
KINDS = ("lookup", "reverse", "two-step")

SHIPS = """Falcon Heron Otter Badger Comet Aurora Pelican Dolphin Raven Tiger Panda Eagle Beaver Condor Walrus
Jaguar Saturn Orion Venus Mercury Pioneer Ranger Voyager Liberty Victory Harmony Fortune Thunder Spirit
Arrow"""
PORTS = """Lisbon Oslo Dublin Naples Boston Sydney Hamburg Miami Tokyo Venice Athens Dakar Lima Manila Mumbai
Seattle Bergen Riga Malta Havana Lagos Perth Genoa Osaka Bristol Halifax Durban Cork Dubai Busan"""
CARGOES = """timber coffee sugar copper wheat cotton rice salt steel wool paper glass rubber coal tea cocoa
cement marble silk lemons apples cheese honey pepper leather olives sand corn soap wine"""
VALUES = {"port": PORTS.split(), "cargo": CARGOES.split(), "crew": [str(size) for size in range(11, 99)]}

Log = list[dict[str, str]]
"""One ship a page."""


@dataclass(frozen=True)
class Question:
    kind: str
    text: str
    answer: str
    rivals: list[str]
    """What the other pages say in the answer's place."""
    evidence: list[tracefmt.Evidence]


def make_log(chance: random.Random) -> Log:
    ships = chance.sample(SHIPS.split(), PAGES)
    columns = {"ship": ships} | {field: chance.sample(values, PAGES) for field, values in VALUES.items()}
    columns["escort"] = [chance.choice([other for other in ships if other != ship]) for ship in ships]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def write_pdf(log: Log, path: Path) -> None:
    with pymupdf.open() as pdf:
        for facts in log:
            lines = [f"{field.capitalize()}: {value}" for field, value in facts.items()]
            page = pdf.new_page(width=PAGE_SIDE, height=PAGE_SIDE)
            page.insert_text((40, 90), lines, fontsize=44, lineheight=2)
        pdf.save(path, no_new_id=True)


def questions_on(log: Log) -> Iterator[Question]:
    """Guessing a page is right one time in three, or for two steps, which lead elsewhere, one in two."""
    by_ship = {facts["ship"]: facts for facts in log}

    def question(kind: str, text: str, field: str, *cited: tuple[str, str]) -> Question:
        answer = by_ship[cited[-1][0]][field]
        evidence = [
            tracefmt.Evidence(
                page=1 + list(by_ship).index(ship),
                score=10,
                evidence=f"{ship} has {fact} {by_ship[ship][fact]}.",
            )
            for ship, fact in cited
        ]
        return Question(
            kind, text, answer, [facts[field] for facts in log if facts[field] != answer], evidence
        )

    for ship, facts in by_ship.items():
        for field in VALUES:
            yield question("lookup", f"What is the {field} of {ship}?", field, (ship, field))
            yield question("reverse", f"Which ship has {field} {facts[field]}?", "ship", (ship, field))
            steps = (ship, "escort"), (facts["escort"], field)
            yield question("two-step", f"What is the {field} of the escort of {ship}?", field, *steps)
