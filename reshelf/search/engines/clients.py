"""Adapters for the official Elasticsearch and OpenSearch clients, at the level where responses are still bytes.

Each has a blocking `send` for threads, and a `send_async` for the proxy's event loop.
"""

import logging
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

MAX_CONNECTIONS = 32
# Other response headers describe the connection or Reshelf's own credentials.
FORWARDED_HEADERS = ("content-type", "x-elastic-product", "warning", "x-opaque-id", "retry-after")
ID_FIELDDATA_WARNING = "Loading the fielddata on the _id field"

# These loggers quote URLs and bodies, which contain visitors' queries.
for _name in ("opensearch", "elastic_transport.node"):
    logging.getLogger(_name).disabled = True


class HttpRequest(NamedTuple):
    method: str
    target: str
    body: bytes | None
    headers: Any
    timeout: float


class HttpResponse(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


class Elasticsearch:
    """Uses the client's nodes directly. They do not rewrite media types, so callers can use any client version."""

    def __init__(self, url: str, ca_certs: str | None) -> None:
        import elastic_transport
        import elasticsearch

        self.timeout_error, self.transport_error = elastic_transport.ConnectionTimeout, elastic_transport.TransportError
        node = elastic_transport.client_utils.url_to_node_config(url, use_default_ports_for_scheme=True)
        nodes = [node.replace(ca_certs=ca_certs, connections_per_node=MAX_CONNECTIONS)]
        self.node = elasticsearch.Elasticsearch(nodes).transport.node_pool.get()
        self.async_node: Any = elasticsearch.AsyncElasticsearch(nodes).transport.node_pool.get()

    def send(self, request: HttpRequest) -> HttpResponse:
        meta, body = self.node.perform_request(*request)
        return HttpResponse(meta.status, _filter_headers(meta.headers), body)

    async def send_async(self, request: HttpRequest) -> HttpResponse:
        meta, body = await self.async_node.perform_request(*request)
        return HttpResponse(meta.status, _filter_headers(meta.headers), body)


class OpenSearch:
    IGNORED_STATUSES = range(600)

    def __init__(self, url: str, ca_certs: str | None) -> None:
        import opensearchpy

        warnings.filterwarnings("ignore", ID_FIELDDATA_WARNING, opensearchpy.OpenSearchWarning)
        self.timeout_error, self.transport_error = opensearchpy.ConnectionTimeout, opensearchpy.OpenSearchException
        parts = urlsplit(url)
        use_ssl = parts.scheme == "https"
        address: dict[str, Any] = {"host": parts.hostname or "", "port": parts.port or (443 if use_ssl else 80)}
        address |= {"url_prefix": parts.path.rstrip("/"), "use_ssl": use_ssl, "ca_certs": ca_certs}
        self.node = opensearchpy.Urllib3HttpConnection(**address, pool_maxsize=MAX_CONNECTIONS)
        self.async_node = opensearchpy.AIOHttpConnection(**address, maxsize=MAX_CONNECTIONS)
        if ":" in address["host"]:  # The client does not bracket an IPv6 address in URLs.
            self.async_node.hostname = f"[{address['host']}]"

    def send(self, request: HttpRequest) -> HttpResponse:
        status, headers, text = self.node.perform_request(*self._build_arguments(request))
        return HttpResponse(status, _filter_headers(headers), text.encode(errors="surrogatepass"))

    async def send_async(self, request: HttpRequest) -> HttpResponse:
        status, headers, text = await self.async_node.perform_request(*self._build_arguments(request))
        forwarded = {name: ", ".join(headers.getall(name)) for name in FORWARDED_HEADERS if name in headers}
        return HttpResponse(status, forwarded, text.encode(errors="surrogatepass"))

    def _build_arguments(self, request: HttpRequest) -> tuple[Any, ...]:
        return (
            request.method,
            request.target,
            None,
            request.body,
            request.timeout,
            self.IGNORED_STATUSES,
            request.headers,
        )


def _filter_headers(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: headers[name] for name in FORWARDED_HEADERS if name in headers}
