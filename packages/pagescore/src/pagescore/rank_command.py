"""What `pagescore rank` does and prints."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from platformdirs import user_cache_path

import pagescore
import runkit
import tracefmt
import vlmcall
from pagescore.documents import Document
from pagescore.render_command import note_faults
from pagescore.renderer import MAX_SIDE

# One tile for SmolVLM. At 1400 px a page is seven, and takes a CPU that many times as long.
SMALL_MODEL_SIDE = 512


async def rank(
    path: Path,
    questions: Sequence[str],
    model: str | None,
    base_url: str | None,
    api_key_env: str | None,
    thinking: bool | None,
    max_side: int | None,
    max_pages: int | None,
    password: str | None,
    workers: int | None,
    page_timeout: float,
    cache: Path | None,
    html: Path | None,
    as_json: bool,
    max_evidence: int | None,
    **settings: Any,
) -> bool:
    source = pagescore.Source.at(path)
    if not all(question.strip() for question in questions):
        raise runkit.UserError("a question is empty")
    if html and html.exists() and html.samefile(source.path):
        raise runkit.UserError("--html names the document itself; give another name")
    named = runkit.with_model_options({"thinking": thinking}, model, base_url, api_key_env)
    spec = runkit.validate(vlmcall.ModelSpec, named, "options")

    async with vlmcall.Models(cache and cache / "replies.sqlite") as models:
        client = await models.client(spec, role="extractor")
        scoring = pagescore.Scoring.for_model(
            client.name, in_process=client.in_process, max_evidence_characters=max_evidence, **settings
        )
        if max_side is None:
            is_small = client.in_process and client.name == vlmcall.SMALL_MODEL and not vlmcall.has_gpu()
            max_side = SMALL_MODEL_SIDE if is_small else MAX_SIDE
        pages = (cache or user_cache_path("tracemill")) / "pages"
        renderer = pagescore.Renderer(
            pages,
            max_side,
            workers=workers,
            page_timeout=page_timeout,
            password=password,
            with_text=scoring.quotes,
        )
        async with renderer:
            try:
                document = await renderer.render(source, max_pages, keep_failed=True)
            except runkit.Dropped as error:
                raise runkit.UserError(f"{path}: {error}") from error
        note_faults(document)
        if not document.drawn:
            return False

        savings = pagescore.Savings()
        with runkit.progress("Scoring", len(document.drawn) * len(questions), "page") as bar:
            rankings = await pagescore.rank_document(
                client, document, questions, scoring, savings=savings, on_pair=bar.update
            )

    _print_rankings(rankings, document, as_json)
    if scoring.scores_first:
        runkit.note(str(savings))
    if html:
        pagescore.write_rankings_page(html, document, rankings, client.name)
        runkit.note(f"Wrote {html}")
    return not document.failed and not any(ranking.failure for ranking in rankings)


def _print_rankings(rankings: Sequence["pagescore.Ranking"], document: Document, as_json: bool) -> None:
    if as_json:
        failed = {"failed_pages": document.failed} if document.failed else {}
        runkit.print_json([ranking.to_row() | failed for ranking in rankings])
    for ranking in rankings:
        question = tracefmt.printable(ranking.question)
        if ranking.failure:
            runkit.note(
                tracefmt.printable(f"Not ranked: {runkit.one_line(question, 60)} ({ranking.failure})")
            )
        elif not as_json and not ranking.pages:
            click.echo(f"{question}\nNo page is relevant.\n")
        elif not as_json:
            rows = [
                (item.page, f"{item.score:g}", tracefmt.printable(item.evidence)) for item in ranking.pages
            ]
            runkit.print_table(question, ["page", "score", "evidence"], rows)
