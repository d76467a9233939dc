"""Converts exceptions to HTTP responses, in Elasticsearch's error format so that its clients can parse them."""

import logging
from http import HTTPStatus
from typing import Annotated

import msgspec
from msgspec import Meta
from starlette.exceptions import HTTPException
from starlette.responses import Response

from reshelf.errors import EngineError, EngineTimeoutError, ForbiddenError, InputError, NotTrainedError, StoreError

logger = logging.getLogger("reshelf")


class Cause(msgspec.Struct):
    """The type and message of an error."""

    type: Annotated[str, Meta(description="The name of the HTTP status in snake case, such as `bad_request`.")]
    reason: Annotated[str, Meta(description="The error message.")]


class Causes(Cause):
    """An error with its root causes."""

    root_cause: Annotated[list[Cause], Meta(description="One entry that repeats `type` and `reason`.")]


class Problem(msgspec.Struct):
    """The body of an error response, in Elasticsearch's format."""

    error: Annotated[Causes, Meta(description="Why the request failed.")]
    status: Annotated[int, Meta(description="The HTTP status code.")]


def make_overload_error() -> HTTPException:
    return HTTPException(503, "the server is overloaded: retry after 1 s", {"Retry-After": "1"})


def build_error_response(error: Exception) -> Response:
    headers = None
    match error:
        case HTTPException():
            status, reason, headers = error.status_code, error.detail, error.headers
        case ForbiddenError():
            status, reason = 403, str(error)
        case EngineError():
            status, reason = 504 if isinstance(error, EngineTimeoutError) else 502, str(error)
        case InputError():
            status, reason = 400, str(error)
        case NotTrainedError():
            status, reason = 409, str(error)
        case StoreError():
            status, reason, headers = 503, str(error), {"Retry-After": "5"}
            logger.error("the store failed", exc_info=error)
        case _:
            status, reason = 500, "internal server error: see the server's log"
            logger.error("a request failed", exc_info=error)
    cause = Cause(HTTPStatus(status).name.lower(), reason.encode(errors="replace").decode())
    body = msgspec.json.encode(Problem(Causes(cause.type, cause.reason, [cause]), status))
    return Response(body, status, headers, "application/json")
