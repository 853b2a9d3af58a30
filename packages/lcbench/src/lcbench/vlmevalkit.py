"""VLMEvalKit's TSV files, which hold their images and PDFs in base64."""

import base64
import csv
import hashlib
from collections.abc import Iterator
from pathlib import Path

import runkit
from lcbench.metrics.text import literal_list
from runkit import Row

MAX_CELL_CHARACTERS = 2**30
MAX_REFERENCE_CHARACTERS = 64
SOURCE = "https://opencompass.openxlab.space/utils/VLMEval"
# VLMEvalKit reads its files with pandas, which takes these cells for blanks.
BLANK_CELLS = frozenset(
    {"", "#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND", "1.#QNAN", "<NA>"}
    | {"N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null"}
)


def read_tsv(path: Path, unpack_to: Path | None) -> Iterator[tuple[Row, list[Path]]]:
    """Each row with its files, which are written under `unpack_to`, each once, if that is given."""
    rows, files = [], {}
    for number, row in tsv_rows(path) if path.suffix.lower() == ".tsv" else runkit.read_rows(path, []):
        cell = str(row.pop("image", ""))
        if unpack_to and len(cell) > MAX_REFERENCE_CHARACTERS:
            blobs = [blob.strip(" '\"") for blob in cell.strip("[]").split(",")]  # base64 has no commas
            cell = str(row.get("index", number))
            files[cell] = [_store(base64.b64decode(blob), unpack_to) for blob in blobs]
        rows.append((number, row, cell[:MAX_REFERENCE_CHARACTERS]))
    if rows and not any("answer" in row for _, row, _ in rows):  # a blank answer alone means "unanswerable"
        raise runkit.UserError(f"{path} has no column 'answer'")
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


def tsv_rows(path: Path) -> Iterator[tuple[int, Row]]:
    """Cells stay as they are, since official scores depend on their spaces."""
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    with runkit.open_text(path) as file:
        reader = csv.DictReader(file, delimiter="\t")
        for row in reader:
            yield reader.line_num, {name: cell for name, cell in row.items() if name and cell}


def _store(content: bytes, folder: Path) -> Path:
    suffix = ".pdf" if b"%PDF-" in content[:1024] else ".image"
    target = folder / "unpacked" / f"{hashlib.sha256(content).hexdigest()[:20]}{suffix}"
    if not target.exists():
        with runkit.atomic_path(target) as partial:
            partial.write_bytes(content)
    return target
