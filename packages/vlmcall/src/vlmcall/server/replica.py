"""One server: its connections, its model, and single tries at a request."""

import asyncio
import os
import time
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import orjson

from runkit import note, one_line
from vlmcall.errors import LessRoom, ModelError, TooLong
from vlmcall.messages import Image, Reply, Request, user
from vlmcall.server.access import key_advice, key_variable, proxy_for
from vlmcall.server.failures import Transient, Unreachable, failure_of, message_of
from vlmcall.server.refusals import named_field, output_cap, room_left
from vlmcall.server.responses import ErrorInBody, read_reply
from vlmcall.server.uploads import ByteBudget, Upload
from vlmcall.server.weights import is_anonymous, is_hub_name, served_weights
from vlmcall.server.wire import OPTIONAL_FIELDS, Dialect, chat_messages, path_of, request_body
from vlmcall.spec import ModelSpec
from vlmcall.usage import is_over_limit

# By the `owned_by` of a model's card.
_KINDS = {"vllm": "vllm", "sglang": "sglang", "llamacpp": "llamacpp", "library": "ollama"}
CONNECT_SECONDS = 15


class Replica:
    def __init__(self, url: str, spec: ModelSpec) -> None:
        self.url = url if urlsplit(url).path else f"{url}/v1"
        self.dialect = Dialect(spec.name or "", host=urlsplit(url).hostname or "")
        self.served: list[str] = []
        self.weights: str | None = None
        """What the server reports of its weights, where that is enough to tell them from any others."""
        self.is_anonymous = False
        """Its weights may change without a change in anything that it reports."""
        self.context_tokens: int | None = None
        """As its list of models, or else a refusal, states it."""
        self._spec = spec
        self._key_advice, self._proxy = key_advice(self.url, spec), proxy_for(self.url)
        self._budget = ByteBudget()
        self._output_cap: int | None = None
        self._session: aiohttp.ClientSession | None = None
        self._resume_at = 0.0

    async def discover(self) -> None:
        status, headers, payload = await self._http("GET", "/models", None, CONNECT_SECONDS)
        if status not in (200, 400, 404, 405):  # some hosted APIs have no list of models
            raise failure_of(self.url, status, headers, payload, self._key_advice)
        try:
            cards = {card["id"]: card for card in orjson.loads(payload)["data"]}
        except (orjson.JSONDecodeError, LookupError, TypeError):
            cards = {}
        self.served = list(cards)
        if not self._spec.name and len(cards) != 1:
            raise ModelError(f"name a model with --model; {self.url} lists: {one_line(self.served, 200)}")
        self.dialect.model = self._spec.name or self.served[0]
        card = cards.get(self.dialect.model, {})
        self.context_tokens = self.dialect.context_tokens = card.get("max_model_len")
        self.weights = served_weights(card.get("root"), self.url)
        if kind := _KINDS.get(str(card.get("owned_by"))):
            self.dialect.kind = kind
        elif "x-request-id" in headers and headers.get("server") == "uvicorn" and await self._loads_models():
            self.dialect.kind = "transformers"
        # `transformers serve` loads a model by the name that it is asked for.
        is_named = self.dialect.kind == "transformers" and is_hub_name(self.dialect.model, self.url)
        self.is_anonymous = not is_named and is_anonymous(card.get("root"), self.url)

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
            body = Upload({"model": self.dialect.model, "messages": chat_messages(Request((user(*parts),)))})
            replies.append(await self._http("POST", "/../tokenize", body, self._spec.timeout_seconds))
        (status, _, between), (_, _, before) = replies
        return status == 200 and between == before

    async def send(self, request: Request, without: frozenset[str] = frozenset()) -> Reply:
        """`without` are fields that this request was refused for. If that helps, none sends them again."""
        if request.is_prefilled and self.dialect.kind != "vllm":
            # Other servers ignore the flag, and would start a new turn.
            raise ModelError(f"{self.url} is not known to continue a prefilled reply; use vLLM, or no server")
        while (pause := self._resume_at - time.monotonic()) > 0:
            await asyncio.sleep(pause)
        if self._output_cap and request.sampling.max_tokens > self._output_cap:
            raise LessRoom(self._output_cap)
        body = request_body(request, self.dialect, without)
        upload = Upload(body)
        async with self._budget.room_for(upload):
            status, headers, payload = await self._http(
                "POST", path_of(request), upload, self._spec.timeout_seconds
            )
        if status == 200:
            try:
                reply = read_reply(payload)
            except ErrorInBody as error:
                status, payload = error.status, error.payload
            except ValueError as error:
                raise Transient(f"{self.url}: {error}") from error
            else:
                return await self._accept(request, reply, body, without)
        failure = failure_of(self.url, status, headers, payload, self._key_advice, self.context_tokens)
        if isinstance(failure, Transient):
            # A rate limit is the account's, so every request waits.
            self._resume_at = max(self._resume_at, time.monotonic() + failure.retry_after)
        elif status in (400, 422) or isinstance(failure, TooLong):
            message = message_of(payload)
            self._find_room(failure, message, body.get("max_completion_tokens") or body["max_tokens"])
            if not isinstance(failure, TooLong):
                if own := named_field(message, request.extra_body):
                    raise ModelError(f"{failure}; change '{own}' in the model's extra_body")
                if name := named_field(message, (name for name in OPTIONAL_FIELDS if name in body)):
                    return await self.send(request, without | {name})
        raise failure

    async def _accept(
        self, request: Request, reply: Reply, body: dict[str, Any], without: frozenset[str]
    ) -> Reply:
        if is_over_limit(reply, request.sampling.max_tokens) and "max_completion_tokens" in body:
            without |= {"max_completion_tokens"}  # it may know only the older name
            self._give_up(without)
            return await self.send(request, without)
        self._give_up(without)
        return reply

    def _give_up(self, fields: frozenset[str]) -> None:
        for name in sorted(fields - self.dialect.refused):
            note(f"{self.url} does not take '{name}', so it is no longer sent.")
            self.dialect.refused.add(name)

    def _find_room(self, failure: Exception, message: str, sent: int) -> None:
        """Raise `LessRoom` if the request was refused only for the length that its reply might have."""
        if isinstance(failure, TooLong):
            self.context_tokens = self.context_tokens or failure.limit
            if room := room_left(failure, message, sent):
                raise LessRoom(room) from failure
        elif cap := output_cap(message, sent):
            if cap != self._output_cap:
                note(f"{self.url} refuses replies of {sent:,} tokens, so it is asked for {cap:,} at most.")
            self._output_cap = cap
            raise LessRoom(cap) from failure

    async def _http(
        self, method: str, path: str, body: Upload | None, seconds: float
    ) -> tuple[int, dict[str, str], bytes]:
        if self._session is None:
            variable = key_variable(self.url, self._spec)
            key = os.environ.get(variable, "").strip() if variable else ""
            headers = {"Authorization": f"Bearer {key}"} if key else {}
            # uvicorn drops idle connections after 5 s, and a request that races it is lost.
            connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=4)
            self._session = aiohttp.ClientSession(connector=connector, headers=headers, proxy=self._proxy)
        timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=CONNECT_SECONDS)
        try:
            async with self._session.request(method, self.url + path, data=body, timeout=timeout) as response:
                received = {name.lower(): value for name, value in response.headers.items()}
                return response.status, received, await response.read()
        except aiohttp.ClientProxyConnectionError as error:
            raise Unreachable(
                f"the proxy for {self.url} does not answer at {error.host}:{error.port}"
            ) from error
        except aiohttp.ClientHttpProxyError as error:  # its text holds the proxy's password
            raise Transient(f"the proxy for {self.url} answered {error.status}") from error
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
