"""Every page scored alone against every question, and the ranking that follows."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import runkit
import vlmcall
from pagescore.extractor import Ask, Question, is_hinted, page_request, quotable
from pagescore.findings import Finding, read_finding
from pagescore.settings import Scoring
from tracefmt import Evidence

Failure = runkit.Dropped | runkit.Unfinished
Scores = list[Evidence] | Failure


@dataclass
class Savings:
    """What `scores_first` did not write, and what its second pass cost. Sums over many calls."""

    pages_spared: int = 0
    evidence_calls: int = 0
    evidence_tokens: int = 0
    extra_prompt_tokens: int = 0

    @property
    def output_tokens_saved(self) -> int:
        """An upper estimate: it takes the spared pages' evidence to be as long as the top pages'."""
        return round(self.pages_spared * self.evidence_tokens / max(1, self.evidence_calls))

    def __str__(self) -> str:
        return (
            f"Scores first: no evidence was written for {self.pages_spared:,} of "
            f"{self.pages_spared + self.evidence_calls:,} pairs of page and question. That saved up to "
            f"{self.output_tokens_saved:,} output tokens, for "
            f"{self.extra_prompt_tokens:,} more prompt tokens."
        )


def rank(evidence: Iterable[Evidence], scoring: Scoring) -> list[Evidence]:
    """The top pages at or above the threshold, best first; of equal scores, the earlier page."""
    kept = (item for item in evidence if item.score >= scoring.threshold)
    return sorted(kept, key=lambda item: (-item.score, item.page))[: scoring.top_k]


async def score_pages(
    client: vlmcall.Client,
    images: Sequence[vlmcall.Image],
    questions: Sequence[Question],
    scoring: Scoring,
    *,
    numbers: Sequence[int] | None = None,
    texts: Sequence[str] = (),
    savings: Savings | None = None,
    on_pair: Callable[[], object] = lambda: None,
) -> list[Scores]:
    """For each question, every page's evidence in page order, or the failure that leaves a page unscored.

    `numbers` are the images' page numbers, if not 1, 2, 3 and so on. `on_pair` is called as each pair of page
    and question is scored. With `scores_first`, only the pages that `rank` keeps have evidence text.
    `quotes` needs `texts`, the whole of `Document.texts`.
    """
    pages = dict(zip(range(1, len(images) + 1) if numbers is None else numbers, images, strict=True))
    if scoring.quotes and len(texts) < max(pages, default=0):
        raise ValueError("quotes need each page's text: render `with_text`, and pass `texts=document.texts`")
    survey = _Survey(client, pages, texts, questions, scoring)
    ask = Ask.SCORE_ONLY if scoring.scores_first else Ask.BOTH
    found = await survey.run(ask, dict.fromkeys(pages, range(len(questions))), on_pair)
    scores = {
        index: [
            Evidence(page=n, score=found[n, index].score, evidence=found[n, index].evidence) for n in pages
        ]
        for index in range(len(questions))
        if index not in survey.failures
    }
    if scoring.scores_first:
        await _add_evidence(survey, scores, savings or Savings())
    return [survey.failure(index) or scores[index] for index in range(len(questions))]


async def _add_evidence(survey: "_Survey", scores: dict[int, list[Evidence]], savings: Savings) -> None:
    wanted: dict[int, list[int]] = {page: [] for page in survey.pages}
    for index, evidence in scores.items():
        top = rank(evidence, survey.scoring)
        savings.pages_spared += len(evidence) - len(top)
        for item in top:
            wanted[item.page].append(index)

    found = await survey.run(Ask.EVIDENCE_ONLY, wanted, lambda: None)
    savings.evidence_calls += len(found)
    savings.evidence_tokens += sum(finding.reply.output_tokens for finding in found.values())
    savings.extra_prompt_tokens += sum(finding.reply.prompt_tokens for finding in found.values())
    for index, evidence in scores.items():
        for place, item in enumerate(evidence):
            if finding := found.get((item.page, index)):
                evidence[place] = item.model_copy(update={"evidence": finding.evidence})


class _Survey:
    """Asks page by page, so that a page's questions reach the model together and share its prefix."""

    def __init__(
        self,
        client: vlmcall.Client,
        pages: Mapping[int, vlmcall.Image],
        texts: Sequence[str],
        questions: Sequence[Question],
        scoring: Scoring,
    ) -> None:
        self.client, self.pages, self.questions, self.scoring = client, pages, questions, scoring
        self.texts = texts
        self.failures: dict[int, dict[int, Failure]] = {}
        self._dropped: set[int] = set()

    async def run(
        self, ask: Ask, wanted: Mapping[int, Sequence[int]], on_pair: Callable[[], object]
    ) -> dict[tuple[int, int], Finding]:
        """`wanted` and the result are keyed by page number and index of the question."""
        found: dict[tuple[int, int], Finding] = {}
        pairs = ((page, index) for page, indices in wanted.items() for index in indices)

        async def work() -> None:
            try:
                for page, index in pairs:
                    if index not in self._dropped and (finding := await self._find(ask, page, index)):
                        found[page, index] = finding
                    on_pair()
                    await asyncio.sleep(0)  # stored replies would otherwise hold the loop
            finally:
                pairs.close()  # after an error that ends the run, the others start nothing new

        # Twice the client's limit, so that a request is always waiting and back-offs leave no gap.
        workers = min(sum(map(len, wanted.values())), max(2 * self.client.concurrency, len(self.questions)))
        await vlmcall.gather([work() for _ in range(workers)])
        return found

    async def _find(self, ask: Ask, page: int, index: int) -> Finding | None:
        question, scoring = self.questions[index], self.scoring
        floor = scoring.source_floor if is_hinted(question, page, scoring) else 0
        text = self.texts[page - 1] if scoring.quotes else ""
        limit, quotes = scoring.max_evidence_characters, quotable(text, question, scoring)
        read = partial(read_finding, ask=ask, limit=limit, quotes=quotes, floor=floor)
        request = page_request(self.pages[page], page, question, scoring, ask, text)
        try:
            return await self.client.parsed(request, read, attempts=scoring.attempts)
        except runkit.Dropped as error:
            self._dropped.add(index)
            failure: Failure = runkit.Dropped(error.reason, f"page {page}: {error.detail}")
        except runkit.Unfinished as error:
            failure = runkit.Unfinished(f"page {page}: {error}")
        self.failures.setdefault(index, {})[page] = failure
        return None

    def failure(self, index: int) -> Failure | None:
        """The first page that cannot be scored, or else the first that is not scored yet."""
        failures = [failure for _, failure in sorted(self.failures.get(index, {}).items())]
        return min(failures, key=lambda failure: isinstance(failure, runkit.Unfinished), default=None)
