"""The user's own questions, each matched with the document that it names."""

import functools
import os
from collections import defaultdict
from pathlib import Path

import runkit
from longdoc.rows import Question
from pagescore import Source
from runkit import Dropped, Row, UserError


def read_questions(path: Path, sources: list[Source]) -> tuple[dict[str, list[Row]], dict[str, Dropped]]:
    """The questions by document, and the rows that cannot be used by their place."""
    names = runkit.DocumentNames(source.doc_id for source in sources)
    by_path = {os.path.realpath(source.path): source.doc_id for source in sources}

    @functools.cache
    def at(place: str) -> str | None:
        return by_path.get(os.path.realpath(path.parent / Path(place).expanduser()))

    questions: dict[str, list[Row]] = defaultdict(list)
    file = runkit.QuestionFile(path)
    for given in file:
        try:
            doc_id = (given.path and at(given.path)) or names.find(given.doc_id)
            row = _row(given, doc_id)
        except Dropped as why:
            file.drop(given.line, why)
        except UserError as error:
            raise UserError(f"{path}, line {given.line}: {error}") from error
        else:
            questions[doc_id].append(row)
    if not any(questions.get(source.doc_id) for source in sources):
        found = f"its first doc_id is '{next(iter(questions))}'" if questions else "it has no rows"
        raise UserError(
            f"no question in {path} names one of the PDFs, such as '{sources[0].doc_id}': {found}"
        )
    return questions, {f"{path.name}, line {line}": why for line, why in file.dropped.items()}


def _row(given: runkit.GivenQuestion, doc_id: str) -> Row:
    values = {"doc_id": doc_id, "question": given.question, "answer": given.answer}
    values |= {"answer_format": given.answer_format, "source_pages": given.source_pages}
    try:
        return runkit.validate(Question, values, "in it").row()
    except UserError as error:
        raise Dropped("unusable question", str(error).removeprefix("in it: ")) from error
