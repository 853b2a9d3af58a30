"""Put a model through a benchmark."""

import asyncio
import os
from pathlib import Path

import runkit
from lcbench.benchmark import Benchmark, Prompt, Question, find_benchmark
from lcbench.grading import (
    Pairs,
    awaiting_judge,
    data_protocol,
    grade_all,
    judge_all,
    pending,
    settle_thinking,
)
from lcbench.pages import Pages, files_digest
from lcbench.results import Incomplete, Outcome, Result, check_folder
from lcbench.settings import Evaluation
from runkit import Dropped, Row, Unfinished, UserError
from tracefmt import COT
from vlmcall import Client, ModelError, Models, Request, Sampling, assistant, gather, system, user

COT_TOKENS = 48 * 1024
MAX_PICTURES = 3


async def evaluate(name: str, models: Models, settings: Evaluation) -> Result:
    """Run, judge and score, and write the result to `settings.out`.

    Raises `Incomplete`, which holds the result, if any row could not be scored.
    """
    if (out := settings.out) is None:
        raise UserError("an evaluation needs 'out', the folder for its result")
    benchmark = find_benchmark(name)(settings, settings.pages or out / "pages")
    check_folder(out, name)
    questions = benchmark.questions()
    protocol = data_protocol(benchmark, questions) | {"documents": files_digest(questions)}
    pairs = [(question, pending(question)) for question in questions]

    with runkit.Run(out):
        client = await models.client(settings.model, role="evaluated")
        benchmark.prepare(questions, client.name)
        judge = await _judge(benchmark, questions, models)
        if judge and judge.identity == client.identity:
            benchmark.note("The model judged its own replies; use one --judge for runs that you compare.")
        asker = _Asker(benchmark, client, out, chat=await _needs_chat(benchmark, client))
        await asker.ask_all(name, pairs)
        settle_thinking(benchmark, pairs)
        if not judge or judge.identity != client.identity:
            await client.release()
        if judge and awaiting_judge(benchmark, pairs):
            await judge_all(benchmark, pairs, judge)
        await client.release()
        grade_all(benchmark, pairs)

        rows = [row for _, row in pairs]
        protocol |= asker.protocol(rows) | {"judge": judge and judge.name}
        protocol["judge_revision"] = judge and (settings.judge or settings.model).revision
        result = Result(name, client.name, protocol, rows, benchmark.notes)
        result.save(out)
    if not result.complete:
        raise Incomplete(result)
    return result


async def _judge(benchmark: Benchmark, questions: list[Question], models: Models) -> Client | None:
    settings = benchmark.settings
    uses = benchmark.takes_judge if settings.judge else benchmark.needs_judge
    if not any(map(uses, questions)):
        return None
    return await models.client(settings.judge or settings.model, role="judge")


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
    def __init__(self, benchmark: Benchmark, client: Client, out: Path, chat: bool) -> None:
        self._benchmark, self._client, self._out, self._chat = benchmark, client, out, chat
        self._settings = settings = benchmark.settings
        self._max_side = settings.max_side or benchmark.max_side
        self._max_pages = benchmark.max_pages and (settings.max_pages or benchmark.max_pages)
        self._max_tokens = settings.max_tokens or (COT_TOKENS if settings.cot else None)

    async def ask_all(self, name: str, pairs: Pairs) -> None:
        # One document's questions go together, so that they share its pages in the model's prefix cache.
        by_document: dict[object, list[tuple[Question, Outcome]]] = {}
        for pair in pairs:
            by_document.setdefault(pair[0].document or tuple(pair[0].images[:1]), []).append(pair)
        queue = (pair for together in by_document.values() for pair in together)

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
        async with Pages(folder, self._max_side, self._max_pages) as pages:
            with runkit.progress(name, len(pairs), "question") as bar:
                # Twice the model's capacity, so that the next documents render while it works.
                await gather(work() for _ in range(2 * self._client.concurrency))

    async def _ask(self, question: Question, row: Outcome, pages: Pages) -> None:
        images, row.pages_cut = await pages.of(question)
        numbers = [number for number in question.evidence if 0 < number <= len(images)]
        shown = [images[number - 1].source for number in numbers[:MAX_PICTURES]]
        row.pictures = [os.path.relpath(path, self._out) for path in shown if isinstance(path, Path)]
        if question.document:
            prompt = self._benchmark.prompt(question, images)
        else:  # may tokenize millions of words
            prompt = await asyncio.to_thread(self._benchmark.prompt, question, images)
        row.text_cut = prompt.text_cut
        reply = await self._client.reply(self._request(prompt))
        row.response, row.reasoning, row.cut_off = reply.text, reply.reasoning, reply.cut_off
        row.output_tokens = reply.output_tokens or (None if reply.text else 0)  # some servers do not count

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
        if "too long" not in error.reason:
            return ""
        return (
            "; lower --max-pages or --max-side" if self._max_pages else "; use a model with a longer context"
        )

    def protocol(self, rows: list[Outcome]) -> Row:
        settings, has_cues = self._settings, self._benchmark.has_cues
        return {
            "cot": settings.cot,
            "system": settings.system,
            "max_tokens": self._max_tokens or ("by task" if has_cues else self._benchmark.max_tokens),
            "max_pages": self._max_pages,
            "max_side": self._max_side,
            "pages_cut": sum(row.pages_cut for row in rows),
            "questions_cut": sum(bool(row.pages_cut or row.text_cut) for row in rows),
            **({} if settings.page_labels else {"page_labels": False}),
            **({"chat": self._chat} if has_cues else {}),
            **{name: getattr(settings, name) for name in self._benchmark.protocol_settings},
        }
