"""Erasure and retention for the rows that imports rejected. A caller that changes files holds the `files` lock."""

import io
import json
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import polars as pl

from reshelf.core.files import write_atomically
from reshelf.errors import StoreError
from reshelf.events.placeholders import VISITOR_FIELDS
from reshelf.events.schema import DAY, get_current_micros, to_micros
from reshelf.store.event_log import EventLog
from reshelf.store.tombstones import tokenize_rows

REJECTED_DIRECTORY = "rejected"
COLUMNS = ["file", "line", "reason", "row"]

logger = logging.getLogger("reshelf")


def remove_mentions(log: EventLog, ids: Sequence[str]) -> None:
    """Remove every row that contains one of `ids`: a rejected row has no reliable columns."""
    encodings = _get_encodings(ids)
    _filter_files(log, ids, lambda text: text.str.contains_any(encodings))


def remove_expired_visitors(log: EventLog, is_expired: pl.Expr) -> None:
    """Remove the rows that contain the id of a visitor whose events all match `is_expired`."""
    if not _list_files(log):
        return
    events = log.scan_events().select(*VISITOR_FIELDS, is_expired=is_expired)
    by_id = events.unpivot(index="is_expired", value_name="id").drop_nulls("id").group_by("id")
    ids = by_id.agg(pl.col("is_expired").all()).filter("is_expired").collect()["id"].to_list()
    try:
        # Whole tokens only: among thousands of short ids, one is a substring of almost any row.
        _filter_files(log, ids, lambda text: tokenize_rows(text).list.eval(pl.element().is_in(ids)).list.any())
    except StoreError as error:
        logger.warning("%s", error)


def find_stale_files(log: EventLog) -> list[Path]:
    """Return the temporary files, and the files that were created before the retention period."""
    retention_days = log.config.retention_days
    cutoff = -1 if retention_days is None else get_current_micros() - retention_days * DAY
    return [path for path in _list_files(log) if path.suffix == ".draft" or _get_creation_time(path) < cutoff]


def remove_stale_files(log: EventLog) -> None:
    for path in find_stale_files(log):
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            logger.warning("cannot remove %s: %s", path, error)


def _list_files(log: EventLog) -> list[Path]:
    return [path for path in (log.directory / REJECTED_DIRECTORY).rglob("*") if path.is_file()]


def _get_creation_time(path: Path) -> int:
    """Return microseconds since the epoch. Prefers the import's time in the file name, which a rewrite preserves."""
    with suppress(ValueError):
        return to_micros(datetime.strptime(path.name[:17], "%Y-%m-%d-%H%M%S"))
    with suppress(OSError):
        return path.stat().st_mtime_ns // 1_000
    return get_current_micros()


def _get_encodings(ids: Sequence[str]) -> list[str]:
    """Return the ids as written, JSON-escaped once or twice, and each of those with CSV's doubled quotes."""
    encodings = set(ids)
    for _ in range(2):
        encodings |= {json.dumps(text, ensure_ascii=is_ascii)[1:-1] for text in encodings for is_ascii in (False, True)}
    return [*encodings, *(text.replace('"', '""') for text in encodings if '"' in text)]


def _filter_files(log: EventLog, ids: Sequence[str], has_mention: Callable[[pl.Expr], pl.Expr]) -> None:
    failures = []
    for path in _list_files(log) if ids else ():
        try:
            content = path.read_bytes()
            filtered = None if path.suffix == ".draft" else _filter_content(content, ids, has_mention)
            if filtered is None:
                logger.warning("removing %s: it is a temporary file, or cannot be searched for visitor ids", path)
                path.unlink()
            elif filtered != content:
                with write_atomically(path) as temporary_path:
                    temporary_path.write_bytes(filtered)
        except OSError as error:
            failures.append(f"{path} ({error.strerror})")
    if failures:
        raise StoreError(f"cannot remove visitor ids from {', '.join(failures)}: delete the file")


def _filter_content(content: bytes, ids: Sequence[str], has_mention: Callable[[pl.Expr], pl.Expr]) -> bytes | None:
    """Return `content` without the matching rows, or None if its encoding could hide an id."""
    if b"\0" in content:  # UTF-16, or a binary format
        return None
    with suppress(pl.exceptions.PolarsError):
        rows = pl.read_csv(io.BytesIO(content), infer_schema=False)
        if rows.columns == COLUMNS and content.endswith(b"\n") and not rows["row"].has_nulls():
            kept = rows.filter(~has_mention(pl.concat_str("reason", "row", separator=" ", ignore_nulls=True)))
            return content if len(kept) == len(rows) else kept.write_csv().encode()
    if not content.isascii() and not all(map(str.isascii, ids)):
        return None
    # Latin-1 preserves every byte. An unterminated last line can hold the start of an id, so it is dropped.
    lines = pl.DataFrame({"line": content.decode("latin-1").split("\n")[:-1]}, {"line": pl.String})
    return "".join(f"{line}\n" for line in lines.filter(~has_mention(pl.col("line")))["line"]).encode("latin-1")
