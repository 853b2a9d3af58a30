"""Which model to call, and how."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from runkit import Settings

_OWN_FIELDS = ("model", "messages", "prompt", "stream", "n", "max_tokens", "max_completion_tokens")


class ModelSpec(Settings):
    first_keys = (
        "name base_url revision api_key_env concurrency requests_per_minute tries backoff_seconds "
        "timeout_seconds engine batch_size batch_tokens vllm"
    )

    name: str | None = None
    """A hub name or folder, or a model on the server. Unset: the server's only one, or the default."""
    base_url: str | tuple[str, ...] | None = None
    """An OpenAI-compatible server, or several that serve the same weights (a list, or joined by commas)."""
    revision: str | None = None
    """A hub revision. For a server, any label: change it whenever the weights behind the name change."""
    api_key_env: str = "OPENAI_API_KEY"
    """The environment variable that holds the server's key.

    Unless it is named here, `OPENAI_API_KEY` goes only to OpenAI and to `OPENAI_BASE_URL`.
    """
    concurrency: int = Field(128, ge=1, le=10_000)
    """Requests under way, for each server."""
    requests_per_minute: float | None = Field(None, gt=0)
    tries: int = Field(8, ge=1)
    backoff_seconds: float = Field(1.0, ge=0)
    """The longest first wait between tries. It doubles with each try, up to a minute."""
    timeout_seconds: float = Field(1800, gt=0)
    engine: Literal["auto", "transformers", "vllm"] = "auto"
    """What runs the model in this process."""
    batch_size: int = Field(32, ge=1)
    """Requests that transformers decodes together."""
    batch_tokens: int = Field(65_536, ge=1)
    """The most tokens, padding included, in one such batch; memory may hold fewer.

    A document counts once for all its questions, and the longest one does not count.
    """
    vllm: dict[str, Any] = Field(default_factory=dict)
    """Arguments for vLLM in this process, such as `tensor_parallel_size`."""
    thinking: bool | None = None
    """On or off, for a hybrid model such as Qwen3.5. Unset: the model's default, but off for page scoring."""
    extra_body: dict[str, Any] = Field(default_factory=dict)
    """Further fields for every request, such as `top_k` or `chat_template_kwargs`."""
    check_weights: bool = True
    """Ask a server that does not identify its weights a few fixed prompts, to notice when they change."""

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, values: Any) -> Any:
        return {"name": values} if isinstance(values, str) else values

    @field_validator("base_url")
    @classmethod
    def _http_only(cls, value: str | tuple[str, ...] | None) -> str | tuple[str, ...] | None:
        for url in _split(value):
            if "@" in url:
                raise ValueError(
                    "a URL must hold no password, as it is stored; put the key in the environment"
                )
            if not url.lower().startswith(("http://", "https://")):
                raise ValueError(f"'{url}' is not a URL such as http://localhost:8000/v1")
        return value

    @field_validator("extra_body")
    @classmethod
    def _leaves_the_request_alone(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if taken := [name for name in _OWN_FIELDS if name in fields]:
            raise ValueError(f"it cannot hold '{taken[0]}', which each request sets for itself")
        return fields

    @property
    def names_key(self) -> bool:
        """Whether the user chose `api_key_env`, and so allows its key to go to this server."""
        return "api_key_env" in self.model_fields_set

    @property
    def urls(self) -> list[str]:
        return _split(self.base_url)

    def with_role(self, role: Self | None) -> Self:
        """A role's own settings over these. One with a server of its own inherits no name and no key."""
        own = role.model_dump(exclude_unset=True) if role else {}
        personal = {"revision"} if "name" in own else set()
        if "base_url" in own:
            personal = {"name", "revision"}
            if _split(own["base_url"]) != self.urls:
                personal |= {"api_key_env", "extra_body"}
        return type(self)(**self.model_dump(exclude_unset=True, exclude=personal) | own)


def _split(base_url: str | tuple[str, ...] | None) -> list[str]:
    urls = base_url.split(",") if isinstance(base_url, str) else base_url or ()
    return [url.strip().rstrip("/") for url in urls]
