"""Keys and proxies. Every connection here goes to a server on loopback that the test starts."""

import socket
from types import SimpleNamespace

import pytest

from vlmcall import ModelError, ModelSpec, Request, user

ASK = Request((user("Why?"),))


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy", "openai_base_url"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv("OWN_KEY", "own")
    resolve = socket.getaddrinfo

    def only_loopback(host, *rest, **options):
        if host != "127.0.0.1":
            raise socket.gaierror(socket.EAI_NONAME, "no name is looked up in these tests")
        return resolve(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)


async def test_openais_key_goes_only_where_it_is_meant_to(serve, connect, monkeypatch):
    async def key_at(server, **spec):
        async with connect(server, **spec) as client:
            await client.reply(Request(ASK.messages, sample=first.count + second.count))
        return server.requests[-1].headers.get("Authorization")

    first, second = serve(["So."]), serve(["So."])
    assert await key_at(first) is None
    assert await key_at(first, api_key_env="OWN_KEY") == "Bearer own"
    monkeypatch.setenv("OPENAI_BASE_URL", first.url)
    assert [await key_at(first), await key_at(second)] == ["Bearer for-openai", None]


@pytest.mark.parametrize(
    ("url", "is_sent"),
    [
        ("https://api.openai.com/v1", True),
        ("https://API.openai.com:443/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example/v1", False),
    ],
)
def test_openai_is_known_by_its_scheme_and_whole_host(url, is_sent):
    from vlmcall.server.access import key_variable

    assert (key_variable(url, ModelSpec(base_url=url)) == "OPENAI_API_KEY") == is_sent


def test_a_role_inherits_a_key_only_on_the_same_server():
    model = ModelSpec(base_url="http://a.invalid", api_key_env="OWN_KEY")
    same, other = (model.with_role(ModelSpec(base_url=f"http://{host}.invalid")) for host in "ab")
    assert (same.api_key_env, other.names_key) == ("OWN_KEY", False)


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
async def test_the_proxy_variables_are_followed_except_to_this_machine(variable, serve, connect, monkeypatch):
    proxy, local = serve(["By proxy."]), serve(["Direct."], model="local")
    monkeypatch.setenv(variable, proxy.url.removesuffix("/v1"))
    for server, text in [(SimpleNamespace(url="http://model.invalid/v1"), "By proxy."), (local, "Direct.")]:
        async with connect(server) as client:
            assert (await client.reply(ASK)).text == text


async def test_https_goes_through_its_proxy_unless_no_proxy_names_the_host(serve, connect, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", serve(["So."]).url.replace("//", "//user:secret@").removesuffix("/v1"))
    for excepted, words in [
        ("other.invalid", r"the proxy for .* answered 40\d"),
        (".invalid", "no server answers"),
    ]:
        monkeypatch.setenv("NO_PROXY", excepted)
        with pytest.raises(ModelError, match=words) as caught:
            async with connect(base_url="https://model.invalid/v1", tries=1):
                pass
        assert "secret" not in str(caught.value)
