"""Evidence, and the two trace formats that are written from it."""

from collections.abc import Iterable, Sequence

from pydantic import BaseModel, ConfigDict, Field

from tracefmt.markers import PAGE_LABEL, escape, page_label

IRRELEVANT = "irrelevant"


class Evidence(BaseModel):
    """What one page says about one question, and how much that matters, from 0 to 10."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    page: int = Field(ge=1)
    score: float = Field(ge=0, le=10)
    evidence: str


def trace_v2(ranked: Sequence[Evidence]) -> str:
    """The text inside `<think>`: an entry for each of the top pages, in the order given (best first)."""
    return _entries((item.page, item.evidence) for item in ranked)


def trace_v1(kept: Sequence[Evidence], page_count: int) -> str:
    """The ablation's trace: every page in order, with `irrelevant` for those not in `kept`."""
    evidence = {item.page: item.evidence for item in kept}
    if max(evidence, default=0) > page_count:
        raise ValueError(f"evidence for page {max(evidence)} of a document with {page_count} pages")
    return _entries((page, evidence.get(page, IRRELEVANT)) for page in range(1, page_count + 1))


def _entries(entries: Iterable[tuple[int, str]]) -> str:
    return "\n\n".join(f"{page_label(page)}\n{escape(text).strip()}" for page, text in entries)


def parse_trace(thinking: str) -> list[tuple[int, str]]:
    """Each entry's page and text. Thinking that does not open with a page label has no entries."""
    lead, *pieces = PAGE_LABEL.split(thinking.strip())
    if lead:
        return []
    return [(int(page), text.strip()) for page, text in zip(pieces[::2], pieces[1::2], strict=True)]
