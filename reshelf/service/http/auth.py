"""Access control. With an API key, callers must send it. Without one, only local, same-origin callers are allowed."""

import hmac
import ipaddress
import re
from collections.abc import Mapping
from functools import lru_cache

from starlette.exceptions import HTTPException

Headers = Mapping[bytes, bytes]

# These paths reveal nothing about the shop or its visitors.
PUBLIC_PATHS = frozenset({"/health", "/ready", "/docs", "/openapi.json"})
DOCS_ASSETS = "/docs/assets"


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_access(path: str, headers: Headers, api_key: bytes | None) -> None:
    if api_key is None and not _is_loopback_host_header(headers.get(b"host", b"localhost")):
        # Blocks DNS rebinding: a page whose domain resolves to this machine still sends that domain as `Host`.
        raise HTTPException(403, "Host: expected localhost or a loopback address unless RESHELF_API_KEY is set")
    if path in PUBLIC_PATHS or path.startswith(DOCS_ASSETS):
        return
    if api_key is None:
        _check_origin(headers)
    elif not hmac.compare_digest(_get_request_key(headers), api_key):
        raise HTTPException(401, "send the API key as `Authorization: Bearer KEY`", {"WWW-Authenticate": "Bearer"})


@lru_cache(maxsize=16)
def _is_loopback_host_header(host: bytes) -> bool:
    return is_loopback(re.sub(r":\d+$", "", host.decode("latin-1")).strip("[]"))


def _check_origin(headers: Headers) -> None:
    origin, site = headers.get(b"origin"), headers.get(b"sec-fetch-site", b"none")
    if site not in (b"none", b"same-origin") or origin not in (None, b"http://" + headers.get(b"host", b"")):
        raise HTTPException(403, "cross-origin requests are rejected unless RESHELF_API_KEY is set")
    # Older browsers submit forms without `Origin`, and the body of a text/plain form can be valid JSON.
    if origin is None and headers.get(b"content-type", b"").startswith(b"text/plain"):
        raise HTTPException(415, "send the body with `Content-Type: application/json`")


def _get_request_key(headers: Headers) -> bytes:
    scheme, _, api_key = headers.get(b"authorization", b"").partition(b" ")
    return api_key.strip() if scheme.lower() in (b"bearer", b"apikey") else headers.get(b"x-api-key", b"")
