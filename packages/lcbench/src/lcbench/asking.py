"""Getting the model's reply to each question, with its document fitted to the model's context."""

import asyncio
import functools
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import runkit
from lcbench.benchmark import Benchmark, Prompt, Question
from lcbench.grading import Pairs
from lcbench.pages import Pages
from lcbench.results import Outcome
from runkit import Dropped, Row, Unfinished
from tracefmt import COT
from vlmcall import (
    Client,
    Image,
    ModelError,
    Reply,
    Request,
    Sampling,
    TooLong,
    assistant,
    gather,
    system,
    user,
)

COT_TOKENS = 48 * 1024
MAX_PICTURES = 3
PAGE_SIDE = 1024


async def ask_all(name: str, benchmark: Benchmark, client: Client, pairs: Pairs, out: Path) -> Row:
    """Fill in each row's reply or problem, and return the protocol that they were asked under."""
    benchmark.prepare([question for question, _ in pairs], client.name)
    asker = _Asker(benchmark, client, pairs, out, chat=await _needs_chat(benchmark, client))
    await asker.ask_all(name)
    rows = [row for _, row in pairs]
    if sides := [row.lowered_to for row in rows if row.lowered_to]:
        benchmark.note(
            f"For {len(sides)} of {len(rows)} questions the pages were lowered to fit the model, "
            f"down to {min(sides)} px."
        )
    if benchmark.settings.parts and (cut := sum(bool(row.pages_cut) for row in rows)):
        benchmark.note(
            f"For {cut} of {len(rows)} questions the document is too long to show whole, "
            "so the model saw a part, chosen to hold the evidence pages where they are known."
        )
    return asker.protocol(rows)


async def _needs_chat(benchmark: Benchmark, client: Client) -> bool:
    """A cue leaves no room to think, and only some servers can continue one."""
    if benchmark.settings.chat or benchmark.settings.cot:
        return True
    if benchmark.has_cues and not client.in_process:
        try:
            await client.reply(Request((user("Hello"), assistant("Hello")), Sampling(max_tokens=1)))
        except (ModelError, Dropped):
            benchmark.note("The server cannot continue a prefilled reply, so it was asked in chat.")
            return True
    return False


