"""Examples about a document that is too long to show whole. Each then shows the part that its trace needs."""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from PIL import Image

import cpsft
import pagescore
import runkit
import tracefmt
from tracefmt import Evidence, Example

# Of a pack: what a document's questions and replies get so that they share its pages, and the most for one.
SHARED_TEXT, ONE_TEXT = 1 / 4, 1 / 2
# A page's label, or the v1 trace's entry for a page that does not matter.
_LABEL, _IRRELEVANT = "Page 1000:", "irrelevant"
_CITATION = re.compile(
    r"\b(?:pages?|pp?\.) ?(\d{1,6}(?:(?:, ?|,? and |,? or | ?[-–] ?| to )\d{1,6})*)", re.IGNORECASE
)

CountTokens = Callable[[str], int]


def within_max_pages(examples: Sequence[Example], max_pages: int) -> list[Example]:
    """One document's examples, none with more than `max_pages` pages."""
    if not examples or len(examples[0].images) <= max_pages:
        return list(examples)
    return _in_parts(examples, dict.fromkeys(examples[0].pages, 0), math.inf, max_pages, lambda _: 0)


def text_room(lengths: Sequence[int], pack_tokens: float) -> float:
    """The tokens of a pack that go to texts of these lengths, and not to their document's pages."""
    return max(min(max(lengths), ONE_TEXT * pack_tokens), min(sum(lengths), SHARED_TEXT * pack_tokens))


def page_tokens(size: tuple[int, int], fit: cpsft.Fit) -> int:
    """The least that a page of this size takes, with its label."""
    return fit.image_tokens(size) + fit.text_tokens(_LABEL)


def fit_examples(source: Path, fitted: Path, fit: cpsft.Fit) -> Path:
    """The file to train on: `source`, or `fitted` if some of its documents had to be cut into parts."""
    changed: Counter[str] = Counter()

    def examples() -> Iterator[Example]:
        for doc_id, together in itertools.groupby(tracefmt.read_examples(source), _doc_id):
            if doc_id is None:
                yield from together
                continue
            by_pages: dict[tuple[str, ...], list[Example]] = defaultdict(list)
            for example in together:
                by_pages[tuple(example.images)].append(example)
            for group in by_pages.values():
                for before, after in zip(group, _within_pack(group, source.parent, fit), strict=True):
                    changed[doc_id] += after is not before
                    yield after

    tracefmt.write_examples(fitted, examples())
    if not changed.total():
        fitted.unlink()
        return source
    runkit.note(
        f"{len(+changed)} of {len(changed)} documents are too long for this student here, so they are "
        f"trained on in parts: see {fitted}."
    )
    return fitted


def _doc_id(example: Example) -> str | None:
    """None for an example of the user's own making, whose shape is not known."""
    is_ours = example.images and [message.role for message in example.messages][:-1] == ["system", "user"]
    return example.meta.get("doc_id") if is_ours else None


def _within_pack(examples: list[Example], folder: Path, fit: cpsft.Fit) -> list[Example]:
    sizes = {}
    for number, name in examples[0].pages.items():
        with Image.open(folder / name) as page:
            sizes[number] = page.size
    by_size = {size: page_tokens(size, fit) for size in set(sizes.values())}
    tokens, pack = {number: by_size[size] for number, size in sizes.items()}, fit.pack_tokens

    def fits_whole(count: CountTokens) -> bool:
        lengths = [fit.turn_tokens + count(_text(example)) for example in examples]
        return sum(tokens.values()) + max(*lengths, text_room(lengths, pack)) <= pack

    # No token is shorter than a byte, so most documents need no tokenizer.
    if len(tokens) <= (fit.max_images or math.inf) and (
        fits_whole(lambda text: len(text.encode())) or fits_whole(fit.text_tokens)
    ):
        return examples
    return _in_parts(examples, tokens, pack - fit.turn_tokens, fit.max_images, fit.text_tokens)


def _in_parts(
    examples: Sequence[Example],
    tokens: Mapping[int, int],
    pack: float,
    max_pages: int | None,
    count: CountTokens,
) -> list[Example]:
    traces = [_Trace(example, count, ONE_TEXT * pack) for example in examples]
    lengths = [trace.tokens for trace in traces]
    room = max(*lengths, text_room(lengths, pack))
    if any(trace.lists_every_page for trace in traces):
        tokens = {page: size + count(f"{_LABEL}\n{_IRRELEVANT}\n\n") for page, size in tokens.items()}
    parts = pagescore.choose_parts([trace.needs for trace in traces], tokens, pack - room, max_pages)
    return [trace.showing(part) for trace, part in zip(traces, parts, strict=True)]


def _text(example: Example) -> str:
    return "\n".join([example.messages[0].text, example.question, example.messages[-1].text])


class _Trace:
    """An example's trace, without its worst pages where it would take more than `limit` tokens."""

    def __init__(self, example: Example, count: CountTokens, limit: float) -> None:
        self._example, thinking = example, example.reply.thinking
        self._entries = dict(tracefmt.parse_trace(thinking))
        relevant = [page for page, text in self._entries.items() if text != _IRRELEVANT]
        self.lists_every_page = len(relevant) < len(self._entries)
        # A thinking teacher's own trace has no entries, and names its pages in passing.
        pages = example.pages
        numbers = [] if self._entries else re.findall(r"\d+", " ".join(_CITATION.findall(thinking)))
        self._in_prose = [page for page in map(int, numbers) if page in pages]
        ranked = [item["page"] for item in example.meta.get("ranked", ())]
        best_first = list(dict.fromkeys([*ranked, *relevant, *self._in_prose]))

        self.tokens = count(_text(example).replace(thinking, "") if self._entries else _text(example))
        kept: list[int] = []
        for page in best_first:
            size = count(f"{_LABEL}\n{self._entries[page]}\n\n") if page in self._entries else 0
            if kept and size and self.tokens + size > limit:
                break
            kept.append(page)
            self.tokens += size
        self._left_out = set(best_first) - set(kept)
        # The best page comes first, so that no trace is left empty.
        self.needs = [*kept[:1], *example.meta.get("source_pages", ()), *kept]

    def showing(self, part: list[int]) -> Example:
        example, pages, cited = self._example, self._example.pages, set(part) - self._left_out
        if not part or not self.needs or not set(self._in_prose) <= set(part):
            return example  # no part is known to hold its answer, so training drops it by name
        entries = [
            Evidence(page=n, score=0, evidence=text) for n, text in self._entries.items() if n in cited
        ]
        ranked = [item for item in example.meta.get("ranked", ()) if item["page"] in cited]
        return tracefmt.make_example(
            example.id,
            system=example.messages[0].text,
            # Always labelled: pages with gaps between them cannot be counted.
            user=tracefmt.document_parts([Path(pages[n]) for n in part], example.question, numbers=part),
            thinking=tracefmt.trace_v2(entries) or example.reply.thinking or None,
            answer=example.reply.answer,
            meta=example.meta | {"ranked": ranked},
        )
