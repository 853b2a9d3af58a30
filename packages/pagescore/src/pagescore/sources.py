"""From the paths that a user names to documents with ids."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import runkit

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
# A renderer's output may lie inside the corpus, and is no new document.
_RENDERED = re.compile(r"[0-9a-f]{20}-[0-9]+")


@dataclass(frozen=True)
class Source:
    """A PDF, an image file, or a folder that holds one document's pages as images."""

    doc_id: str
    path: Path

    @classmethod
    def at(cls, path: str | Path) -> "Source":
        path = _existing(path)
        return cls(_doc_id(path, 1), path)

    def images(self) -> list[Path] | None:
        """The page images in reading order (`2.png` before `10.png`), or None for a PDF."""
        if self.path.is_dir():
            return sorted(filter(_is_image, filter(_is_visible, self.path.iterdir())), key=_natural)
        return [self.path] if _is_image(self.path) else None

    def digest(self) -> str:
        """The SHA-256 of the file, or a hash of the folder's images. Copies share it."""
        if not self.path.is_dir():
            return runkit.file_digest(self.path)
        return runkit.fingerprint([runkit.file_digest(image) for image in self.images() or ()])


def find_documents(paths: Iterable[str | Path]) -> list[Source]:
    """Every document under `paths`, each path once. A folder with images and no PDF is one document.

    A doc_id is the file's name, or its path below the folder that was named. Ids that would be the same
    take as many parent folders as tell them apart.
    """
    depths: dict[Path, int] = {}
    seen: set[str] = set()
    for named in map(_existing, paths):
        found = list(_walk(named, set())) if named.is_dir() else [named]
        if not found:
            raise runkit.UserError(f"{named} holds no PDFs and no page images")
        for path in found:
            # Unlike `resolve`, this bears a link to itself, which is named when it is read.
            if (real := os.path.realpath(path)) not in seen:
                seen.add(real)
                depths[path] = max(1, len(path.parts) - len(named.parts))

    for _ in range(max((len(path.parts) for path in depths), default=0)):
        counts = Counter(_doc_id(path, depth) for path, depth in depths.items())
        if len(counts) == len(depths):
            break
        depths = {path: depth + (counts[_doc_id(path, depth)] > 1) for path, depth in depths.items()}
    return [Source(_doc_id(path, depth), path) for path, depth in depths.items()]


def _existing(path: str | Path) -> Path:
    absolute = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100  (a link keeps its own name)
    if not absolute.exists():
        problem = "is a link that leads to no file" if absolute.is_symlink() else "does not exist"
        raise runkit.UserError(f"{path} {problem}")
    return absolute


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    if folder.resolve() in visited:  # a link back to a parent
        return
    visited.add(folder.resolve())
    try:
        entries = sorted(filter(_is_visible, folder.iterdir()), key=_natural)
    except PermissionError:
        yield folder  # such as lost+found: it is named with its reason when it is read, and stops no other
        return
    pdfs = [entry for entry in entries if entry.suffix.lower() == ".pdf" and not entry.is_dir()]
    yield from pdfs
    if not pdfs and any(map(_is_image, entries)):
        yield folder
    for entry in entries:
        if entry.is_dir() and not _RENDERED.fullmatch(entry.name):
            yield from _walk(entry, visited)


def _is_visible(path: Path) -> bool:
    return not path.name.startswith(".") and path.name != "__MACOSX"


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.is_dir()


def _natural(path: Path) -> tuple[list[str | int], str]:
    pieces = re.split(r"([0-9]+)", path.stem.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], path.name


def _doc_id(path: Path, depth: int) -> str:
    # A name need not be UTF-8, but an id is written to JSON.
    return os.fsencode("/".join(path.parts[1:][-depth:])).decode(errors="backslashreplace")
