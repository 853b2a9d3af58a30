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
from tracefmt import embed_pictures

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
    comparison = as_comparison(subject)
    first_copies: dict[str, Path] = {}
    sections = [
        {
            "name": name,
            "notes": notes(comparison, name),
            "tables": list(benchmark_tables(comparison, name, MAX_DIFFERENCES)),
            "plot": _length_plot(runs),
            "mistakes": [_mistakes(label, result, first_copies) for label, result in runs.items()],
        }
        for name, runs in comparison.results.items()
    ]
    pictures = embed_pictures(list(first_copies.values())[:MAX_PICTURES], PICTURE_SIDE)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("lcbench.report", "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("page.html").render(
        overview=list(overview(comparison)), sections=sections, pictures=pictures
    )


def _mistakes(label: str, result: Result, first_copies: dict[str, Path]) -> Row:
    """`first_copies` is shared by all runs, so that a page is in the report once, by its content."""
    wrong = [row for row in result.scored_rows if min(row.official["score"], row.strict["score"]) < 1]
    shown = []
    for row in wrong[:MAX_WRONG_ANSWERS]:
        paths = [result.folder / path for path in row.pictures] if result.folder else []
        files = [first_copies.setdefault(runkit.file_digest(path), path) for path in paths if path.is_file()]
        shown.append({"row": row, "reply": _reply(row), "pictures": files})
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
    return f"data:image/svg+xml;base64,{base64.b64encode(encoded.getvalue()).decode()}"
