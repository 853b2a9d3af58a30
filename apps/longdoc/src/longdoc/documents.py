"""The first stage: a document's pages, drawn once."""

from longdoc.workshop import Workshop
from pagescore import Document
from runkit import Dropped, Row

ATTEMPTS = 3
# Under these reasons come the renderer's time-outs and crashes, which may have been the machine's fault.
_WORTH_RETRYING = ("a page failed", "damaged file")


async def render(workshop: Workshop, rows: list[Row]) -> list[Row]:
    [row] = rows
    document = await _drawn(workshop, row["doc_id"])
    if len(document.blank) == len(document.pages):
        raise Dropped("every page is blank")
    made = {"doc_id": row["doc_id"], "pages": len(document.pages), "folder": document.pages[0].parent.name}
    warnings = {"warnings": dict(document.warnings)} if document.warnings else {}
    given = {"questions": row["questions"]} if "questions" in row else {}
    return [{"format_version": 1} | made | warnings | given]


async def _drawn(workshop: Workshop, doc_id: str) -> Document:
    """Whole or not at all, as a missing page might hold an answer. Only failed pages are drawn again."""
    for _ in range(ATTEMPTS - 1):
        try:
            return await workshop.document(doc_id)
        except Dropped as error:
            if error.reason not in _WORTH_RETRYING:
                raise
    return await workshop.document(doc_id)
