"""ASGI middleware that applies access control, body limits and metrics to every request, and routes it.

The JSON endpoints and the search proxy bypass FastAPI, whose routing costs a significant fraction of a ranking.
"""

import logging
from time import perf_counter

import msgspec
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reshelf.service import metrics
from reshelf.service.errors import build_error_response
from reshelf.service.http import proxy_routes
from reshelf.service.http.api_routes import ENDPOINTS
from reshelf.service.http.auth import check_access
from reshelf.service.http.request_body import MAX_REQUEST_VALUES, read_body
from reshelf.service.runtime.worker import Worker

JSON_HEADERS = [(b"content-type", b"application/json")]

logger = logging.getLogger("reshelf")


class RequestDispatcher:
    def __init__(self, app: ASGIApp, worker: Worker) -> None:
        self._app, self._worker = app, worker
        self._api_key = worker.options.api_key.encode() if worker.options.api_key else None
        self._is_proxy = worker.search_limiter.proxy is not None and not worker.options.storefront

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, path, headers, body = perf_counter(), scope["path"], dict(scope["headers"]), None
        try:
            check_access(path, headers, self._api_key)
            max_values = ENDPOINTS[path].max_values if path in ENDPOINTS else MAX_REQUEST_VALUES
            body = await read_body(receive, int(headers.get(b"content-length", 0)), max_values)
            if path in ENDPOINTS:
                if scope["method"] != "POST":
                    raise HTTPException(405, f"{path}: expected POST, got {scope['method']}", {"Allow": "POST"})
                content = msgspec.json.encode(await ENDPOINTS[path].handler(self._worker, body))
                status = await _send_response(send, 200, JSON_HEADERS, content)
            elif self._is_proxy and (proxy_route := proxy_routes.find_route(path)):
                proxied = await proxy_routes.handle_request(self._worker, proxy_route, scope, headers, body)
                raw_headers = [(name.encode(), value.encode("latin-1")) for name, value in proxied.headers.items()]
                status = await _send_response(send, proxied.status, raw_headers, proxied.body)
            else:
                status = await self._forward_to_app(scope, body, receive, send)
        except Exception as error:
            response = build_error_response(error)
            status = response.status_code
            if body is None:  # An unread body closes the connection, so the client must not reuse it.
                response.headers["Connection"] = "close"
            await response(scope, receive, send)
        # The route's pattern, never its path, which can contain a visitor's id.
        route = path if path in ENDPOINTS else getattr(scope.get("route"), "path", "other")
        metrics.get_request_histogram(route, status).observe(perf_counter() - start)
        if status >= 400:
            logger.warning("a request was rejected", extra={"fields": {"route": route, "status": status}})

    async def _forward_to_app(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> int:
        """Forward the request to FastAPI, and return the response status."""
        pending_messages, status = [{"type": "http.request", "body": body}], 500

        async def replay_body() -> Message:
            return pending_messages.pop() if pending_messages else await receive()

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, replay_body, send_and_record_status)
        except Exception:
            if status != 500:  # FastAPI re-raises an error that it has already logged and returned as a 500.
                logger.exception("a response was truncated")
        return status


async def _send_response(send: Send, status: int, headers: list[tuple[bytes, bytes]], body: bytes) -> int:
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
    return status
