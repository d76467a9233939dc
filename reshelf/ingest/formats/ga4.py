"""Google Analytics 4, as exported to BigQuery."""

from collections.abc import Mapping

import polars as pl

from reshelf.errors import InputError
from reshelf.events.aliases import normalize_name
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
from reshelf.ingest.raw_table import LINE_COLUMN, NOTE_COLUMN, RECORD_HASH, get_data_columns

# GA4's `click` event is omitted, because it is a click on an outbound link.
EVENT_TYPE_BY_NAME = {
    "search": "search",
    "view_search_results": "search",
    "view_item_list": "impression",
    "select_item": "click",
    "view_item": "view",
    "add_to_wishlist": "wish",
    "add_to_cart": "cart",
    "remove_from_cart": "uncart",
    "purchase": "purchase",
    "refund": "refund",
}
WHOLE_LIST_NOTE = (
    "some view, click or cart events contain a whole list; their items were imported as impressions, and only"
    " the items with a quantity as interactions"
)
CATEGORY_FIELDS = ("item_category", "item_category2", "item_category3", "item_category4", "item_category5")
PRODUCT_FIELDS = ("item_id", "item_name", "item_brand", "price", "quantity")
ITEM_SCHEMA = build_string_fields(
    *PRODUCT_FIELDS, *CATEGORY_FIELDS, "item_list_id", "item_list_name", "item_list_index"
)
RECORD_SCHEMA = build_string_fields(
    "event_timestamp",
    "event_name",
    "user_id",
    "user_pseudo_id",
    # Events of one upload share `event_timestamp`. These fields distinguish them.
    "event_bundle_sequence_id",
    "batch_page_id",
    "batch_ordering_id",
    "batch_event_index",
    event_params=pl.List(
        pl.Struct(build_string_fields("key", value=pl.Struct(build_string_fields("string_value", "int_value"))))
    ),
    ecommerce=pl.Struct(build_string_fields("transaction_id")),
    items=pl.List(pl.Struct(ITEM_SCHEMA)),
)


def flatten_records(records: pl.DataFrame, types: Mapping[str, str]) -> pl.DataFrame:
    record_hashes = records.select(get_data_columns(records)).hash_rows()
    records = records.with_columns(event_type=map_event_types(records["event_name"].cast(pl.String), types))
    records = records.with_columns(pl.when(pl.col("event_type").is_not_null()).then(record_hashes).alias(RECORD_HASH))
    records = records.with_columns(_extract_parameters(records, "ga_session_id", "search_term", "transaction_id"))
    rows = _split_whole_list_events(explode_list_column(records, "items", pl.col("event_type") != "search"))
    categories = (coalesce_columns(rows, f"items.{name}").str.strip_chars("/ ") for name in CATEGORY_FIELDS)
    visitor, event_type = coalesce_id_columns(rows, "user_pseudo_id", "user_id"), pl.col("event_type")
    is_impression, list_index = event_type == "impression", pl.col("list_index")
    impression_position = list_index.fill_null(pl.when(list_index.is_null().all().over(LINE_COLUMN)).then("ordinal"))
    return rows.select(
        *get_metadata_columns(rows),
        *(coalesce_columns(rows, f"items.{name}").alias(name) for name in PRODUCT_FIELDS),
        time=coalesce_columns(rows, "event_timestamp"),
        type="event_name",
        user_id=coalesce_id_columns(rows, "user_id", field="user"),
        user_pseudo_id=coalesce_id_columns(rows, "user_pseudo_id"),
        session=visitor + "-" + coalesce_id_columns(rows, "ga_session_id"),
        order=coalesce_id_columns(rows, "ecommerce.transaction_id", "transaction_id"),
        query=coalesce_columns(rows, "search_term").replace("<obfuscated>", None),
        list=pl.when(is_impression).then(pl.format("{}-{}-{}", visitor, "event_timestamp", "list_name")),
        position=pl.when(is_impression).then(impression_position).when(event_type == "click").then(list_index),
        category=pl.concat_str(categories, separator="/", ignore_nulls=True),
    )


def _extract_parameters(records: pl.DataFrame, *keys: str) -> list[pl.Expr]:
    if records.schema["event_params"] != pl.List:
        raise InputError(f"event_params: expected a list, as in a GA4 export, got {records.schema['event_params']}")
    value = pl.element().struct.field("value").struct
    text = pl.coalesce(value.field(name).cast(pl.String) for name in ("string_value", "int_value"))
    parameters = pl.col("event_params").list
    return [
        parameters.filter(pl.element().struct.field("key") == key).list.eval(text).list.first().alias(key)
        for key in keys
    ]


def _split_whole_list_events(rows: pl.DataFrame) -> pl.DataFrame:
    """Convert the items of a whole-list event to impressions, and keep those with a quantity as interactions too.

    Some tags send the page's whole list with a view, click or cart, which would count as one interaction per item.
    """
    event_type, list_index = pl.col("event_type"), pl.col("list_index")
    rows = rows.with_columns(
        list_index=coalesce_columns(rows, "items.item_list_index").cast(pl.Int64, strict=False),
        has_quantity=coalesce_columns(rows, "items.quantity").is_not_null(),
        list_name=coalesce_columns(rows, "items.item_list_id", "items.item_list_name").fill_null("").str.head(100),
    )
    is_whole_list = (
        event_type.is_in(["view", "click", "cart", "wish"])
        & ((list_index.count() > 2) & ~pl.col("has_quantity").all()).over(LINE_COLUMN)
    ).fill_null(False)
    rows = rows.with_columns(is_whole_list=is_whole_list)
    impressions = rows.filter("is_whole_list").with_columns(
        list_name="event_name", event_name=pl.lit("view_item_list"), event_type=pl.lit("impression")
    )
    impressions = impressions.with_columns(pl.lit(WHOLE_LIST_NOTE).alias(NOTE_COLUMN))
    interactions = rows.filter(~pl.col("is_whole_list") | pl.col("has_quantity"))
    return pl.concat([impressions, interactions], how="diagonal_relaxed").sort(LINE_COLUMN, maintain_order=True)


GA4 = VendorSchema(
    "a GA4 BigQuery export",
    lambda keys: {"event_timestamp", "event_name", "event_params"} <= keys,
    RECORD_SCHEMA,
    {normalize_name(name): type_ for name, type_ in EVENT_TYPE_BY_NAME.items()},
    flatten_records,
    link_clicks,
)
