"""Requests and replies as the OpenAI protocol writes them."""

import base64
from dataclasses import dataclass, field
from typing import Any

import orjson

from vlmcall.messages import Image, Message, Part, Reply, Request

# Fields that some hosted models refuse, and that a reply can do without: every caller checks its format.
OPTIONAL_FIELDS = ("response_format", "seed", "temperature", "top_p", "max_completion_tokens")
_MIME_TYPES = {b"\x89P": "image/png", b"RI": "image/webp", b"GI": "image/gif"}


@dataclass
class Dialect:
    """What one server needs, beyond the protocol."""

    model: str
    kind: str = "openai"
    """Or 'vllm', or 'transformers'."""
    context_tokens: int | None = None
    refused: set[str] = field(default_factory=set)


def path_of(request: Request) -> str:
    return "/chat/completions" if request.prompt is None else "/completions"


def chat_messages(request: Request) -> list[dict[str, Any]]:
    return [{"role": message.role, "content": _content(message)} for message in request.messages]


def request_body(request: Request, dialect: Dialect) -> dict[str, Any]:
    sampling = request.sampling
    body: dict[str, Any] = {
        "model": dialect.model,
        "temperature": sampling.temperature,
        "top_p": sampling.top_p,
        "seed": request.seed,
    }
    if request.prompt is None:
        body["messages"] = chat_messages(request)
    else:
        body["prompt"] = request.prompt
    limit_field = "max_completion_tokens"
    if request.prompt is not None or limit_field in dialect.refused:
        limit_field = "max_tokens"
    # vLLM lowers a limit that the prompt leaves no room for, but refuses one above the whole context.
    body[limit_field] = min(sampling.max_tokens, dialect.context_tokens or sampling.max_tokens)
    if sampling.stop:
        body["stop"] = list(sampling.stop)
    if request.schema is not None:
        body["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "reply", "schema": dict(request.schema)},
        }
    if request.is_prefilled:
        body |= {"continue_final_message": True, "add_generation_prompt": False}
    if dialect.kind == "vllm":
        # vLLM fills what is left out from the model's own settings, where top_k = 1 makes all samples alike.
        body |= {"top_k": 0, "min_p": 0.0, "repetition_penalty": 1.0}
        body |= {"presence_penalty": 0.0, "frequency_penalty": 0.0}
        body["skip_special_tokens"] = False  # in some models, <think> is one
        if request.schema is not None:
            # JSON allows any white space, and a model that starts on it may go on to the token limit.
            body["repetition_detection"] = {"max_pattern_size": 16, "min_count": 64}
        if request.regex is not None:
            body["structured_outputs"] = {"regex": request.regex}
    if dialect.kind == "transformers" and sampling.temperature:
        body["generation_config"] = '{"do_sample": true}'
    return {name: value for name, value in body.items() if name not in dialect.refused}


def _content(message: Message) -> str | list[dict[str, Any]]:
    if len(message.parts) == 1 and isinstance(message.parts[0], str):
        return message.parts[0]
    return [_part(part) for part in message.parts]


def _part(part: Part) -> dict[str, Any]:
    if not isinstance(part, Image):
        return {"type": "text", "text": part}
    data = part.read()
    url = f"data:{_MIME_TYPES.get(data[:2], 'image/jpeg')};base64,{base64.b64encode(data).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def read_reply(payload: bytes) -> Reply:
    """Raises `ValueError` for anything that is not a finished completion."""
    try:
        body = orjson.loads(payload)
        choice = body["choices"][0]
        message = choice.get("message") or {"content": choice["text"]}
        usage = body.get("usage") or {}
        reply = Reply(
            text=message.get("content") or "",
            reasoning=message.get("reasoning") or message.get("reasoning_content") or "",
            finish=choice["finish_reason"],
            prompt_tokens=int(usage.get("prompt_tokens") or 0),
            output_tokens=int(usage.get("completion_tokens") or 0),
        )
    except (LookupError, TypeError, AttributeError, orjson.JSONDecodeError) as error:
        raise ValueError(f"its reply is not a completion: {payload[:120]!r}") from error
    if not all(isinstance(value, str) for value in (reply.text, reply.reasoning, reply.finish)):
        raise ValueError(f"its reply is not a finished text: {payload[:120]!r}")
    if reply.finish in ("abort", "error"):
        raise ValueError(f"it gave up on the request ({reply.finish})")
    return reply
