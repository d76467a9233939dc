"""`reshelf serve`."""

import os
from typing import Annotated

import typer

from reshelf.cli.common import SearchIndex, SearchUrl, ShopDirectory


def run_serve(
    shop: ShopDirectory,
    host: Annotated[str, typer.Option(metavar="H", help="Non-loopback requires RESHELF_API_KEY.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 selects a free port.")] = 8000,
    workers: Annotated[int, typer.Option(metavar="N", min=1, help="Worker processes. Use one per core.")] = 1,
    search_url: SearchUrl = None,
    search_index: SearchIndex = None,
) -> None:
    """Serve the event and ranking API over HTTP. A new or empty directory becomes an empty shop."""
    from reshelf.service import server
    from reshelf.service.options import ServerOptions

    # Worker and retraining processes inherit these environment variables.
    overrides = {"RESHELF_SEARCH_URL": search_url, "RESHELF_SEARCH_INDEX": search_index}
    os.environ.update({name: value for name, value in overrides.items() if value})
    server.run_server(ServerOptions(shop, host, port, workers, os.environ.get("RESHELF_API_KEY", "").strip() or None))
