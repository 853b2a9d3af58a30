"""A rendered document, and the folder that holds its pages."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import runkit

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Document:
    doc_id: str
    digest: str
    pages: tuple[Path, ...]
    """Page n is `pages[n - 1]`."""
    page_count: int = 0
    """The pages in the file, which is more than `len(pages)` when only the first were asked for."""
    blank: frozenset[int] = frozenset()
    warnings: Mapping[int, str] = field(default_factory=dict)
    """What the PDF engine complained of, on pages that it did draw."""
    failed: Mapping[int, str] = field(default_factory=dict)
    """Why these pages have no file. Empty unless the document was rendered with `keep_failed`."""
    texts: tuple[str, ...] = field(default=(), repr=False)
    """Each page's text layer, if the renderer was made `with_text`. A scan's is empty."""

    @property
    def drawn(self) -> dict[int, Path]:
        """The pages that have a file, by number."""
        return {number: path for number, path in enumerate(self.pages, 1) if number not in self.failed}


class PageFolder:
    """One document's JPEGs at one size, and `pages.json`, which lets them be reused without the document."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._index = path / "pages.json"
        stored = runkit.read_json(self._index) if self._index.exists() else {}
        if stored.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
            raise runkit.UserError(f"{path} was written by a newer pagescore; upgrade, or delete it")
        self.page_count: int | None = stored.get("page_count")
        self.inspected: bool = stored.get("inspected", False)
        """Whether the document was checked for a cover sheet, and for pixels that are not square."""
        self.records: dict[int, dict[str, Any]] = {
            int(n): page for n, page in stored.get("pages", {}).items()
        }

    def file(self, number: int) -> Path:
        return self.path / f"{number:04}.jpg"

    def has(self, number: int, with_text: bool = False) -> bool:
        """Whether working on the page again would change nothing."""
        record = self.records.get(number, {})
        if "bytes" not in record:
            return "final" in record  # a crash or a time-out may have been the machine's fault
        if with_text and "text" not in record:
            return False
        try:
            # A power cut or an interrupted copy can leave a file short.
            return bool(self.file(number).stat().st_size == record["bytes"])
        except FileNotFoundError:
            return False

    def save(self) -> None:
        pages = dict(sorted(self.records.items()))
        index = {"format_version": FORMAT_VERSION, "page_count": self.page_count, "pages": pages}
        runkit.write_jsonl(self._index, [index | {"inspected": self.inspected}])

    def document(self, doc_id: str, digest: str, numbers: range, with_text: bool) -> Document:
        failed = {n: self.records[n]["failure"] for n in numbers if "failure" in self.records[n]}
        records = {n: self.records[n] for n in numbers if n not in failed}
        return Document(
            doc_id,
            digest,
            tuple(map(self.file, numbers)),
            page_count=self.page_count or 0,
            blank=frozenset(number for number, record in records.items() if record["blank"]),
            warnings={number: record["warning"] for number, record in records.items() if record["warning"]},
            failed=failed,
            texts=tuple(self.records[number].get("text", "") for number in numbers) if with_text else (),
        )
