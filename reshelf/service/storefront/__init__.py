"""The demo storefront: static files that call the `/v1` routes as a shop's frontend would."""

from pathlib import Path

import msgspec
from fastapi import FastAPI, Response
from starlette.responses import FileResponse
from starlette.staticfiles import StaticFiles

from reshelf.events.schema import get_item_fields
from reshelf.shop import Shop

STATIC_DIRECTORY = Path(__file__).parent / "static"


def mount_storefront(app: FastAPI, shop: Shop) -> None:
    @app.get("/", include_in_schema=False)
    def get_index_page() -> Response:
        return FileResponse(STATIC_DIRECTORY / "index.html", headers={"Content-Security-Policy": "default-src 'self'"})

    @app.get("/storefront/catalog", include_in_schema=False)
    def get_catalog() -> Response:
        items = [get_item_fields(item) for item in shop.searcher.get_catalog_items()]
        return Response(msgspec.json.encode(items), media_type="application/json")

    app.mount("/storefront", StaticFiles(directory=STATIC_DIRECTORY))
