"""The extractor's built-in instructions."""

EVIDENCE, SCORE = "evidence", "relevance_score"

OPENING = (
    "This is one page of a longer document. Judge it by itself against the question at the end.\n"
    "Reply with one JSON object and nothing else. Its keys:"
)
EVIDENCE_RULE = (
    f'"{EVIDENCE}": all that this page offers towards an answer{{limit}}. Copy names, figures and units '
    "exactly, and describe the tables, charts and pictures that matter. Report only what the page shows: "
    "leave the answer to someone else, and mention no page number. If nothing here helps, say in one "
    "sentence what the page is about."
)
QUOTE_RULE = f'"{EVIDENCE}": the sentences on this page that help most, copied word for word.'
SCORE_RULE = (
    f'"{SCORE}": a number from 0 to 10. Give 0 if the page is of no use for the question, about 3 for '
    "background, about 6 for part of the answer, and 10 if it settles the question."
)
SOURCE_HINT = "The question was written from this page, perhaps with others."
HINTED_SCORE = " Score it from {floor:g} to 10."
