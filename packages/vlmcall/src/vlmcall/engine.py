"""What the client needs from anything that runs a model."""

from typing import Protocol

from vlmcall.messages import Reply, Request


class Engine(Protocol):
    name: str
    identity: str
    """Changes whenever the weights do."""
    concurrency: int
    context_tokens: int | None

    async def generate(self, request: Request) -> Reply: ...

    async def check_images(self, count: int) -> None:
        """Raise `ModelError` unless one request can show this many images."""

    async def close(self) -> None:
        """Free connections or weights. The next request takes them again."""
