"""How a server is reached: which key it may be given, and through which proxy."""

import ipaddress
import os
import urllib.request
from urllib.parse import urlsplit

from vlmcall.errors import ModelError
from vlmcall.spec import ModelSpec

_OPENAI = "https://api.openai.com"


def key_variable(url: str, spec: ModelSpec) -> str | None:
    """The variable that the user named. OpenAI's own goes unnamed only to OpenAI and `OPENAI_BASE_URL`."""
    if spec.names_key or _origin(url) in map(_origin, (_OPENAI, os.environ.get("OPENAI_BASE_URL", ""))):
        return spec.api_key_env
    return None


def key_advice(url: str, spec: ModelSpec) -> str:
    """What to do when the server refuses the key."""
    if (name := key_variable(url, spec)) is None:
        return (
            "none was sent: name the environment variable that holds it with --api-key-env NAME "
            "(--judge-api-key-env for lcbench's judge), or api_key_env in the model's table"
        )
    return f"{'check' if os.environ.get(name, '').strip() else 'set'} the environment variable {name}"


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def proxy_for(url: str) -> str | None:
    """By the usual variables. aiohttp's `trust_env` would look them up on a thread for every request."""
    address, proxies = urlsplit(url), urllib.request.getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or is_loopback(url) or urllib.request.proxy_bypass(address.netloc):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if (scheme := urlsplit(proxy).scheme) not in ("http", "https"):
        raise ModelError(
            f"a {scheme} proxy cannot be used; name an HTTP one, or put {address.hostname} in NO_PROXY"
        )
    return proxy


def _origin(url: str) -> tuple[str, str] | None:
    try:
        address = urlsplit(url.strip().lower())
    except ValueError:
        return None
    return address.scheme, address.netloc.removesuffix(":443" if address.scheme == "https" else ":80")
