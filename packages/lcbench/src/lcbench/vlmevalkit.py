"""VLMEvalKit's TSV files, which hold their images and PDFs in base64."""

import base64
import hashlib
from collections.abc import Iterator
from pathlib import Path

import runkit
from lcbench.metrics.text import literal_list
from runkit import Row

MAX_REFERENCE_CHARACTERS = 64
# VLMEvalKit reads its files with pandas, which takes these cells for blanks.
BLANK_CELLS = frozenset(
    {"", "#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND", "1.#QNAN", "<NA>"}
    | {"N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null"}
)


def read_tsv(path: Path, unpack_to: Path | None) -> Iterator[tuple[Row, list[Path]]]:
    """Each row with its files, which are written under `unpack_to`, each once, if that is given."""
    rows, files = [], {}
    for number, row in runkit.read_rows(path, ["question"]):
        cell = str(row.pop("image", ""))
        index = row.setdefault("index", number) if unpack_to and cell else None
        if unpack_to and len(cell) > MAX_REFERENCE_CHARACTERS:
            # `literal_list` is for short texts, and base64 holds no quotes or commas.
            blobs = [blob.strip(" '\"") for blob in cell.strip("[]").split(",")]
            files[str(index)] = [_store(base64.b64decode(blob), unpack_to) for blob in blobs]
            cell = str(index)
        rows.append((number, row, cell[:MAX_REFERENCE_CHARACTERS]))
    for number, row, reference in rows:
        if not unpack_to:
            yield row, []
        elif reference in files:  # a short cell is the index of the row that holds the data
            yield row, files[reference]
        elif not reference and "image_path" in row:
            names = literal_list(row["image_path"]) or [row["image_path"]]
            yield row, [path.parent / str(name) for name in names]
        else:
            raise runkit.UserError(f"{path}, line {number} has no image, and names no row that has one")


def _store(content: bytes, folder: Path) -> Path:
    suffix = ".pdf" if b"%PDF-" in content[:1024] else ".image"
    target = folder / "unpacked" / f"{hashlib.sha256(content).hexdigest()[:20]}{suffix}"
    if not target.exists():
        with runkit.atomic_path(target) as partial:
            partial.write_bytes(content)
    return target
