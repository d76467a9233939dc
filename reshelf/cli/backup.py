"""`reshelf backup` and `reshelf recover`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from reshelf.cli.common import ShopDirectory, require_shop


def run_backup(
    shop: ShopDirectory,
    destination: Annotated[Path, typer.Argument(metavar="DESTINATION", help="A new or empty directory.")],
) -> None:
    """Make a consistent copy of a shop's log, models and configuration. Safe while a server is running."""
    from reshelf.store.backup import create_backup
    from reshelf.store.event_log import EventLog

    with closing(EventLog(require_shop(shop))) as log:
        create_backup(log, destination)
    typer.echo(f"Wrote the backup to {destination}. It is a complete shop: to restore it, copy it back or serve it.")


def run_recover(shop: ShopDirectory) -> None:
    """Rebuild log.sqlite or the Redis database from the segments, after it was lost or restored from an older copy."""
    from reshelf.store.recovery import recover_journal

    report = recover_journal(require_shop(shop))
    if report.was_stale:
        typer.echo("Recovered the journal from the archive. Records that were in neither of them are lost.")
    else:
        typer.echo("The journal was not behind the archive.")
    typer.echo(f"The log holds {report.event_count:,} events. Running servers rebuild their state.")
