"""What `pagescore render` does and prints."""

from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any

import click

import pagescore
import runkit
import tracefmt
from pagescore.documents import FORMAT_VERSION, Document


async def render(
    paths: Sequence[Path], out: Path, max_side: int, max_pages: int | None, as_json: bool, **rendering: Any
) -> bool:
    sources = pagescore.find_documents(paths)
    rows = []
    async with pagescore.Renderer(out, max_side, **rendering) as renderer:
        with runkit.progress("Rendering", len(sources), "document") as bar:
            async with aclosing(pagescore.render_all(renderer, sources, max_pages)) as results:
                async for source, result in results:
                    rows.append(_report(source, result, max_side))
                    bar.update()
    _update_index(out / "documents.jsonl", rows)

    incomplete = sum(bool(row.get("error") or row.get("failed_pages")) for row in rows)
    if as_json:
        runkit.print_json(rows)
    else:
        pages = sum(row.get("pages", 0) - len(row.get("failed_pages", ())) for row in rows)
        click.echo(
            f"{pages:,} pages ({renderer.pages_drawn:,} newly drawn) are in {out}; see documents.jsonl. "
            f"Documents: {len(rows) - incomplete:,} complete, {incomplete:,} with failures."
        )
    return not incomplete


def _report(source: "pagescore.Source", result: Document | runkit.Dropped, max_side: int) -> dict[str, Any]:
    path = click.format_filename(source.path)
    row = {"format_version": FORMAT_VERSION, "doc_id": source.doc_id, "path": path, "max_side": max_side}
    if isinstance(result, runkit.Dropped):
        runkit.note(tracefmt.printable(f"{source.doc_id}: {result}"))
        return row | {"error": str(result)}
    note_faults(result)
    return row | {
        "digest": result.digest,
        "folder": result.pages[0].parent.name,
        "pages": len(result.pages),
        "blank_pages": sorted(result.blank),
        "failed_pages": result.failed,
        "warnings": result.warnings,
    }


def note_faults(document: Document) -> None:
    for number, why in document.failed.items():
        runkit.note(tracefmt.printable(f"{document.doc_id}: page {number} {why}"))
    if document.warnings:
        number, warning = next(iter(document.warnings.items()))
        more = f" and {len(document.warnings) - 1} more" if len(document.warnings) > 1 else ""
        runkit.note(
            tracefmt.printable(f"{document.doc_id}: page {number}{more} may be incomplete ({warning})")
        )


def _update_index(path: Path, rows: list[dict[str, Any]]) -> None:
    earlier = [row for _, row in runkit.read_jsonl(path)] if path.exists() else []
    if not all({"format_version", "path", "max_side"} <= row.keys() for row in earlier):
        raise runkit.UserError(f"{path} was not written by pagescore; move it, or choose another --out")
    runkit.write_jsonl(path, {(row["path"], row["max_side"]): row for row in earlier + rows}.values())
