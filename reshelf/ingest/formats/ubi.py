"""User Behavior Insights (UBI): the documents of OpenSearch's `ubi_queries` and `ubi_events`."""

from collections.abc import Mapping

import polars as pl

from reshelf.events.aliases import EVENT_TYPE_BY_ALIAS
from reshelf.events.schema import SESSION_TIMEOUT
from reshelf.ingest.formats.vendor_schema import (
    VendorSchema,
    build_string_fields,
    coalesce_columns,
    coalesce_id_columns,
    explode_list_column,
    get_metadata_columns,
    link_clicks,
    map_event_types,
)
from reshelf.ingest.raw_table import ERROR_COLUMN, LINE_COLUMN

ATTRIBUTES_SCHEMA = build_string_fields(
    "session_id",
    "user_id",
    object=pl.Struct(build_string_fields("object_id")),
    position=pl.Struct(build_string_fields("ordinal")),
)
DOCUMENT_SCHEMA = build_string_fields(
    "timestamp",
    "action_name",
    "query_id",
    "client_id",
    "user_id",
    "session_id",
    "user_query",
    query_response_hit_ids=pl.List(pl.String),
    query_response_object_ids=pl.List(pl.String),  # the name before version 1.1
    event_attributes=pl.Struct(ATTRIBUTES_SCHEMA),
)
HIT_FIELDS = ("query_response_hit_ids", "query_response_object_ids")


def flatten_records(records: pl.DataFrame, types: Mapping[str, str]) -> pl.DataFrame:
    # An index dump wraps each document in `_source`, and a bulk file has an action line before each document.
    for name in (name for name in records.columns if name.startswith("_source.")):
        field = name.removeprefix("_source.")
        records = records.with_columns((pl.coalesce(name, field) if field in records else pl.col(name)).alias(field))
    hits = [pl.col(name).cast(pl.List(pl.String)) for name in HIT_FIELDS if name in records]
    records = records.with_columns(
        action=coalesce_columns(records, "action_name"), hit=pl.coalesce(*hits, pl.lit(None, pl.List(pl.String)))
    ).filter(
        coalesce_columns(records, "timestamp", "action_name", "query_id", "user_query", ERROR_COLUMN).is_not_null()
    )
    queries = records.filter(pl.col("action").is_null(), pl.col("hit").list.len() > 0)
    impressions = explode_list_column(queries, "hit", pl.lit(True)).with_columns(action=pl.lit("impression"))
    has_no_object = coalesce_columns(records, "event_attributes.object.object_id").is_null()
    events = records.drop("hit").with_columns(pl.col("action").fill_null(pl.when(has_no_object).then(pl.lit("search"))))
    rows = pl.concat([events, impressions], how="diagonal").sort(LINE_COLUMN, maintain_order=True)
    rows = rows.with_columns(
        event_type=map_event_types(rows["action"], types),
        item=coalesce_columns(rows, "hit", "event_attributes.object.object_id"),
    )
    event_type, query_id = pl.col("event_type"), coalesce_id_columns(rows, "query_id")
    is_list_event = event_type.is_in(["impression", "click"])
    return rows.select(
        *get_metadata_columns(rows),
        "item",
        time=coalesce_columns(rows, "timestamp"),
        type="action",
        # Queries have only `client_id`, so it takes precedence, and links them to their events.
        user=coalesce_id_columns(rows, "client_id", "user_id", "event_attributes.user_id", field="user"),
        client_id=coalesce_id_columns(rows, "client_id"),
        session=coalesce_id_columns(rows, "session_id", "event_attributes.session_id"),
        query=coalesce_columns(rows, "user_query"),
        list=pl.when(is_list_event | (event_type == "search")).then(query_id),
        position=pl.when(is_list_event).then(coalesce_columns(rows, "ordinal", "event_attributes.position.ordinal")),
        # The server and the browser may both report a search and its impressions.
        id=pl.when(event_type == "search")
        .then("ubi/" + query_id)
        .when(event_type == "impression")
        .then("ubi/" + query_id + "/" + pl.col("item")),
    )


def fill_from_query_id(rows: pl.DataFrame) -> pl.DataFrame:
    """Fill null visitor ids and query text from the other rows with the same query id, which is in `list`."""
    has_query_id = pl.col("list").is_not_null()
    return rows.with_columns(
        pl.col(field).fill_null(pl.when(has_query_id).then(pl.col(field).first(ignore_nulls=True).over("list")))
        for field in ("user", "client_id", "session", "query")
    )


def link_events(events: pl.DataFrame) -> pl.DataFrame:
    """Fill each null `session`, as in queries, from the same user's nearest event in time. Then link the clicks."""
    indexed = events.with_row_index("row")
    with_session = indexed.drop_nulls(["user", "session"]).select("user", "time", "session").sort("time")
    without_session = indexed.filter(pl.col("session").is_null()).select("row", "user", "time").sort("time")
    matches = without_session.join_asof(
        with_session, on="time", by="user", strategy="nearest", tolerance=f"{SESSION_TIMEOUT}us", check_sortedness=False
    )
    return link_clicks(indexed.update(matches.select("row", "session"), on="row").drop("row"))


def has_ubi_keys(keys: set[str]) -> bool:
    is_ubi = keys & {"event_attributes", *HIT_FIELDS} or ("query_id" in keys and keys & {"user_query", "action_name"})
    return bool(is_ubi) and not keys & {"item", "item_id", "product_id"}


UBI = VendorSchema(
    "UBI queries and events",
    has_ubi_keys,
    DOCUMENT_SCHEMA | {"_source": pl.Struct(DOCUMENT_SCHEMA)},
    EVENT_TYPE_BY_ALIAS | {"onsearch": "search"},
    flatten_records,
    link_events,
    prepare_rows=fill_from_query_id,
    spans_files=True,
)
