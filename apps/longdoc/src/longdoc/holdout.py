"""Setting questions aside for evaluation, and keeping them out of training."""

import os
from collections import defaultdict
from collections.abc import Iterator

import runkit
from longdoc.corpus import read_sources
from longdoc.layout import Layout
from longdoc.recipe import Recipe
from longdoc.rows import Answered
from runkit import Row, UserError


def _answers(layout: Layout) -> Iterator[Answered]:
    path = layout.data("answers")
    return (
        runkit.validate(Answered, row, f"{path}, line {number}") for number, row in runkit.read_jsonl(path)
    )


def write_held_out(recipe: Recipe, layout: Layout) -> None:
    """Whole documents where there are several, else questions. The user's answers are preferred."""
    sources = {source.doc_id: (source.path, digest) for source, digest in read_sources(layout)}
    if unknown := {answered.doc_id for answered in _answers(layout)} - sources.keys():
        raise UserError(f"{layout.data('answers')} names '{min(unknown)}', which is not among the PDFs")
    by_document = len({sources[answered.doc_id][1] for answered in _answers(layout)}) > 1
    has_users_answers = any(answered.answer for answered in _answers(layout))

    def unit(answered: Answered) -> str:
        return sources[answered.doc_id][1] if by_document else answered.id

    def has_reference(answered: Answered) -> bool:
        return bool(answered.answer) or not has_users_answers

    sizes: dict[str, int] = defaultdict(int)
    for answered in _answers(layout):
        sizes[unit(answered)] += has_reference(answered)
    if len(sizes) < 2:
        raise UserError("one example cannot be both trained on and held out; add documents or questions")
    settings, count = recipe.evaluation, 0
    chosen: set[str] = set()
    wanted = min(settings.held_out_share * sum(sizes.values()), settings.max_questions)
    for name in sorted(sizes, key=lambda name: runkit.fingerprint(recipe.seed, name)):
        if sizes[name] and count < wanted and len(chosen) < len(sizes) - 1:
            chosen.add(name)
            count += sizes[name]

    def row(answered: Answered) -> Row:
        return answered.row(
            answer=answered.answer or answered.teacher_answer,
            answer_from="user" if has_users_answers else "teacher",
            held_out_by="document" if by_document else "question",
            # Evaluation shows these of a document that is too long, where the question names no page.
            ranked_pages=[item.page for item in answered.ranked],
            path=os.fspath(sources[answered.doc_id][0]),
        )

    held_out = (
        answered for answered in _answers(layout) if unit(answered) in chosen and has_reference(answered)
    )
    runkit.write_jsonl(layout.data("held_out"), map(row, held_out))


def write_training_examples(layout: Layout) -> None:
    digests = {source.doc_id: digest for source, digest in read_sources(layout)}
    held_out = [row for _, row in runkit.read_jsonl(layout.data("held_out"))]
    if not all("doc_id" in row for row in held_out):
        raise UserError(f"{layout.data('held_out')}: each row needs a doc_id, to keep it out of training")
    ids = {row["id"] for row in held_out if "id" in row}
    # A user's own file says nothing of this, and gets the safer rule.
    whole = {digests.get(row["doc_id"]) for row in held_out if row.get("held_out_by") != "question"} - {None}
    examples = (row for _, row in runkit.read_jsonl(layout.data("examples")))
    kept = (
        row
        for row in examples
        if row.get("id") not in ids and digests.get((row.get("meta") or {}).get("doc_id", "")) not in whole
    )
    runkit.write_jsonl(layout.data("train"), kept)
