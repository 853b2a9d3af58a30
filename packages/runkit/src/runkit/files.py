"""Files that appear whole or not at all."""

import io
import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn, TextIO

from runkit.causes import known_cause
from runkit.errors import UserError

Row = dict[str, Any]


class BadRow(UserError):
    """One row of a file that cannot be used. `problem` continues the words "line 3"."""

    def __init__(self, path: Path, line: int, problem: str) -> None:
        super().__init__(path, line, problem)
        self.path, self.line, self.problem = path, line, problem

    def __str__(self) -> str:
        return f"{self.path}, line {self.line} {self.problem}"


def refuse(bad: BadRow) -> NoReturn:
    raise bad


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
    """A file in UTF-8, or in the UTF-16 that Windows programs call Unicode."""
    try:
        with path.open("rb") as raw, io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4))) as file:
            yield file
    except FileNotFoundError as error:
        if error.filename != str(path):
            raise
        raise UserError(f"{path} does not exist") from error
    except UnicodeDecodeError as error:
        near = bytes(error.object[max(0, error.start - 20) : error.end + 10])
        raise UserError(f"{path} is not UTF-8 text (near {repr(near)[1:]}); save it as UTF-8") from error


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
        text = file.read()
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {known_cause(error) or error}") from error


def read_jsonl(path: Path, on_bad_row: Callable[[BadRow], object] = refuse) -> Iterator[tuple[int, Row]]:
    """Stream each object with its line number, passing over blank lines."""
    decode = json.JSONDecoder().raw_decode  # quicker than `loads` on short lines
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            # Files joined end to end keep their byte-order marks.
            if not (text := line.strip().removeprefix("\ufeff")):
                continue
            try:
                row, end = decode(text)
                if end < len(text):
                    raise json.JSONDecodeError("Extra data", text, end)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", None) or known_cause(error)
                on_bad_row(BadRow(path, number, f"is not valid JSON: {cause}"))
                continue
            if isinstance(row, dict):
                yield number, row
            else:
                on_bad_row(BadRow(path, number, "is not a JSON object"))
