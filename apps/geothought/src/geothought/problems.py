"""From a user's problems to RUN/data/sources.jsonl and one stored copy of each diagram."""

import hashlib
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from PIL import Image

import consensus
import runkit
import tracefmt
from geothought.golds import check_cell, final_form
from geothought.layout import Layout
from geothought.overlap import TestSets
from geothought.rows import wording
from geothought.tables import Given, named_rows
from runkit import Dropped, Row, UserError

MAX_QUESTION_CHARACTERS = 20_000


def write_sources(source: str, layout: Layout, max_side: int, tests: TestSets) -> None:
    runkit.remove_partials(path := layout.data("sources"))
    kept, first_drop = 0, ""
    with runkit.atomic_text(path) as file, runkit.progress("reading", None, "problem") as bar:
        for row in source_rows(source, layout, max_side, tests):
            file.write(runkit.json_line(row))
            bar.update()
            kept += "drop" not in row
            if "drop" in row and not first_drop:
                first_drop = f" that can be used; {row['id']}: {Dropped(*row['drop'])}"
        if not kept:
            raise UserError(f"{source} holds no problems{first_drop}")


def source_rows(source: str, layout: Layout, max_side: int, tests: TestSets) -> Iterator[Row]:
    """A row for each problem. One that cannot be used has `drop`: the reason and the detail."""
    first_with: dict[str, str] = {}
    for given in named_rows(source):
        name = given.name
        try:
            if isinstance(given.row, Dropped):
                raise given.row
            image = _store_diagram(given.row["image"], given.folder, layout, max_side)
            question, gold = _question_and_gold(given.row, given)
            key = runkit.fingerprint(image, wording(question))[:12]
            if first_with.setdefault(key, name) != name:
                raise Dropped("duplicate", f"of {first_with[key]}")
            if twin := tests.holding(question, gold, layout.image(image)):
                raise Dropped("in a test set", twin)
        except Dropped as error:
            yield {"format_version": 1, "id": name, "image": name, "drop": [error.reason, error.detail]}
        else:
            yield {"format_version": 1, "id": key, "image": image, "question": question, "gold": gold}


async def keep_usable(_: object, rows: list[Row]) -> list[Row | runkit.Failure]:
    return [runkit.Failure(row["id"], Dropped(*row["drop"])) if "drop" in row else row for row in rows]


def _question_and_gold(row: Row, given: Given) -> tuple[str, str]:
    """Choices become part of the question here, so no later stage knows of them."""
    question = re.sub("<image>|[\0\r]", "", click.unstyle(str(row["question"]))).replace("\xa0", " ").strip()
    if not 0 < len(question) <= MAX_QUESTION_CHARACTERS:
        raise Dropped("unusable question", f"it needs 1 to {MAX_QUESTION_CHARACTERS:,} characters")
    gold = final_form(row.get("answer"))
    if choices := given.choices(row):
        posed, value = choices.posed(question, gold)
        # A letter can be checked where its value cannot.
        by_letter = bool(consensus.why_unreadable(value))
        question, gold = choices.posed(question, gold, by_letter=True) if by_letter else (posed, value)
    runkit.check_text(question, gold)
    check_cell(gold, question, from_spreadsheet=given.from_spreadsheet, has_semicolons=given.has_semicolons)
    if why := consensus.why_unreadable(gold):
        raise Dropped("unreadable answer", f"{runkit.one_line(repr(gold), 60)}: {why}")
    return question, gold


def _store_diagram(cell: Any, folder: Path, layout: Layout, max_side: int) -> str:
    """Named by its pixels, so that a diagram is one file however often and in whatever format it comes."""
    if isinstance(cell, list):
        if len(cell) != 1:
            raise Dropped("not one image", f"it has {len(cell)}")
        cell = cell[0]
    if isinstance(cell, dict):
        cell = cell.get("bytes") or cell.get("path")
    if not cell:
        raise Dropped("missing image")
    try:
        file = io.BytesIO(cell) if isinstance(cell, bytes) else folder / Path(str(cell).replace("\\", "/"))
        picture = tracefmt.load_picture(file, max_side)
    except FileNotFoundError as error:
        raise Dropped("missing image", f"{error.filename} does not exist") from error
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise Dropped("unreadable image", runkit.one_line(error, 150)) from error
    name = f"images/{hashlib.sha256(str(picture.size).encode() + picture.tobytes()).hexdigest()[:20]}.png"
    if not layout.image(name).exists():
        with runkit.atomic_path(layout.image(name)) as partial:
            picture.save(partial, "PNG", compress_level=3)
    return name
