"""The report as one HTML page that needs no other file and runs no script."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path

import jinja2
import numpy as np

import runkit
from lcbench.comparison import Comparison
from lcbench.report.tables import as_comparison, benchmark_tables, notes, overview
from lcbench.report.text import markdown_report
from lcbench.results import Outcome, Result
from runkit import Row, UserError
from tracefmt import load_picture

MAX_WRONG_ANSWERS = 30  # for each run and benchmark
MAX_DIFFERENCES = 200
MAX_PICTURES = 300
MAX_REPLY_CHARACTERS = 4000
PICTURE_SIDE = 800


def write_report(subject: Result | Comparison, path: Path) -> None:
    """Write Markdown or HTML, as the suffix says."""
    render = {".md": markdown_report, ".html": html_report}.get(path.suffix.lower())
    if not render:
        raise UserError(f"{path}: a report is a .md or .html file")
    with runkit.atomic_text(path) as file:
        file.write(render(subject))


def html_report(subject: Result | Comparison) -> str:
    comparison, pictures = as_comparison(subject), _Pictures()
    sections = [
        {
            "name": name,
            "notes": notes(comparison, name),
            "tables": list(benchmark_tables(comparison, name, MAX_DIFFERENCES)),
            "plot": _length_plot(runs),
            "mistakes": [_mistakes(label, result, pictures) for label, result in runs.items()],
        }
        for name, runs in comparison.results.items()
    ]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("lcbench.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html").render(
        overview=list(overview(comparison)), sections=sections, pictures=pictures.stored
    )


class _Pictures:
    """Each picture is in the page once, as a style, however many answers show it."""

    def __init__(self) -> None:
        self.stored: list[Row] = []
        self._numbers: dict[str, int] = {}

    def add(self, path: Path) -> int | None:
        if not path.is_file():
            return None
        digest = runkit.file_digest(path)
        if digest not in self._numbers and len(self.stored) < MAX_PICTURES:
            picture, encoded = load_picture(path, PICTURE_SIDE), io.BytesIO()
            picture.save(encoded, "JPEG", quality=70)
            self._numbers[digest] = len(self.stored)
            self.stored.append({"url": _data_url("jpeg", encoded), "size": picture.size})
        return self._numbers.get(digest)


def _mistakes(label: str, result: Result, pictures: _Pictures) -> Row:
    wrong = [row for row in result.scored_rows if min(row.official["score"], row.strict["score"]) < 1]
    shown = []
    for row in wrong[:MAX_WRONG_ANSWERS]:
        numbers = [pictures.add(result.folder / path) for path in row.pictures] if result.folder else []
        shown.append({"row": row, "reply": _reply(row), "pictures": [n for n in numbers if n is not None]})
    return {"label": label, "count": len(wrong), "shown": shown}


def _reply(row: Outcome) -> str:
    text, half = "\n\n".join(filter(None, (row.reasoning, row.response))), MAX_REPLY_CHARACTERS // 2
    return text if len(text) <= MAX_REPLY_CHARACTERS else f"{text[:half]}\n[…]\n{text[-half:]}"


def _length_plot(runs: Mapping[str, Result]) -> str | None:
    lengths = {
        label: np.maximum(each.output_lengths, 1) for label, each in runs.items() if each.output_lengths
    }
    if not lengths:
        return None
    import matplotlib
    from matplotlib.figure import Figure

    longest = max(values.max() for values in lengths.values())
    edges = np.unique(np.geomspace(1, max(2 * longest, 10), 40).round())
    with matplotlib.rc_context({"text.parse_math": False, "svg.hashsalt": "lcbench"}):
        figure = Figure(figsize=(8, 3), layout="constrained")
        axes = figure.subplots()
        lines = [
            axes.stairs(100 * np.histogram(values, edges)[0] / len(values), edges, linewidth=1.8)
            for values in lengths.values()
        ]
        axes.set(xscale="log", xlabel="Output tokens", ylabel="Replies (%)")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
        axes.spines[["top", "right"]].set_visible(False)
        labels = [f"{label} (mean {runs[label].mean_output_tokens:.0f})" for label in lengths]
        axes.legend(lines, labels, frameon=False, fontsize="small")
        figure.savefig(encoded := io.BytesIO(), format="svg", metadata={"Date": None})
    return _data_url("svg+xml", encoded)


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
