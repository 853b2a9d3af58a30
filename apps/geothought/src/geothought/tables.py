"""A user's problems as rows: from a table, from Parquet files, or from a data set on the hub."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import runkit
from runkit import Dropped, Row, UserError

_ALIASES = dict.fromkeys(["image_path", "images", "image_file", "file_name", "diagram", "figure"], "image")
_ALIASES |= {"problem": "question", "ground_truth": "answer", "gold": "answer"}
_REQUIRED = ("image", "question")
_COLUMNS = (*_REQUIRED, "answer", "choices")
_OTHER_SPLIT = re.compile(r"(?<![a-z])(?:test|valid|(?:e?val|dev)(?![a-z]))", re.IGNORECASE)


class Given(NamedTuple):
    name: str
    """The row's place, for messages."""
    row: Row | Dropped
    folder: Path
    """Where its image path starts."""
    from_spreadsheet: bool = False
    has_semicolons: bool = False
    choices: Callable[[Row], runkit.Choices | None] = runkit.Choices.of
    """Reads a row's choices in the light of its file."""


def is_hub_name(source: str) -> bool:
    looks_local = (
        Path(source).suffix.lower() in (*runkit.TABLE_SUFFIXES, ".parquet")
        or Path(source.split("/")[0]).exists()
    )
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)) and not looks_local


def named_rows(source: str) -> Iterator[Given]:
    """Each row, or why it cannot be used. Unused columns are named at the end."""
    path = _download(source) if is_hub_name(source) else Path(source)
    if not path.exists():
        raise UserError(f"{path} does not exist")
    columns = runkit.Columns([*_COLUMNS, "format_version"], refused=["context", "passage"])
    for given in _rows(path):
        if isinstance(row := given.row, dict):
            if "answer" not in row and "solution" in row:
                row["answer"] = row.pop("solution")
            try:
                columns.check(row)
            except Dropped as why:
                given = given._replace(row=why)
        yield given
    columns.name_unused(source, ", ".join(_COLUMNS), runkit.note)


def _rows(path: Path) -> Iterator[Given]:
    bad: list[runkit.BadRow] = []
    is_table = path.suffix.lower() in runkit.TABLE_SUFFIXES and path.is_file()
    unit, numbers = "line" if is_table else "row", itertools.count(1)

    def bad_so_far() -> Iterator[Given]:
        for each in bad:
            yield Given(f"{unit} {each.line}", Dropped("unreadable row", f"it {each.problem}"), path)
        bad.clear()

    for file in _training_shards(path) if path.is_dir() else [path]:
        table = runkit.Table(file, _REQUIRED, _ALIASES, on_bad_row=bad.append)
        folder, choices = file.parent, runkit.AnswerStyle(table).choices
        for number, row in table if is_table else table.rows_of(_parquet_cells(file, numbers)):
            if bad:
                yield from bad_so_far()
            yield Given(
                f"{unit} {number}", row, folder, table.is_spreadsheet, table.separator == ";", choices
            )
    yield from bad_so_far()


def _download(name: str) -> Path:
    import huggingface_hub

    try:
        return Path(huggingface_hub.snapshot_download(name, repo_type="dataset", allow_patterns="*.parquet"))
    except (OSError, ValueError) as error:
        cause = runkit.one_line(error, 100)
        raise UserError(f"{name} is neither a file here nor a data set on the hub ({cause})") from error


def _training_shards(folder: Path) -> list[Path]:
    shards = {file: str(file.relative_to(folder)) for file in sorted(folder.rglob("*.parquet"))}
    others = [file for file, name in shards.items() if not _OTHER_SPLIT.search(name)]
    training = [file for file in others if "train" in shards[file]]
    if not others:
        raise UserError(f"{folder} has no Parquet files of a training split; name the file of problems")
    return training or others


def _parquet_cells(
    path: Path, numbers: Iterator[int]
) -> Iterator[tuple[int, tuple[str, ...], Iterable[Any]]]:
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(path)
        names = table.schema_arrow.names
        if missing := set(_REQUIRED) - {_ALIASES.get(name.lower(), name.lower()) for name in names}:
            raise UserError(f"{path} has no column '{min(missing)}' (it has: {', '.join(names)})")
        for batch in table.iter_batches(64):
            for row in batch.to_pylist():
                yield next(numbers), tuple(row), row.values()
    except pyarrow.ArrowInvalid as error:
        raise UserError(
            f"{path}: expected JSONL, JSON, CSV, .xlsx or Parquet ({runkit.one_line(error, 80)})"
        ) from error
