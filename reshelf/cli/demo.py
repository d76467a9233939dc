"""`reshelf demo`: simulation, evaluation, training and serving of an example shop."""

import os
import socket
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reshelf.cli.evaluate import print_evaluation
from reshelf.cli.train import print_training

if TYPE_CHECKING:
    import polars as pl

    from reshelf.shop import Shop

EVENT_COUNT = 30_000
LIST_LENGTH = 10


def run_demo(
    serve: Annotated[bool, typer.Option(help="Serve an interactive storefront at the end.")] = True,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="If it is in use, a free port is chosen.")
    ] = 8000,
) -> None:
    """Simulate a shop, evaluate and train on its log, and show one visitor's list before and after reranking."""
    from reshelf.events.simulator import simulate
    from reshelf.ingest.importer import import_files
    from reshelf.shop import Shop

    os.environ.pop("RESHELF_SEARCH_URL", None)  # That server indexes another shop's catalog.
    with tempfile.TemporaryDirectory(prefix="reshelf-demo-") as directory:
        with Shop(Path(directory, "shop")) as shop:
            typer.echo(f"Simulating a fashion shop with about {EVENT_COUNT:,} events.")
            simulation = simulate(EVENT_COUNT, end=datetime.now(UTC))
            import_files(shop.log, simulation.events, simulation.items)
            print_evaluation(shop.evaluate(tasks=("lists", "purchase")))
            typer.echo("\nThese results are for simulated data. Now training on the whole log.")
            print_training(shop.train())
            # Set current prices: an item's last event may predate today's discount campaign.
            shop.update_items(simulation.items.select("item", "price", "list_price").iter_rows(named=True))
            _print_reranking_example(shop, simulation.items.filter("in_stock"))
        if serve:
            _serve_storefront(shop.directory, port)


def _serve_storefront(directory: Path, port: int) -> None:
    from reshelf.service import server
    from reshelf.service.options import ServerOptions

    try:
        probe = socket.create_server((ServerOptions.host, port))
    except OSError:
        probe = socket.create_server((ServerOptions.host, 0))
    with probe:
        options = ServerOptions(directory, port=probe.getsockname()[1], storefront=True)
    typer.echo(f"\nThe storefront opens in a few seconds at {options.url}/ (Ctrl+C stops it).")
    server.run_server(options)


def _print_reranking_example(shop: "Shop", catalog: "pl.DataFrame") -> None:
    from rich.console import Console
    from rich.table import Table

    titles = dict(catalog.select("item", "title").iter_rows())
    category_items = catalog.filter(category=catalog["category"].mode().min())
    before = category_items["item"].sample(LIST_LENGTH, seed=0).to_list()
    viewed = [before[-1], category_items.filter(~category_items["item"].is_in(before))["item"][0]]
    shop.observe([{"type": "view", "item": item, "user": "demo"} for item in viewed])
    after = shop.rank(before, user="demo").items

    table = Table("", "Before", "After", "Moved", box=None)
    for index, (old_item, new_item) in enumerate(zip(before, after, strict=True)):
        position_gain = before.index(new_item) - index
        table.add_row(str(index + 1), titles[old_item], titles[new_item], f"{position_gain:+}" if position_gain else "")
    typer.echo(f"\nA visitor views “{titles[viewed[0]]}” and “{titles[viewed[1]]}”, then opens a list:\n")
    Console(markup=False).print(table)
