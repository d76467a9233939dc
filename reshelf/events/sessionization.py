"""Assignment of session ids, by inactivity timeout, to events that have none."""

import polars as pl

from reshelf.events.schema import SESSION_TIMEOUT

ANONYMOUS_VISITOR = "anonymous:" + pl.col("anonymous_id").cast(pl.String)


def sessionize_events(events: pl.DataFrame) -> pl.DataFrame:
    """Fill `session` in a frame sorted by time. A session ends after `SESSION_TIMEOUT` of inactivity.

    Its id is `VISITOR@START`, where the visitor is `user` or, if that is null, `anonymous:ANONYMOUS_ID`.
    """
    if not events["session"].has_nulls():
        return events
    micros = pl.col("time").dt.epoch("us")
    start = pl.when((micros.diff() > SESSION_TIMEOUT).fill_null(True)).then(micros).forward_fill()
    sessions = events["session"].clone()
    rows = sessions.is_null().arg_true()
    has_anonymous_ids = "anonymous_id" in events and events["anonymous_id"].count()
    visitor = pl.coalesce(pl.col("user").cast(pl.String), ANONYMOUS_VISITOR) if has_anonymous_ids else pl.col("user")
    visitors = events.select("time", pl.col("^(user|anonymous_id)$"))[rows].with_columns(visitor=visitor)
    session_ids = visitors.select(pl.format("{}@{}", "visitor", start.over("visitor"))).to_series()
    return events.with_columns(sessions.scatter(rows, session_ids.cast(sessions.dtype)))
