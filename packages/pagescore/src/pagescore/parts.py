"""Parts of a document that is too long to show whole. Each question's part holds the pages that it needs."""

import bisect
import itertools
from collections.abc import Mapping, Sequence


def choose_parts(
    needs: Sequence[Sequence[int]], tokens: Mapping[int, int], budget: float, max_pages: int | None = None
) -> list[list[int]]:
    """The pages to show for each question, in order, given the pages that each `needs`, best first.

    `tokens` gives the size of every page of the document, by number; a part takes at most `budget` of them.
    Questions share a part where their pages fit together, and the room that is left goes to the nearest
    pages. A question that needs more than fits gets its best pages.
    """

    def fitting(pages: Sequence[int]) -> Sequence[int]:
        totals = list(itertools.accumulate(tokens[page] for page in pages[:max_pages]))
        return pages[: bisect.bisect_right(totals, budget)]

    parts: list[set[int]] = []
    chosen = []
    for pages in needs:
        own = set(fitting([page for page in dict.fromkeys(pages) if page in tokens]))
        roomy = (n for n, part in enumerate(parts) if len(fitting([*part | own])) == len(part | own))
        chosen.append(next(roomy, len(parts)))
        if chosen[-1] == len(parts):
            parts.append(set())
        parts[chosen[-1]] |= own
    filled = [sorted(fitting(_nearest_first(sorted(tokens), sorted(part)))) for part in parts]
    return [filled[index] for index in chosen]


def _nearest_first(pages: list[int], anchors: list[int]) -> list[int]:
    def distance(page: int) -> int:
        after = bisect.bisect_left(anchors, page)
        return min((abs(page - anchor) for anchor in anchors[max(0, after - 1) : after + 1]), default=0)

    return sorted(pages, key=distance)
