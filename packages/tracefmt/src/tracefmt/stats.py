"""An example file in figures."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from tracefmt.examples import Example
from tracefmt.traces import parse_trace

# A meta key with more values than this is an id or free text, which is no use to count.
MAX_CATEGORIES = 12


def summarize(examples: Iterable[Example]) -> dict[str, Any]:
    """Counts, the spread of each size, and how often each value of the categorical meta keys occurs."""
    counts = Counter(examples=0, with_cot=0, with_trace=0, images=0)
    images: set[int] = set()
    sizes: dict[str, Counter[int]] = defaultdict(Counter)
    meta: dict[str, Counter[str]] = defaultdict(Counter)
    for example in examples:
        reply = example.reply
        counts.update(
            examples=1, with_cot=int(example.cot), with_trace=bool(reply.thinking), images=len(example.images)
        )
        images.update(map(hash, example.images))
        sizes["images"][len(example.images)] += 1
        sizes["question_characters"][len(example.question)] += 1
        sizes["answer_characters"][len(reply.answer)] += 1
        if reply.thinking:
            sizes["trace_characters"][len(reply.thinking)] += 1
        if entries := parse_trace(reply.thinking):
            sizes["trace_pages"][len(entries)] += 1
        for key, value in example.meta.items():
            if isinstance(value, str | bool) and len(meta[key]) <= MAX_CATEGORIES:
                meta[key][str(value)] += 1
    return {
        **counts,
        "distinct_images": len(images),
        "per_example": {name: _spread(list(values.elements())) for name, values in sizes.items()},
        "meta": {key: dict(seen.most_common()) for key, seen in meta.items() if len(seen) <= MAX_CATEGORIES},
    }


def _spread(values: list[int]) -> dict[str, float]:
    mean = round(statistics.fmean(values), 1)
    return {"min": min(values), "median": statistics.median(values), "mean": mean, "max": max(values)}
