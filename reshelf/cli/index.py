"""`reshelf index`."""

from typing import Annotated

import typer

from reshelf.cli.common import AsJson, SearchIndex, SearchUrl, ShopDirectory, print_json, require_shop


def run_index(
    shop: ShopDirectory,
    search_url: SearchUrl = None,
    search_index: SearchIndex = None,
    read: Annotated[bool, typer.Option("--read", help="Import the index into the catalog instead.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Replace the documents of an index that Reshelf did not create.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Load the shop's catalog into the search engine, or read it from an existing index."""
    from reshelf.core.progress import show_step
    from reshelf.search import indexing
    from reshelf.shop import Shop

    opened_shop = Shop(shop if read else require_shop(shop), search_url=search_url, search_index=search_index)
    with opened_shop, show_step("Reading the index" if read else "Indexing the catalog"):
        if read:
            result = indexing.read_index(opened_shop.searcher, opened_shop.update_items)
        else:
            result = indexing.index_catalog(opened_shop.searcher, force=force)
    if as_json:
        print_json(result)
    elif read:
        typer.echo(f"Read {result.items:,} items from the index {result.index}.")
        if result.rejected:
            typer.echo(f"Rejected {result.rejected:,} documents. The first reason: {result.first_reason}")
    elif result.index:
        typer.echo(f"The index {result.index} now has the catalog's {result.items:,} items.")
    else:
        typer.echo(f"The embedded engine has the catalog's {result.items:,} items, and syncs automatically.")
