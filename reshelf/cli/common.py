"""Arguments and output that the commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from reshelf.errors import InputError

ShopDirectory = Annotated[Path, typer.Argument(metavar="SHOP", help="The shop's directory.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Cluster = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Distribute the work over this Dask cluster.")]
SearchUrl = Annotated[str | None, typer.Option(metavar="URL", help="An Elasticsearch or OpenSearch server.")]
SearchIndex = Annotated[str | None, typer.Option(metavar="NAME", help="The index name. Default: `products`.")]


def require_shop(shop: Path) -> Path:
    """Return `shop`, or raise `InputError` if it is not a shop. A mistyped path would otherwise create an empty one."""
    from reshelf.api.config import StoreConfig

    if not (shop / "shop.json").is_file() and StoreConfig.from_directory(shop).url is None:
        raise InputError(f"{shop} is not a shop: create one with `reshelf import {shop} FILE`")
    return shop


def print_json(result: Any) -> None:
    import msgspec

    typer.echo(msgspec.json.encode(result, enc_hook=str))
