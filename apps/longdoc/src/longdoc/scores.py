"""Every page of a document scored against each of its questions."""

import pagescore
import runkit
import vlmcall
from longdoc.rows import Question, checked
from longdoc.workshop import Workshop
from runkit import Failure, Row

FEW_DOCUMENTS = 4


async def score(workshop: Workshop, rows: list[Row]) -> list[Row | Failure]:
    questions = checked(Question, rows, "questions.jsonl")
    document = await workshop.document(questions[0].doc_id)
    extractor = await workshop.client("extractor")
    # Where documents are few or slow, their own count says too little of the time left.
    shown = extractor.in_process or len(workshop.sources) <= FEW_DOCUMENTS
    with runkit.progress(
        f"scoring {document.doc_id}", len(questions) * len(document.pages), "pair", shown
    ) as bar:
        scores = await pagescore.score_pages(
            extractor,
            [vlmcall.Image(page) for page in document.pages],
            [pagescore.Question(question.question, tuple(question.source_pages)) for question in questions],
            workshop.recipe.page_scoring,
            texts=document.texts,
            savings=workshop.savings,
            on_pair=bar.update,
        )
    return [
        question.row(pages=[page.model_dump() for page in pages])
        if isinstance(pages, list)
        else Failure(question.id, pages)
        for question, pages in zip(questions, scores, strict=True)
    ]
