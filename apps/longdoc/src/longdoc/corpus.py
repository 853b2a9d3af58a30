"""The run's documents: found, matched with the user's questions, and rid of copies and excluded files."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import runkit
from longdoc.given import read_questions
from longdoc.layout import Layout
from pagescore import Source, find_documents
from runkit import Dropped, Row, UserError


@dataclass(frozen=True)
class Corpus:
    sources: list[Source]
    excluded: list[Source]
    questions: dict[str, list[Row]] | None
    """The user's, by document. None when the writer is to write them."""
    bad_rows: dict[str, Dropped] = field(default_factory=dict)
    """Of the user's questions, by their place."""

    @classmethod
    def find(cls, paths: Sequence[Path], questions: Path | None, exclude: Sequence[Path]) -> "Corpus":
        sources = find_documents(paths)
        given, bad_rows = read_questions(questions, sources) if questions else (None, {})
        return cls(sources, find_documents(exclude), given, bad_rows)

    async def write(self, run: runkit.Run, layout: Layout) -> None:
        """Bring sources.jsonl up to date. Files are read only if a size or time has changed."""
        listing = run.folder / ".stages" / "listing.jsonl"
        runkit.write_jsonl(listing, self._listing())
        owners: dict[str, str] = {}
        excluded: dict[str, str] = {}

        async def admit(_: None, rows: list[Row]) -> list[Row]:
            [row] = rows
            if "drop" in row:
                raise Dropped(*row["drop"])
            if "path" not in row:
                raise Dropped("not among the PDFs", f"{len(row['questions'])} of the questions name it")
            if row.get("questions") == []:
                raise Dropped("no question names it")
            if self.excluded and not excluded:
                excluded.update({source.digest(): source.doc_id for source in self.excluded})
            try:
                digest = Source(row["doc_id"], _path(row["path"])).digest()
            except OSError as error:
                raise Dropped("unreadable file", error.strerror or "") from error
            if digest in excluded:
                raise Dropped("excluded", f"it is the same as {excluded[digest]}")
            if owners.setdefault(digest, row["doc_id"]) != row["doc_id"] and "questions" not in row:
                raise Dropped("duplicate", f"it is the same as {owners[digest]}")
            kept = {name: value for name, value in row.items() if name != "stamp"}
            return [{"format_version": 1, **kept, "digest": digest}]

        settings = [_stamp(source) for source in self.excluded]
        step = runkit.Step("sources", layout.data("sources"), admit, settings, max_drop_share=1)
        await runkit.Flow(
            listing, [step], "doc_id", contextlib.nullcontext, concurrency=1, unit_name="file"
        ).run(run)

    def _listing(self) -> Iterator[Row]:
        for source in self.sources:
            row = {"doc_id": source.doc_id, "path": _stored(source.path), "stamp": _stamp(source)}
            yield (
                row if self.questions is None else row | {"questions": self.questions.get(source.doc_id, [])}
            )
        for doc_id in sorted((self.questions or {}).keys() - {source.doc_id for source in self.sources}):
            yield {"doc_id": doc_id, "questions": (self.questions or {})[doc_id]}
        for place, why in self.bad_rows.items():
            yield {"doc_id": place, "drop": [why.reason, why.detail]}


def read_sources(layout: Layout) -> Iterator[tuple[Source, str]]:
    """Each admitted document, with the hash of its content."""
    path = layout.data("sources")
    for number, row in runkit.read_jsonl(path):
        if missing := {"doc_id", "path", "digest"} - row.keys():
            raise UserError(f"{path}, line {number} has no '{min(missing)}'; name new files in the command")
        yield Source(row["doc_id"], _path(row["path"])), row["digest"]


def _stored(path: Path) -> str:
    # A file's name need not be UTF-8, as JSON must be.
    return path.as_uri()


def _path(stored: str) -> Path:
    return Path(unquote(stored.removeprefix("file://"), errors="surrogateescape"))


def _stamp(source: Source) -> str:
    try:
        stats = [(file.stat(), os.access(file, os.R_OK)) for file in source.images() or [source.path]]
    except OSError:
        return ""  # named, with its cause, when it is read
    return runkit.fingerprint([(stat.st_size, stat.st_mtime_ns, readable) for stat, readable in stats])[:16]
