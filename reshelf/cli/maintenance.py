"""`reshelf forget`, `reshelf maintain` and `reshelf move`."""

from typing import Annotated

import typer

from reshelf.cli.common import AsJson, ShopDirectory, print_json, require_shop
from reshelf.errors import InputError


def run_forget(
    shop: ShopDirectory,
    users: Annotated[list[str] | None, typer.Argument(metavar="[USER]...", help="The user ids to erase.")] = None,
    sessions: Annotated[
        list[str] | None,
        typer.Option("--session", metavar="ID", help="Erase a session's anonymous events. Repeatable."),
    ] = None,
    anonymous_ids: Annotated[
        list[str] | None,
        typer.Option(
            "--anonymous-id", metavar="ID", help="Erase a browser's or device's anonymous events. Repeatable."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Permanently erase visitors' events. A running server applies the erasure immediately."""
    from reshelf.shop import Shop

    if not (users or sessions or anonymous_ids):
        raise InputError("expected at least one USER, --session or --anonymous-id")
    with Shop(require_shop(shop)) as opened_shop:
        erased_count = opened_shop.forget(*users or (), sessions=sessions or (), anonymous_ids=anonymous_ids or ())
        opened_shop.maintain()
    if as_json:
        print_json({"events": erased_count})
    else:
        typer.echo(f"Erased {erased_count:,} events." if erased_count else "The log has no events with those ids.")


def run_maintain(shop: ShopDirectory) -> None:
    """Compact the log, apply retention and write a snapshot now. A shop in use does this automatically."""
    from reshelf.shop import Shop

    with Shop(require_shop(shop)) as opened_shop:
        opened_shop.maintain(force=True)
    typer.echo("Compacted the log and wrote a snapshot.")


def run_move(shop: ShopDirectory) -> None:
    """Move a shop to the Redis or Valkey server in its configuration, so that replicas can share it."""
    from reshelf.store import migration

    typer.echo(f"The shop is now on {migration.migrate_to_redis(require_shop(shop))}. Restart its servers.")
