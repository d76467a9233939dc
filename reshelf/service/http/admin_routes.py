"""Operational routes: health, readiness, erasure and metrics.

`operation_id` and `summary` are explicit because generated clients depend on them.
"""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Path, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, Field
from starlette.responses import PlainTextResponse

from reshelf.events.schema import MAX_ID_LENGTH
from reshelf.service import metrics

router = APIRouter()


def _build_id_parameter(description: str) -> Any:
    return Path(min_length=1, max_length=MAX_ID_LENGTH, description=description)


UserId = Annotated[str, _build_id_parameter("The user id, URL-encoded.")]
SessionId = Annotated[str, _build_id_parameter("The session id, URL-encoded.")]
AnonymousId = Annotated[str, _build_id_parameter("The anonymous id of a browser or device, URL-encoded.")]


class Readiness(BaseModel):
    """The readiness of the worker that handled the request."""

    status: str = Field(description="Always `ready`: a worker accepts connections only after its warm-up.")
    loading: bool = Field(
        description="Whether a new model, a large import or an erasure is loading, while the previous state serves."
    )


class Forgotten(BaseModel):
    """The result of an erasure."""

    events: int = Field(description="The number of events erased.")


@router.get("/health", operation_id="health_health_get", summary="Health")
async def get_health() -> dict[str, str]:
    """Report that the process is alive."""
    return {"status": "ok"}


@router.get("/ready", operation_id="ready_ready_get", summary="Ready")
async def get_readiness(request: Request) -> Readiness:
    """Report that the state is synchronized with the log, and that the models and their kernels are loaded."""
    return Readiness(status="ready", loading=not request.app.state.worker.shop.synchronize())


@router.delete("/v1/users/{user:path}", operation_id="forget_v1_users__user__delete", summary="Forget")
async def erase_user(request: Request, user: UserId) -> Forgotten:
    """Permanently erase a user from the log, the state, the snapshots and the models."""
    return await _erase_visitor(request, user)


@router.delete(
    "/v1/sessions/{session:path}", operation_id="forget_session_v1_sessions__session__delete", summary="Forget Session"
)
async def erase_session(request: Request, session: SessionId) -> Forgotten:
    """Permanently erase a session's anonymous events. The events of logged-in users are kept."""
    return await _erase_visitor(request, sessions=[session])


@router.delete(
    "/v1/anonymous-ids/{anonymous_id:path}",
    operation_id="forget_anonymous_id_v1_anonymous_ids__anonymous_id__delete",
    summary="Forget Anonymous Id",
)
async def erase_anonymous_id(request: Request, anonymous_id: AnonymousId) -> Forgotten:
    """Permanently erase the anonymous events of a browser or device. The events of logged-in users are kept."""
    return await _erase_visitor(request, anonymous_ids=[anonymous_id])


async def _erase_visitor(request: Request, *users: str, **ids_by_kind: list[str]) -> Forgotten:
    worker = request.app.state.worker
    worker.page_log.flush()
    # Wait for queued lists to be written: they may be the only record of one of the visitor's sessions.
    await asyncio.wrap_future(worker.writer.submit_events([]))
    return Forgotten(events=await asyncio.to_thread(worker.shop.forget, *users, **ids_by_kind))


@router.get("/metrics", operation_id="report_metrics_metrics_get", response_class=PlainTextResponse, summary="Metrics")
def get_metrics() -> Response:
    """Return Prometheus metrics, summed over all workers."""
    return Response(metrics.render_metrics(), media_type=CONTENT_TYPE_LATEST)
