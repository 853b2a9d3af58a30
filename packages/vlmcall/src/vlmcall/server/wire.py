"""Requests as the OpenAI protocol writes them."""

from collections.abc import Set
from dataclasses import dataclass, field
from typing import Any

from runkit import overlay
from vlmcall.messages import Image, Message, Part, Request
from vlmcall.template import thinking_variables

# Fields that some servers refuse, and that a reply can do without: every caller checks its format.
# Of two that a refusal names, the earlier goes.
OPTIONAL_FIELDS = (
    *("top_p", "top_k", "min_p", "repetition_penalty", "presence_penalty", "frequency_penalty"),
    *("skip_special_tokens", "seed", "response_format", "structured_outputs", "max_completion_tokens"),
    *("chat_template_kwargs", "enable_thinking", "reasoning_effort", "reasoning", "thinking", "temperature"),
)
# These fill a sampling field that is left out from the model's own settings, not with its neutral value.
_SELF_HOSTED = ("vllm", "sglang", "llamacpp", "ollama", "transformers")
_TYPED_THINKING = ("deepseek.com", "moonshot.ai", "moonshot.cn", "volces.com", "z.ai", "bigmodel.cn")


@dataclass
class Dialect:
    """What one server needs, beyond the protocol."""

    model: str
    kind: str = "openai"
    """Or 'vllm', 'sglang', 'llamacpp', 'ollama' or 'transformers'."""
    context_tokens: int | None = None
    refused: set[str] = field(default_factory=set)
    host: str = ""


def path_of(request: Request) -> str:
    return "/chat/completions" if request.prompt is None else "/completions"


def chat_messages(request: Request) -> list[dict[str, Any]]:
    return [{"role": message.role, "content": _content(message)} for message in request.messages]


def request_body(request: Request, dialect: Dialect, without: Set[str] = frozenset()) -> dict[str, Any]:
    """An image's URL is left as the `Image`, for `Upload` to write."""
    sampling, refused = request.sampling, dialect.refused | without
    body: dict[str, Any] = {"model": dialect.model, "temperature": sampling.temperature, "seed": request.seed}
    if sampling.top_p != 1 or dialect.kind in _SELF_HOSTED:
        body["top_p"] = sampling.top_p
    if request.prompt is None:
        body["messages"] = chat_messages(request)
    else:
        body["prompt"] = request.prompt
    limit_field = "max_completion_tokens"
    if request.prompt is not None or limit_field in refused or dialect.kind == "ollama":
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
    if request.thinking is not None and request.prompt is None:
        body |= _thinking_fields(request.thinking, dialect)
    if refused:
        body = {name: value for name, value in body.items() if name not in refused}
    return overlay(body, request.extra_body) if request.extra_body else body


def _thinking_fields(thinking: bool, dialect: Dialect) -> dict[str, Any]:
    def is_at(*domains: str) -> bool:
        return any(f".{dialect.host}".endswith(f".{domain}") for domain in domains)

    if dialect.kind == "ollama" or is_at("openai.com", "googleapis.com"):
        return {"reasoning_effort": "medium" if thinking else "none"}
    if is_at("openrouter.ai"):
        return {"reasoning": {"enabled": thinking}}
    if is_at("aliyuncs.com"):
        return {"enable_thinking": thinking}
    if is_at(*_TYPED_THINKING):
        return {"thinking": {"type": "enabled" if thinking else "disabled"}}
    return {"chat_template_kwargs": thinking_variables(thinking)}


def _content(message: Message) -> str | list[dict[str, Any]]:
    if len(message.parts) == 1 and isinstance(message.parts[0], str):
        return message.parts[0]
    return [_part(part) for part in message.parts]


def _part(part: Part) -> dict[str, Any]:
    if not isinstance(part, Image):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": part}}
