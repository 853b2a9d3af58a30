"""The last building stage: the document, the question, the trace and the answer as one example."""

import os
from pathlib import Path

import runkit
import tracefmt
from longdoc.answers import check_pages, trace_of
from longdoc.parts import within_max_pages
from longdoc.rows import Answered, checked
from longdoc.workshop import Workshop
from runkit import Failure, Row


async def assemble(workshop: Workshop, rows: list[Row]) -> list[Row | Failure]:
    answers = checked(Answered, rows, "answers.jsonl")
    recipe, document = workshop.recipe, await workshop.document(answers[0].doc_id)
    folder = Path(os.path.relpath(document.pages[0].parent, workshop.layout.data("examples").parent))
    pages = [folder / page.name for page in document.pages]
    thinks = recipe.examples.think and recipe.method != "distillation"

    def example(answered: Answered) -> tracefmt.Example:
        check_pages(answered.ranked, len(pages))
        cot = thinks and tracefmt.uses_cot(answered.id, recipe.seed, recipe.examples.cot_share)
        trace = (
            trace_of(answered.ranked, len(pages), recipe)
            if recipe.scores_pages
            else answered.teacher_thinking
        )
        return tracefmt.make_example(
            answered.id,
            system=tracefmt.system_prompt(cot),
            user=tracefmt.document_parts(pages, answered.question, labels=recipe.examples.page_labels),
            thinking=trace if cot else None,
            answer=answered.teacher_answer,
            meta=answered.model_dump(include={"doc_id", "type", "branch", "source_pages"})
            | {"ranked": [{"page": item.page, "score": item.score} for item in answered.ranked]},
        )

    examples, failures = [], []
    for answered in answers:
        try:
            examples.append(example(answered))
        except runkit.Dropped as error:
            failures.append(Failure(answered.id, error))
    return [*(each.to_row() for each in within_max_pages(examples, recipe.pages.max_pages)), *failures]
