"""One server: its connections, its model, and single tries at a request."""

import asyncio
import os
import re
import time
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import orjson

from runkit import note, one_line
from vlmcall.errors import ModelError
from vlmcall.messages import Image, Reply, Request, user
from vlmcall.server.failures import Transient, Unreachable, failure_of
from vlmcall.server.weights import served_weights
from vlmcall.server.wire import OPTIONAL_FIELDS, Dialect, chat_messages, path_of, read_reply, request_body
from vlmcall.spec import ModelSpec

CONNECT_SECONDS = 15


class Replica:
    def __init__(self, url: str, spec: ModelSpec) -> None:
        self.url = url if urlsplit(url).path else f"{url}/v1"
        self.dialect = Dialect(spec.name or "")
        self.served: list[str] = []
        self.weights: str | None = None
        """What the server reports of its weights, where that is enough to tell them from any others."""
        self._spec = spec
        self._session: aiohttp.ClientSession | None = None
        self._resume_at = 0.0

    async def discover(self) -> None:
        status, headers, payload = await self._http("GET", "/models", None, CONNECT_SECONDS)
        if status not in (200, 400, 404, 405):  # some hosted APIs have no list of models
            raise failure_of(self.url, status, headers, payload, self._spec.api_key_env)
        try:
            cards = {card["id"]: card for card in orjson.loads(payload)["data"]}
        except (orjson.JSONDecodeError, LookupError, TypeError):
            cards = {}
        self.served = list(cards)
        if not self._spec.name and len(cards) != 1:
            raise ModelError(f"name a model with --model; {self.url} lists: {one_line(self.served, 200)}")
        self.dialect.model = self._spec.name or self.served[0]
        card = cards.get(self.dialect.model, {})
        self.dialect.context_tokens = card.get("max_model_len")
        self.weights = served_weights(card.get("root"), self.url)
        if card.get("owned_by") == "vllm":
            self.dialect.kind = "vllm"
        elif "x-request-id" in headers and headers.get("server") == "uvicorn" and await self._loads_models():
            self.dialect.kind = "transformers"

    async def _loads_models(self) -> bool:
        """Only `transformers serve` has this route; asking for it with GET starts nothing."""
        status, _, _ = await self._http("GET", "/../load_model", None, CONNECT_SECONDS)
        return status == 405

    async def moves_images_first(self, image: Image) -> bool:
        """With some templates vLLM puts all images before all text, which parts labels from their pages."""
        if self.dialect.kind != "vllm":
            return False
        replies = []
        for parts in (("One", image, "Two"), (image, "One", "Two")):
            body = {"model": self.dialect.model, "messages": chat_messages(Request((user(*parts),)))}
            replies.append(await self._http("POST", "/../tokenize", body, self._spec.timeout_seconds))
        (status, _, between), (_, _, before) = replies
        return status == 200 and between == before

    async def send(self, request: Request) -> Reply:
        if request.is_prefilled and self.dialect.kind != "vllm":
            # Other servers ignore the flag, and would start a new turn.
            raise ModelError(f"{self.url} is not known to continue a prefilled reply; use vLLM, or no server")
        while (pause := self._resume_at - time.monotonic()) > 0:
            await asyncio.sleep(pause)
        body = request_body(request, self.dialect)
        status, headers, payload = await self._http(
            "POST", path_of(request), body, self._spec.timeout_seconds
        )
        if status == 200:
            try:
                return read_reply(payload)
            except ValueError as error:
                raise Transient(f"{self.url}: {error}") from error
        context = self.dialect.context_tokens
        failure = failure_of(self.url, status, headers, payload, self._spec.api_key_env, context)
        if isinstance(failure, Transient):
            # A rate limit is the account's, so every request waits.
            self._resume_at = max(self._resume_at, time.monotonic() + failure.retry_after)
        elif status in (400, 422) and self._learn_refusal(body, failure):
            return await self.send(request)
        raise failure

    def _learn_refusal(self, body: dict[str, Any], failure: Exception) -> bool:
        said = str(failure)
        if self.dialect.kind == "vllm" or not re.search(r"support|unknown|unrecogni|unexpected", said, re.I):
            return False
        name = next((name for name in OPTIONAL_FIELDS if name in body and name in said), None)
        if name and name not in self.dialect.refused:
            note(f"{self.url} does not take '{name}', so it is no longer sent.")
            self.dialect.refused.add(name)
        return name is not None

    async def _http(
        self, method: str, path: str, body: dict[str, Any] | None, seconds: float
    ) -> tuple[int, dict[str, str], bytes]:
        if self._session is None:
            key = os.environ.get(self._spec.api_key_env, "").strip()
            headers = {"Content-Type": "application/json"}
            if key:
                headers["Authorization"] = f"Bearer {key}"
            # uvicorn drops idle connections after 5 s, and a request that races it is lost.
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=4)
            self._session = aiohttp.ClientSession(connector=connector, headers=headers)
        timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=CONNECT_SECONDS)
        data = None if body is None else orjson.dumps(body)
        try:
            async with self._session.request(method, self.url + path, data=data, timeout=timeout) as response:
                received = {name.lower(): value for name, value in response.headers.items()}
                return response.status, received, await response.read()
        except aiohttp.ClientConnectorError as error:
            raise Unreachable(f"no server answers at {self.url} ({one_line(error.os_error, 100)})") from error
        except TimeoutError as error:
            raise Transient(f"{self.url} did not reply within {seconds:g} s") from error
        except aiohttp.ClientError as error:
            raise Transient(f"the connection to {self.url} broke: {one_line(error, 100)}") from error

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None
