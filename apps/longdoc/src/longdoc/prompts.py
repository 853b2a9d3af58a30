"""The words that the question writer and the teachers are given."""

import tracefmt

QUESTION = """\
These pages come from a longer document. Write one question about them for someone who has the whole \
document but does not know where to look.
{instruction}
{scope}
Name the subject in the question, so that it has one answer in the whole document. Do not mention page \
numbers or "this page", offer no options, and do not give the answer.
Reply with the question alone. If the pages have nothing to ask about, as with a cover, a table of contents \
or a list of references, reply NONE."""

ONE_PAGE = "The page must be enough to answer it."
SEVERAL_PAGES = "Answering must take facts from more than one of the pages."
UNANSWERABLE = "It must sound as if the pages answer it, yet ask for a detail that they do not give."

QUESTION_TYPES = {
    "lookup": "Ask for one specific fact, name, date or figure.",
    "maths": "Ask for a number that has to be worked out from figures in the pages.",
    "reasoning": "Ask for a cause, a comparison or a conclusion that follows from what the pages say.",
    "summary": "Ask for a short summary of one named topic, argument or procedure.",
    "tables-and-charts": "Ask for something to be read from a table, chart or figure, if there is one.",
}

ONE_PAGE_SUFFICES = """\
Question: {question}
Does this page, by itself, hold everything that is needed to answer the question? Reply yes or no."""

VISUAL_ANSWER = "{question}"

TEXT_ANSWER = """\
Notes on a document, page by page:

{trace}

Answer from these notes alone, as one who has read the document: do not mention the notes.
Question: {question}"""

NO_EVIDENCE = "Nothing here bears on the question."
NOT_ANSWERABLE = "The document does not answer this question."


def fixed(stage: str) -> list[str]:
    """The words behind a stage's rows that no recipe holds, for its fingerprint."""
    return {
        "questions": [ONE_PAGE, SEVERAL_PAGES, UNANSWERABLE, ONE_PAGE_SUFFICES],
        "answers": [NO_EVIDENCE, NOT_ANSWERABLE],
        "examples": [tracefmt.system_prompt(cot) for cot in (False, True)],
    }.get(stage, [])
