import contextlib

import pytest

from fake_server import FakeServer
from vlmcall import Models, ModelSpec


@pytest.fixture
def connect(tmp_path):
    """`async with connect(server) as client`; every use in one test shares one store."""

    @contextlib.asynccontextmanager
    async def connected(*servers, **spec):
        settings = {"base_url": tuple(server.url for server in servers), "backoff_seconds": 0, **spec}
        async with Models(tmp_path / "replies.sqlite") as models:
            yield await models.client(ModelSpec(**settings), role="writer")

    return connected


@pytest.fixture
def serve():
    """Starts servers that stop with the test. A list is a script, whose last entry repeats."""
    with contextlib.ExitStack() as running:

        def start(respond, **options):
            script = respond if isinstance(respond, list) else None
            scripted = lambda _: script.pop(0) if len(script) > 1 else script[0]  # noqa: E731
            return running.enter_context(FakeServer(scripted if script else respond, **options))

        yield start
