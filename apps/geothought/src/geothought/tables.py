"""A user's problems as rows: from a table, from Parquet files, or from a data set on the hub."""

import re
from collections.abc import Iterator
from pathlib import Path

import runkit
from runkit import Row, UserError

_ALIASES = dict.fromkeys(["image_path", "images", "image_file", "file_name", "diagram", "figure"], "image")
_ALIASES |= {"problem": "question", "ground_truth": "answer", "gold": "answer"}
_TABLES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
_OTHER_SPLIT = re.compile(r"(?<![a-z])(?:test|valid|(?:e?val|dev)(?![a-z]))", re.IGNORECASE)


def is_hub_name(source: str) -> bool:
    looks_local = Path(source).suffix.lower() in (*_TABLES, ".parquet") or Path(source.split("/")[0]).exists()
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)) and not looks_local


def named_rows(source: str) -> Iterator[tuple[str, Row, Path]]:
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
    others = [file for file, name in shards.items() if not _OTHER_SPLIT.search(name)]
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
