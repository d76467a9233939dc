"""Export of the event log and the catalog to Parquet files that another shop can import."""

from pathlib import Path

import polars as pl

from reshelf.core.files import write_atomically
from reshelf.errors import InputError
from reshelf.events.item_updates import MergedCatalog, build_item_frame
from reshelf.store.event_log import EventLog


def export_files(log: EventLog, events: Path, items: Path | None = None) -> dict[str, int]:
    """Write the events in replay order to `events`, and the catalog's change history to `items`.

    Returns:
        The row count of each file written, under the keys "events" and "items".

    Raises:
        InputError: A path lacks the suffix .parquet or its directory does not exist, or the paths are equal.
    """
    for path in filter(None, (events, items)):
        if path.suffix.lower() != ".parquet":
            raise InputError(f"{path}: expected a file name that ends in .parquet")
        if not path.parent.is_dir():
            raise InputError(f"{path}: the directory {path.parent} does not exist")
    if items is not None and items.resolve() == events.resolve():
        raise InputError(f"--items: expected a path other than that of the events file, got {items}")
    row_counts = {"events": _write_parquet(log.read_events().with_columns(pl.col("type").cast(pl.String)), events)}
    if items is not None:
        row_counts["items"] = _write_parquet(build_item_history(log), items)
    return row_counts


def build_item_history(log: EventLog) -> pl.DataFrame:
    """Return a row for each resolved catalog update. Only initial values have no `time`."""
    catalog = MergedCatalog()
    updates = [
        update for record in log.read_item_records() for update in catalog.add_updates(record.body, record.recorded)
    ]
    return build_item_frame(updates, include_time=True)


def _write_parquet(rows: pl.DataFrame, path: Path) -> int:
    with write_atomically(path) as temporary_path:
        rows.write_parquet(temporary_path)
    return len(rows)
