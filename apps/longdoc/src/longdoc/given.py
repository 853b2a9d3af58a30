"""The user's own questions, each matched with the document that it names."""

import unicodedata
from collections import defaultdict
from pathlib import Path, PurePosixPath

import runkit
from longdoc.rows import Question
from pagescore import Source
from runkit import Row, UserError

QUESTION_COLUMNS = {
    "document": "doc_id",
    "file": "doc_id",
    "filename": "doc_id",
    "file_name": "doc_id",
    "answers": "answer",
    "source_page": "source_pages",
    "page": "source_pages",
    "evidence_pages": "source_pages",
    "pages": "source_pages",
}
_USER_FIELDS = ("doc_id", "question", "answer", "answer_format", "source_pages")


def read_questions(path: Path, sources: list[Source]) -> dict[str, list[Row]]:
    exact = {source.doc_id for source in sources}
    by_name: dict[str, list[str]] = defaultdict(list)
    for source in sources:
        by_name[_loose(source.doc_id).rpartition("/")[2]].append(source.doc_id)

    questions: dict[str, list[Row]] = defaultdict(list)
    longest_names: dict[str, str] = {}
    for number, row in runkit.read_rows(path, ["doc_id", "question"], QUESTION_COLUMNS):
        if (named := str(row["doc_id"])) not in exact:
            loose = f"/{_loose(named)}"
            matches = [
                doc_id
                for doc_id in by_name[loose.rpartition("/")[2]]
                if f"/{_loose(doc_id)}".endswith(loose) or loose.endswith(f"/{_loose(doc_id)}")
            ]
            if len(matches) > 1:
                raise UserError(
                    f"{path}, line {number}: '{named}' could be {matches[0]} or {matches[1]}; name one"
                )
            row["doc_id"] = matches[0] if matches else named
            names = (longest_names.get(row["doc_id"], named), named)
            short, long = sorted(names, key=lambda name: len(_parts(name)))
            if _parts(long)[-len(_parts(short)) :] != _parts(short):
                raise UserError(
                    f"{path}, line {number}: '{short}' and '{long}' would both be {row['doc_id']}; "
                    "give the folder that holds both, or write one name for it"
                )
            longest_names[row["doc_id"]] = long
        own = {name: row[name] for name in _USER_FIELDS if name in row}
        question = runkit.validate(Question, own, f"{path}, line {number}")
        questions[question.doc_id].append(question.row())
    if not questions.keys() & exact:
        found = f"its first doc_id is '{next(iter(questions))}'" if questions else "it has no rows"
        raise UserError(
            f"no question in {path} names one of the PDFs, such as '{sources[0].doc_id}': {found}"
        )
    return questions


def _loose(doc_id: str) -> str:
    return unicodedata.normalize("NFC", doc_id).casefold().replace("\\", "/").removesuffix(".pdf")


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(_loose(name)).parts
