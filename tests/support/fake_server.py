"""A scripted OpenAI-compatible server on loopback, for tests and benchmarks."""

import asyncio
import base64
import inspect
import io
import threading
from dataclasses import dataclass, field
from functools import cached_property

import orjson
from aiohttp import web
from PIL import Image


@dataclass
class Chat:
    """One request. `respond` gets it, and may be a plain or an async function."""

    body: dict
    headers: dict = field(default_factory=dict)

    @cached_property
    def parts(self):
        contents = [message["content"] for message in self.body.get("messages", [])] or [self.body["prompt"]]
        typed = ([{"type": "text", "text": each}] if isinstance(each, str) else each for each in contents)
        return [part for parts in typed for part in parts]

    @cached_property
    def text(self):
        return "\n".join(part["text"] for part in self.parts if part["type"] == "text")

    @cached_property
    def images(self):
        urls = [part["image_url"]["url"] for part in self.parts if part["type"] == "image_url"]
        return [base64.b64decode(url.partition(",")[2]) for url in urls]

    @property
    def limit(self):
        return self.body.get("max_completion_tokens") or self.body["max_tokens"]

    @cached_property
    def sizes(self):
        return [Image.open(io.BytesIO(image)).size for image in self.images]


@dataclass
class Completion:
    text: str | list[dict] | None
    reasoning: str | None = None
    finish: str = "stop"
    reasoning_field: str = "reasoning"
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None


@dataclass
class Failure:
    """An HTTP error. With status 200, `raw` is a broken body; with status 0, the connection is reset."""

    status: int
    message: str = "scripted failure"
    headers: dict = field(default_factory=dict)
    raw: bytes | None = None


def within_context(respond, context, image_tokens=lambda width, height: width * height // 256):
    """`respond` behind a model's context: a longer prompt is refused in vLLM's words."""

    def limited(chat):
        tokens = len(chat.text.split()) + sum(image_tokens(*size) for size in chat.sizes)
        if tokens >= context:
            return Failure(
                400, f"Input length ({tokens}) exceeds model's maximum context length ({context})."
            )
        return respond(chat)

    return limited


class FakeServer:
    """Speaks as vLLM does, unless `card` says otherwise. `record=False` keeps memory flat."""

    def __init__(self, respond, *, model="fake", card=None, record=True, port=0):
        self.respond, self.model, self.record, self.port = respond, model, record, port
        root = model if "/" in model else f"tests/{model}"
        self.card = {"owned_by": "vllm", "root": root} if card is None else card
        self.requests = []
        self.count = self.in_flight = self.peak_in_flight = 0

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        app = web.Application(client_max_size=2**30)
        app.router.add_get("/v1/models", self._models)
        app.router.add_post("/v1/chat/completions", self._complete)
        app.router.add_post("/v1/completions", self._complete)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=1024).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"http://127.0.0.1:{self.port}/v1"

    async def _models(self, _):
        return web.json_response({"object": "list", "data": [{"id": self.model, **self.card}]})

    async def _complete(self, request):
        chat = Chat(orjson.loads(await request.read()), dict(request.headers))
        if chat.body["model"] != self.model:
            return _failed(Failure(404, f"The model `{chat.body['model']}` does not exist."))
        self.count += 1
        if self.record:
            self.requests.append(chat)
        self.in_flight += 1
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        try:
            result = self.respond(chat)
            result = await result if inspect.isawaitable(result) else result
        finally:
            self.in_flight -= 1
        if not isinstance(result, Failure):
            return _completed(chat, Completion(result) if isinstance(result, str) else result)
        if result.status == 0:
            request.transport.abort()
        return _failed(result)


def _failed(failure):
    body = failure.raw or orjson.dumps({"error": {"message": failure.message, "code": failure.status}})
    return web.Response(status=failure.status or 500, body=body, headers=failure.headers)


def _completed(chat, completion):
    message = {"content": completion.text, completion.reasoning_field: completion.reasoning}
    choice = {"text": completion.text} if "prompt" in chat.body else {"message": message}
    chunks = completion.text if isinstance(completion.text, list) else [{"text": completion.text or ""}]
    words = " ".join([completion.reasoning or "", *(chunk.get("text", "") for chunk in chunks)]).split()
    usage = {
        "prompt_tokens": completion.prompt_tokens or len(chat.text.split()),
        "completion_tokens": completion.output_tokens or len(words),
    }
    if completion.reasoning_tokens:
        usage["completion_tokens_details"] = {"reasoning_tokens": completion.reasoning_tokens}
    body = {"choices": [{**choice, "finish_reason": completion.finish}], "usage": usage}
    return web.Response(body=orjson.dumps(body), content_type="application/json")
