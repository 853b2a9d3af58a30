"""Files that appear whole or not at all."""

import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from runkit.errors import UserError

Row = dict[str, Any]


def _partial(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name[:60]}.{uuid.uuid4().hex[:8]}.partial")


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a free path to make a file or folder at. It replaces `path` when the block ends without error."""
    partial = _partial(path)
    try:
        yield partial
        if partial.is_dir() and path.is_dir():
            # A rename cannot replace a folder that holds files.
            previous = path.rename(_partial(path))
            partial.rename(path)
            remove(previous)
        else:
            partial.replace(path)
    finally:
        remove(partial)


@contextmanager
def atomic_text(path: Path) -> Iterator[TextIO]:
    # A file's name may hold bytes that are not UTF-8. Escaped, they come back from JSON as they were.
    with (
        atomic_path(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file,
    ):
        yield file
        file.flush()
        os.fsync(file.fileno())


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_partials(path: Path) -> None:
    """Delete what killed writers of `path` left behind. The caller must be its only writer."""
    if path.parent.is_dir():
        for sibling in path.parent.iterdir():
            if sibling.name.startswith(f".{path.name[:60]}.") and sibling.suffix == ".partial":
                remove(sibling)


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except FileNotFoundError as error:
        if error.filename != str(path):
            raise
        raise UserError(f"{path} does not exist") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def json_line(row: Mapping[str, Any]) -> str:
    return json.dumps(row, ensure_ascii=False, allow_nan=False) + "\n"


def write_json(path: Path, value: object) -> None:
    with atomic_text(path) as file:
        file.write(json.dumps(value, ensure_ascii=False, allow_nan=False, indent=2) + "\n")


def write_jsonl(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    with atomic_text(path) as file:
        file.writelines(map(json_line, rows))


def read_json(path: Path) -> Any:
    with open_text(path) as file:
        try:
            return json.load(file)
        except (json.JSONDecodeError, RecursionError) as error:
            raise UserError(f"{path} is not valid JSON: {error}") from error


def read_jsonl(path: Path) -> Iterator[tuple[int, Row]]:
    """Stream each object with its line number, passing over blank lines."""
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                row = json.loads(line)
            except (json.JSONDecodeError, RecursionError) as error:
                cause = getattr(error, "msg", "nested too deeply")
                raise UserError(f"{path}, line {number} is not valid JSON: {cause}") from error
            if not isinstance(row, dict):
                raise UserError(f"{path}, line {number} is not a JSON object")
            yield number, row
