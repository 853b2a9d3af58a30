"""From a user's table or hub data set to RUN/data/sources.jsonl and one stored copy of each diagram."""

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
from geothought.layout import Layout
from geothought.overlap import TestSets
from geothought.rows import wording
from runkit import Dropped, Row, UserError

MAX_QUESTION_CHARACTERS = 20_000
_ALIASES = dict.fromkeys(["image_path", "images", "image_file", "file_name", "diagram", "figure"], "image")
_ALIASES |= {"problem": "question", "ground_truth": "answer", "gold": "answer"}
_TABLES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")


def is_hub_name(source: str) -> bool:
    looks_local = Path(source).suffix.lower() in (*_TABLES, ".parquet") or Path(source.split("/")[0]).exists()
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)) and not looks_local


def write_sources(source: str, layout: Layout, max_side: int, tests: TestSets) -> None:
    runkit.remove_partials(path := layout.data("sources"))
    with runkit.atomic_text(path) as file, runkit.progress("reading", None, "problem") as bar:
        for row in source_rows(source, layout, max_side, tests):
            file.write(runkit.json_line(row))
            bar.update()
        if not file.tell():
            raise UserError(f"{source} holds no problems")


def source_rows(source: str, layout: Layout, max_side: int, tests: TestSets) -> Iterator[Row]:
    """A row for each problem. One that cannot be used has `drop`: the reason and the detail."""
    first_with: dict[str, str] = {}
    for name, row, folder in _numbered(source):
        gold = _gold(row.get("answer", row.get("solution")), f"{source}, {name}")
        question = (
            re.sub("<image>|[\0\r]", "", click.unstyle(str(row["question"]))).replace("\xa0", " ").strip()
        )
        try:
            image = _store_diagram(row["image"], folder, layout, max_side)
            key = runkit.fingerprint(image, wording(question))[:12]
            if not 0 < len(question) <= MAX_QUESTION_CHARACTERS:
                raise Dropped("unusable question", f"it needs 1 to {MAX_QUESTION_CHARACTERS:,} characters")
            if why := consensus.why_unreadable(gold):
                raise Dropped("unreadable answer", f"{runkit.one_line(repr(gold), 60)}: {why}")
            if first_with.setdefault(key, name) != name:
                raise Dropped("duplicate", f"of {first_with[key]}")
            if test := tests.holding(question, gold, layout.image(image)):
                raise Dropped("in a test set", test)
        except Dropped as error:
            yield {"format_version": 1, "id": name, "image": name, "drop": [error.reason, error.detail]}
        else:
            yield {"format_version": 1, "id": key, "image": image, "question": question, "gold": gold}


async def keep_usable(_: object, rows: list[Row]) -> list[Row | runkit.Failure]:
    return [runkit.Failure(row["id"], Dropped(*row["drop"])) if "drop" in row else row for row in rows]


def _gold(cell: object, place: str) -> str:
    text = "" if cell is None else str(cell).strip()
    if re.fullmatch(r"-?\d+,\d{1,2}\D*", text):
        raise UserError(f"{place}: the answer '{text}' is ambiguous; write a decimal point, or 'a or b'")
    return (consensus.final_answer(text) or text) if re.search(r"<answer>|\\boxed", text) else text


def _numbered(source: str) -> Iterator[tuple[str, Row, Path]]:
    """Each row with a name for messages, and the folder where its image path starts."""
    path = _download(source) if is_hub_name(source) else Path(source)
    if not path.exists():
        raise UserError(f"{path} does not exist")
    if path.suffix.lower() in _TABLES and path.is_file():
        for line, row in runkit.read_rows(path, ["image", "question"], _ALIASES):
            yield f"line {line}", row, path.parent
        return
    files = _training_shards(path) if path.is_dir() else [path]
    rows = ((row, file.parent) for file in files for row in _parquet_rows(file))
    for number, (row, folder) in enumerate(rows, 1):
        yield f"row {number}", row, folder


def _download(name: str) -> Path:
    import huggingface_hub

    try:
        return Path(huggingface_hub.snapshot_download(name, repo_type="dataset", allow_patterns="*.parquet"))
    except (OSError, ValueError) as error:
        cause = runkit.one_line(error, 100)
        raise UserError(f"{name} is neither a file here nor a data set on the hub ({cause})") from error


def _training_shards(folder: Path) -> list[Path]:
    shards = {file: str(file.relative_to(folder)) for file in sorted(folder.rglob("*.parquet"))}
    others = [file for file, name in shards.items() if not re.search("test|valid", name)]
    training = [file for file in others if "train" in shards[file]]
    if not others:
        raise UserError(f"{folder} has no Parquet files of a training split; name the file of problems")
    return training or others


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(path)
        # A column under its own name wins over one that is only another name for it.
        names = sorted(table.schema_arrow.names, key=lambda name: name.lower() not in _ALIASES)
        columns = {_ALIASES.get(name.lower(), name.lower()): name for name in names}
        if missing := {"image", "question"} - columns.keys():
            raise UserError(f"{path} has no column '{min(missing)}' (it has: {', '.join(names)})")
        for batch in table.iter_batches(64):
            for row in batch.to_pylist():
                yield {column: "" if row[name] is None else row[name] for column, name in columns.items()}
    except pyarrow.ArrowInvalid as error:
        raise UserError(
            f"{path}: expected JSONL, JSON, CSV or Parquet ({runkit.one_line(error, 80)})"
        ) from error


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
        picture = tracefmt.load_picture(file, max_side)  # type: ignore[arg-type]
    except FileNotFoundError as error:
        raise Dropped("missing image", f"{error.filename} does not exist") from error
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise Dropped("unreadable image", runkit.one_line(error, 150)) from error
    name = f"images/{hashlib.sha256(str(picture.size).encode() + picture.tobytes()).hexdigest()[:20]}.png"
    if not layout.image(name).exists():
        with runkit.atomic_path(layout.image(name)) as partial:
            picture.save(partial, "PNG", compress_level=3)
    return name
