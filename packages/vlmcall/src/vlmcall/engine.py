"""What the client needs from anything that runs a model."""

from typing import Protocol

from vlmcall.messages import Reply, Request


class Engine(Protocol):
    name: str
    identity: str
    """Changes whenever the weights do."""
    concurrency: int

    @property
    def context_tokens(self) -> int | None: ...

    async def generate(self, request: Request) -> Reply:
        """Raises `LessRoom` for a request that it takes only with a lower `max_tokens`."""

    async def check_images(self, count: int) -> None:
        """Raise `ModelError` unless one request can show this many images."""

    async def close(self) -> None:
        """Free connections or weights. The next request takes them again."""
