"""What `--dry-run` prints: the build's cost, and how the documents would fit the student."""

from collections import defaultdict
from dataclasses import asdict

import cpsft
import runkit
import vlmcall
from longdoc import parts, student
from longdoc.estimate import ASSUMPTIONS, Measured, estimate, example_text_tokens, measure_documents
from longdoc.pipeline import Pipeline
from longdoc.recipe import Recipe
from runkit import Row


def print_dry_run(pipeline: Pipeline, trains: bool, as_json: bool) -> None:
    """The fit is shown if the command `trains`, or a student is named."""
    recipe, documents = pipeline.recipe, measure_documents(pipeline)
    spending = estimate(pipeline, documents)
    if not as_json:
        vlmcall.print_estimate(spending, ASSUMPTIONS, as_json=False)
    report: Row = {role: asdict(each) for role, each in spending.items()}
    if trains or pipeline.arguments.student:
        fit, name = student.settle_fit(recipe, pipeline.layout), student.student_name(recipe)
        rows = [_fit_of(document, fit, recipe) for document in documents]
        machine = {"ranks": fit.ranks, "gpu_memory_gb": fit.gpu_memory_gb, "pack_tokens": fit.pack_tokens}
        report["fit"] = {"student": name, **machine, "documents": rows}
        if not as_json:
            idle = ", with nothing else on the GPU" if fit.gpu_memory_gb else ""
            print(f"\n{name} would train on {fit.describe()}{idle}.\n")
            _print_fit(rows, recipe)
    if as_json:
        runkit.print_json(report)


def _fit_of(document: Measured, fit: cpsft.Fit, recipe: Recipe) -> Row:
    texts = [fit.turn_tokens + example_text_tokens(recipe, document.pages)] * document.questions
    room, page = int(parts.text_room(texts, fit.pack_tokens)), parts.page_tokens(document.size, fit)
    limits = (document.pages, recipe.pages.max_pages, fit.max_images, (fit.pack_tokens - room) // page)
    shown = min(limit for limit in limits if limit is not None)
    side = fit.side([document.size] * shown, room + shown * (page - fit.image_tokens(document.size)))
    side = min(side or recipe.train.min_side, max(document.size))
    return {"doc_id": document.doc_id, "pages": document.pages, "pages_shown": shown, "side": side}


def _print_fit(rows: list[Row], recipe: Recipe) -> None:
    full, kinds = min(recipe.pages.max_side, recipe.train.max_side), defaultdict(list)
    for row in sorted(rows, key=lambda row: row["pages"]):
        whole = "whole" if row["side"] >= full else "whole, at a lower resolution"
        kinds["in parts" if row["pages_shown"] < row["pages"] else whole].append(row)

    def span(rows: list[Row], key: str) -> str:
        values = [row[key] for row in rows]
        return " to ".join(map(str, dict.fromkeys([min(values), max(values)])))

    runkit.print_table(
        "Fit",
        ["trained on", "documents", "pages", "pages in an example", "longest side, px"],
        [
            (kind, len(own), span(own, "pages"), span(own, "pages_shown"), span(own, "side"))
            for kind, own in kinds.items()
        ],
    )
