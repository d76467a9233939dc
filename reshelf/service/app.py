"""The ASGI application of one worker. Routes find the `Worker` at `request.app.state.worker`."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from reshelf.errors import InputError, ReshelfError
from reshelf.service import storefront
from reshelf.service.errors import build_error_response
from reshelf.service.http import admin_routes, openapi
from reshelf.service.http.auth import DOCS_ASSETS
from reshelf.service.http.dispatcher import RequestDispatcher
from reshelf.service.http.request_body import enforce_read_timeouts
from reshelf.service.options import ServerOptions
from reshelf.service.runtime.background_tasks import evict_erased_lists, retrain_on_schedule, tail_log
from reshelf.service.runtime.worker import Worker

logger = logging.getLogger("reshelf")


def create_app(options: ServerOptions) -> ASGIApp:
    handled_errors = [HTTPException, RequestValidationError, ReshelfError, Exception]
    app = FastAPIOffline(
        title="Reshelf",
        summary="Reorders a shop's search results and recommendations for each visitor.",
        redoc_url=None,
        static_url=DOCS_ASSETS,
        swagger_ui_parameters={"validatorUrl": None},
        lifespan=_manage_lifespan,
        exception_handlers=dict.fromkeys(handled_errors, _handle_error),
    )
    app.state.worker = Worker(options)
    app.include_router(admin_routes.router)
    if options.storefront:
        storefront.mount_storefront(app, app.state.worker.shop)
    app.openapi = cache(lambda: openapi.build_openapi_document(app, options.api_key is not None))  # type: ignore[method-assign]
    return RequestDispatcher(app, app.state.worker)


@asynccontextmanager
async def _manage_lifespan(app: FastAPI) -> AsyncIterator[None]:
    worker: Worker = app.state.worker
    logger.info("ready", extra={"fields": {"url": worker.options.url, "docs": f"{worker.options.url}/docs"}})
    shop_tasks = (run_task(worker.shop) for run_task in (tail_log, evict_erased_lists, retrain_on_schedule))
    tasks = asyncio.gather(enforce_read_timeouts(), *shop_tasks)
    yield
    tasks.cancel()
    await asyncio.gather(tasks, return_exceptions=True)
    await worker.close()
    logger.info("stopped")


async def _handle_error(_: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        first_error = error.errors()[0]
        error = InputError(f"{first_error['loc'][-1]}: {first_error['msg']}")
    return build_error_response(error)
