"""The Elasticsearch routes that the proxy serves. All are reads, and any other route is rejected."""

import re
import zlib
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote_to_bytes

from starlette.exceptions import HTTPException
from starlette.types import Scope

from reshelf.api.requests import Request
from reshelf.errors import InputError
from reshelf.events.placeholders import VISITOR_FIELDS
from reshelf.events.schema import MAX_QUERY_LENGTH
from reshelf.events.validation import convert_fields
from reshelf.search.engines.clients import HttpResponse
from reshelf.search.proxy.handler import Proxy, ProxyRequest
from reshelf.service import metrics
from reshelf.service.http.auth import Headers
from reshelf.service.http.request_body import MAX_BODY_BYTES, enforce_body_limits
from reshelf.service.runtime.worker import Worker

JSON_TYPES = re.compile(r"application/(vnd\.\w+\+)?(x-nd)?json(; ?compatible-with=\d+)?")
READ_METHODS = ("GET", "HEAD", "POST")
VISITOR_HEADERS = {
    name: f"x-reshelf-{name.replace('_', '-')}".encode() for name in (*VISITOR_FIELDS, "placement", "pipeline")
}


class Route(NamedTuple):
    path: str
    handler: Callable[..., Awaitable[HttpResponse]]
    methods: Sequence[str] = READ_METHODS


ROUTES = {
    route.path: route
    for route in (
        Route("/{index}/_search", Proxy.handle_search),
        Route("/{index}/_msearch", Proxy.handle_msearch),
        Route("/_msearch", Proxy.handle_msearch),
        Route("/{index}/_count", Proxy.forward_request),
        Route("/{index}/_mget", Proxy.handle_mget),
        Route("/_mget", Proxy.handle_mget),
        Route("/_search/scroll", Proxy.handle_scroll, (*READ_METHODS, "DELETE")),
        Route("/", Proxy.forward_request, ("GET", "HEAD")),
    )
}


def find_route(path: str) -> Route | None:
    path = path.removesuffix("/") or "/"
    _, _, action = path[1:].partition("/")
    return ROUTES.get(path) or ROUTES.get("/{index}/" + action)


async def handle_request(worker: Worker, route: Route, scope: Scope, headers: Headers, body: bytes) -> HttpResponse:
    scope["route"] = route  # for the `route` label of the metrics
    if scope["method"] not in route.methods:
        raise HTTPException(405, headers={"Allow": ", ".join(route.methods)})
    request = _build_proxy_request(scope, headers, body)
    index = scope["path"].split("/")[1] if "{index}" in route.path else None
    response = await worker.search_limiter.run_search(route.handler, worker.search_limiter.proxy, request, index)
    if not request.pages:
        return response
    reshelf_headers = {
        "x-reshelf-list": ", ".join(page.list_id for page in request.pages),
        "x-reshelf-pipeline": ", ".join(quote(page.result.ranking.pipeline, "+") for page in request.pages),
    }
    for page in request.pages:
        metrics.get_ranking_counter(page.result.ranking.pipeline).inc()
    worker.page_log.add_pages(request.pages)
    return HttpResponse(response.status, response.headers | reshelf_headers, response.body)


def _build_proxy_request(scope: Scope, headers: Headers, body: bytes) -> ProxyRequest:
    received = {name.decode("latin-1"): value.decode("latin-1") for name, value in headers.items()}
    forwarded: dict[str, str] = {name: received[name] for name in ("accept", "x-opaque-id") if name in received}
    # The engine must parse the body as it was checked: as JSON, in UTF-8.
    # Without a body, the window request takes its type from `Accept`: Elasticsearch requires one version in both.
    media_types = (received.get("content-type", ""), received.get("accept", ""), "application/json")
    forwarded["content-type"] = next(filter(JSON_TYPES.fullmatch, media_types))
    if received.get("content-encoding", "identity") != "identity":
        body = _decompress_body(body)
    query = scope["query_string"].decode("latin-1")
    parameters = dict(parse_qsl(query, keep_blank_values=True)) if query else {}
    return ProxyRequest(scope["method"], scope["path"], parameters, body, forwarded, _parse_visitor(headers))


def _parse_visitor(headers: Headers) -> Request | None:
    fields = {name: _decode_header(value) for name, header in VISITOR_HEADERS.items() if (value := headers.get(header))}
    if fields.keys().isdisjoint(VISITOR_FIELDS):
        return None
    query = _decode_header(unquote_to_bytes(headers.get(b"x-reshelf-query", b"")))[:MAX_QUERY_LENGTH]
    request = convert_fields(fields | {"query": query or None, "shown": 0}, Request)
    return request if request.has_visitor() else None  # `Request` drops placeholder ids.


def _decode_header(header: bytes) -> str:
    """Decode as UTF-8, or as Latin-1, which Python's HTTP clients use."""
    try:
        return header.decode()
    except UnicodeError:
        return header.decode("latin-1")


def _decompress_body(body: bytes) -> bytes:
    try:
        body = zlib.decompressobj(wbits=zlib.MAX_WBITS | 32).decompress(body, MAX_BODY_BYTES + 1)
    except zlib.error:
        raise InputError("Content-Encoding: the body is neither gzip nor deflate") from None
    return enforce_body_limits(body)