class _Asker:
    def __init__(self, benchmark: Benchmark, client: Client, pairs: Pairs, out: Path, chat: bool) -> None:
        self._benchmark, self._client, self._out, self._chat = benchmark, client, out, chat
        self._settings = settings = benchmark.settings
        self._max_side = settings.max_side or benchmark.max_side
        self._max_pages = benchmark.max_pages and (settings.max_pages or benchmark.max_pages)
        self._max_tokens = settings.max_tokens or (COT_TOKENS if settings.cot else None)
        # One document's questions go together, so that they share its pages in the model's prefix cache.
        self._by_document: dict[object, list[tuple[Question, Outcome]]] = {}
        for pair in pairs:
            self._by_document.setdefault(pair[0].document or tuple(pair[0].images[:1]), []).append(pair)
        self._parts = functools.cache(self._choose_parts)
        # Kept, so that a second run finds its stored replies without the model's refusals.
        self._model = [client.identity, client.context_tokens]  # vLLM lowers its context as it starts
        self._views_file = out / ".stages" / "views-1.json"
        self._views = runkit.read_json(self._views_file) if self._views_file.exists() else {}

    async def ask_all(self, name: str) -> None:
        queue = (pair for together in self._by_document.values() for pair in together)

        async def work() -> None:
            for question, row in queue:
                try:
                    await self._ask(question, row, pages)
                except Unfinished as error:
                    row.problem = f"the request failed: {error}"
                except Dropped as error:
                    row.problem = f"{error}{self._advice(error)}"
                bar.update()

        folder = self._benchmark.unpack_to or self._out
        async with Pages(folder, self._max_side, self._settings.image_size) as pages:
            with runkit.progress(name, sum(map(len, self._by_document.values())), "question") as bar:
                # Twice the model's capacity, so that the next documents render while it works.
                await gather(work() for _ in range(2 * self._client.concurrency))

    async def _ask(self, question: Question, row: Outcome, pages: Pages) -> None:
        if question.document:
            reply = await self._ask_about_document(question, question.document, row, pages)
        else:
            images = await pages.images(question.images[: self._max_pages])
            row.pages_cut = len(question.images) - len(images)
            # It may tokenize millions of words.
            prompt = await asyncio.to_thread(self._benchmark.prompt, question, images)
            row.pictures, row.text_cut = self._pictures(question, images), prompt.text_cut
            reply = await self._client.reply(self._request(prompt))
        row.response, row.reasoning, row.cut_off = reply.text, reply.reasoning, reply.cut_off
        row.output_tokens = reply.output_tokens or (None if reply.text else 0)  # some servers do not count

    async def _ask_about_document(self, question: Question, path: Path, row: Outcome, pages: Pages) -> Reply:
        from pagescore import View, fit_document

        side, in_parts = self._max_side or PAGE_SIDE, self._settings.parts
        drawn = None if in_parts else self._max_pages
        images, count = await pages.document(path, side, drawn)
        row.pictures = self._pictures(question, images)

        async def request_for(view: View) -> Request:
            images, _ = await pages.document(path, view.side, drawn)
            row.pages_cut, row.lowered_to = count - view.pages, view.side if view.side < side else None
            if view.pages == len(images):
                return self._request(self._benchmark.prompt(question, images))
            numbers = self._parts(path, count, view.pages)[tuple(question.evidence)]
            part = [images[number - 1] for number in numbers]
            return self._request(self._benchmark.prompt(replace(question, page_numbers=numbers), part))

        whole, client = View(side, min(count, self._max_pages or count)), self._client
        full = await request_for(whole)
        key = runkit.fingerprint(*self._model, full.digest, self._max_tokens, in_parts)
        start = View(*self._views.get(key, whole))
        view, reply = await fit_document(client, request_for, whole, may_cut=in_parts, start=start)
        if view != start:
            self._views[key] = view
            runkit.write_json(self._views_file, self._views)
        return reply

    def _choose_parts(self, path: Path, count: int, shown: int) -> dict[tuple[int, ...], list[int]]:
        """The pages to show of a document, by the evidence of each of its questions."""
        from pagescore import choose_parts

        needs = [tuple(question.evidence) for question, _ in self._by_document[path]]
        parts = choose_parts(needs, dict.fromkeys(range(1, count + 1), 1), shown)
        return dict(zip(needs, parts, strict=True))

    def _pictures(self, question: Question, images: Sequence[Image]) -> list[str]:
        numbers = [number for number in question.evidence if 0 < number <= len(images)]
        shown = [images[number - 1].source for number in numbers[:MAX_PICTURES]]
        return [os.path.relpath(path, self._out) for path in shown if isinstance(path, Path)]

    def _request(self, prompt: Prompt) -> Request:
        instruction = prompt.system if self._settings.system is None else self._settings.system
        if self._settings.cot and COT not in instruction:
            instruction = f"{instruction}\n{COT}".lstrip()
        sampling = Sampling(
            temperature=prompt.temperature,
            max_tokens=self._max_tokens or prompt.max_tokens or self._benchmark.max_tokens,
            seed=self._settings.seed,
            stop=() if self._chat else prompt.stop,
        )
        if prompt.raw and not self._chat:
            lines = [instruction, *map(str, prompt.parts), prompt.cue]
            return Request(sampling=sampling, prompt="\n".join(filter(None, lines)))
        opening = [system(instruction)] if instruction else []
        prefill = [assistant(prompt.cue)] if prompt.cue and not self._chat else []
        return Request((*opening, user(*prompt.parts), *prefill), sampling)

    def _advice(self, error: Dropped) -> str:
        if not isinstance(error, TooLong):
            return ""
        return (
            "; lower --max-pages or --max-side" if self._max_pages else "; use a model with a longer context"
        )

    def protocol(self, rows: list[Outcome]) -> Row:
        settings, has_cues = self._settings, self._benchmark.has_cues
        lowered = sum(bool(row.lowered_to) for row in rows)
        return {
            "cot": settings.cot,
            "system": settings.system,
            "max_tokens": self._max_tokens or ("by task" if has_cues else self._benchmark.max_tokens),
            "max_pages": self._max_pages,
            "max_side": self._max_side,
            "pages_cut": sum(row.pages_cut for row in rows),
            "questions_cut": sum(bool(row.pages_cut or row.text_cut) for row in rows),
            **({"questions_lowered": lowered} if lowered else {}),
            **({"parts": True} if settings.parts else {}),
            **({"image_size": list(settings.image_size)} if settings.image_size else {}),
            **({} if settings.page_labels else {"page_labels": False}),
            **({"chat": self._chat} if has_cues else {}),
            **{name: getattr(settings, name) for name in self._benchmark.protocol_settings},
        }
