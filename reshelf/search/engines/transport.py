"""An HTTP connection to an Elasticsearch or OpenSearch server."""

import os
import re
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec

from reshelf.api.config import SearchConfig
from reshelf.errors import EngineError, EngineTimeoutError, InputError
from reshelf.search.engines.clients import Elasticsearch, HttpRequest, HttpResponse, OpenSearch
from reshelf.search.engines.response import decode_members, decode_msearch_responses

JSON_HEADERS = {"accept": "application/json", "content-type": "application/json"}
NDJSON_HEADERS = JSON_HEADERS | {"content-type": "application/x-ndjson"}
# Matches the error type, or either engine's reason text, since `filter_path` can remove the type.
DENIAL_PATTERN = re.compile(rb"security_exception|unauthorized for|no permissions for")


class Connection:
    """Detects the server's product on the first request. Responses and errors never contain the credentials."""

    def __init__(self, config: SearchConfig) -> None:
        if config.ca_certs and not Path(config.ca_certs).is_file():
            raise InputError(f"search.ca_certs: expected the path of a file, got {config.ca_certs!r}")
        parts = urlsplit(config.url or "")
        self._url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self._config = config
        self._auth: dict[str, str] = {}
        if api_key := os.environ.get("RESHELF_SEARCH_API_KEY", "").strip():
            self._auth["authorization"] = f"ApiKey {api_key}"
        elif parts.username:
            credentials = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            self._auth["authorization"] = f"Basic {b64encode(credentials.encode()).decode()}"
        self._client: Elasticsearch | OpenSearch = OpenSearch(self._url, config.ca_certs)
        self._clients: list[Elasticsearch | OpenSearch] = [self._client]
        self._is_product_known = False

    @property
    def product_headers(self) -> dict[str, str]:
        """Elasticsearch's clients reject a successful response without these."""
        return {"x-elastic-product": "Elasticsearch"} if isinstance(self._client, Elasticsearch) else {}

    def send(
        self, method: str, target: str, body: bytes = b"", headers: Mapping[str, str] = JSON_HEADERS, timeout: float = 0
    ) -> HttpResponse:
        """Return the response, whatever its status.

        `target` is a URL-encoded path with its query string. A `timeout` of 0 means `search.timeout`.
        """
        if not self._is_product_known:
            self._detect_product(self._send(self._build_request("GET", "/")))
        return self._send(self._build_request(method, target, body, headers, timeout))

    async def send_async(self, method: str, target: str, body: bytes, headers: Mapping[str, str]) -> HttpResponse:
        """Like `send`, without blocking. All calls must come from one event loop."""
        if not self._is_product_known:
            self._detect_product(await self._send_async(self._build_request("GET", "/")))
        return await self._send_async(self._build_request(method, target, body, headers))

    def close(self) -> None:
        for client in self._clients:
            client.node.close()

    async def close_async(self) -> None:
        for client in self._clients:
            await client.async_node.close()

    def _detect_product(self, response: HttpResponse) -> None:
        if not self._is_product_known and response.headers.get("x-elastic-product") == "Elasticsearch":
            self._client = Elasticsearch(self._url, self._config.ca_certs)
            self._clients.append(self._client)
        self._is_product_known = True

    def _build_request(
        self, method: str, target: str, body: bytes = b"", headers: Mapping[str, str] = JSON_HEADERS, timeout: float = 0
    ) -> HttpRequest:
        return HttpRequest(method, target, body or None, {**headers, **self._auth}, timeout or self._config.timeout)

    def _send(self, request: HttpRequest) -> HttpResponse:
        client = self._client
        try:
            return _redact_credentials(client.send(request))
        except client.transport_error as error:
            raise _convert_error(error, client, request.timeout) from None

    async def _send_async(self, request: HttpRequest) -> HttpResponse:
        client = self._client
        try:
            return _redact_credentials(await client.send_async(request))
        except client.transport_error as error:
            raise _convert_error(error, client, request.timeout) from None


def make_timeout_error(seconds: float) -> EngineTimeoutError:
    return EngineTimeoutError(f"the search engine timed out after {seconds:g} s")


def _convert_error(error: Exception, client: Elasticsearch | OpenSearch, timeout: float) -> EngineError:
    if isinstance(error, client.timeout_error):
        return make_timeout_error(timeout)
    return EngineError(f"the search engine cannot be reached ({type(error).__name__})")


def _redact_credentials(response: HttpResponse) -> HttpResponse:
    """Replace authorization errors, which name the user or API key. In `_msearch`, each search can have its own."""
    if response.status == 401 or (response.status == 403 and DENIAL_PATTERN.search(response.body)):
        return _build_denial_response(response, response.status)
    if b"error" not in response.body or b"responses" not in response.body or not DENIAL_PATTERN.search(response.body):
        return response
    if "json" not in response.headers.get("content-type", ""):  # Only JSON can be redacted in part.
        return _build_denial_response(response, 403)
    with suppress(msgspec.DecodeError, UnicodeError):
        responses = [
            _build_denial_body(403) if DENIAL_PATTERN.search(entry.get("error", b"")) else entry
            for entry in decode_msearch_responses(response.body)
        ]
        return response._replace(body=msgspec.json.encode({**decode_members(response.body), "responses": responses}))
    return response


def _build_denial_response(response: HttpResponse, status: int) -> HttpResponse:
    headers = response.headers | {"content-type": "application/json"}
    return HttpResponse(status, headers, msgspec.json.encode(_build_denial_body(status)))


def _build_denial_body(status: int) -> dict[str, object]:
    cause = {"type": "security_exception", "reason": "the search engine rejected Reshelf's credentials"}
    return {"error": {"root_cause": [cause], **cause}, "status": status}
