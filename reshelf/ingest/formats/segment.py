"""Segment's track calls, as defined by its e-commerce spec (versions 1 and 2)."""

from collections.abc import Mapping

import polars as pl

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

NAMES_BY_EVENT_TYPE = {
    "search": ["Products Searched"],
    "impression": ["Product List Viewed", "Product List Filtered", "Viewed Product Category"],
    "click": ["Product Clicked", "Clicked Product"],
    "view": ["Product Viewed", "Viewed Product"],
    "wish": ["Product Added to Wishlist"],
    "cart": ["Product Added", "Added Product", "Wishlist Product Added to Cart"],
    "uncart": ["Product Removed", "Removed Product"],
    "purchase": ["Order Completed", "Completed Order"],
    "refund": ["Order Refunded", "Order Cancelled"],
}
PROPERTY_BY_FIELD = {
    "item_name": "name",
    "brand": "brand",
    "category": "category",
    "price": "price",
    "quantity": "quantity",
}
PRODUCT_FIELDS = ("product_id", "productId", "id", "sku", "position", *PROPERTY_BY_FIELD.values())
PROPERTIES_SCHEMA = build_string_fields(
    *PRODUCT_FIELDS,
    "order_id",
    "orderId",
    "query",
    "session_id",
    products=pl.List(pl.Struct(build_string_fields(*PRODUCT_FIELDS))),
)
RECORD_SCHEMA = build_string_fields(
    "type",
    "event",
    "messageId",
    "userId",
    "anonymousId",
    "timestamp",
    "originalTimestamp",
    "receivedAt",
    context=pl.Struct(build_string_fields("sessionId")),
    properties=pl.Struct(PROPERTIES_SCHEMA),
)


def flatten_records(records: pl.DataFrame, types: Mapping[str, str]) -> pl.DataFrame:
    records = records.with_columns(name=coalesce_columns(records, "event", "type"))
    records = records.with_columns(event_type=map_event_types(records["name"], types))
    rows = explode_list_column(records, "properties.products", pl.col("event_type") != "search")

    def get_product_field(*names: str) -> pl.Expr:
        paths = (f"{parent}.{name}" for parent in ("properties.products", "properties") for name in names)
        return coalesce_columns(rows, *paths)

    time = coalesce_columns(rows, "timestamp", "originalTimestamp", "receivedAt")
    message_id = coalesce_id_columns(rows, "messageId")
    visitor, is_impression = coalesce_id_columns(rows, "anonymousId", "userId"), pl.col("event_type") == "impression"
    has_product_list = coalesce_columns(rows, *(f"properties.products.{name}" for name in PRODUCT_FIELDS)).is_not_null()
    return rows.select(
        *get_metadata_columns(rows),
        time=time,
        type="name",
        user=coalesce_id_columns(rows, "userId", field="user"),
        anonymous_id=coalesce_id_columns(rows, "anonymousId"),
        session=visitor + "-" + coalesce_id_columns(rows, "context.sessionId", "properties.session_id"),
        product_id=get_product_field("product_id", "productId", "id", "sku"),
        sku=get_product_field("sku"),
        # The name and category of a list or an order do not apply to its products.
        **{
            field: pl.when(has_product_list)
            .then(coalesce_columns(rows, f"properties.products.{name}"))
            .otherwise(coalesce_columns(rows, f"properties.{name}"))
            for field, name in PROPERTY_BY_FIELD.items()
        },
        order=coalesce_id_columns(rows, "properties.order_id", "properties.orderId"),
        query=coalesce_columns(rows, "properties.query"),
        list=pl.when(is_impression).then(message_id.fill_null(visitor + "-" + time)),
        position=pl.when(is_impression)
        .then(get_product_field("position").fill_null(pl.col("ordinal").cast(pl.String)))
        .when(pl.col("event_type") == "click")
        .then(get_product_field("position")),
        id=pl.when(pl.col("ordinal") > 1).then(pl.format("{}/{}", message_id, "ordinal")).otherwise(message_id),
    )


def backfill_users(rows: pl.DataFrame) -> pl.DataFrame:
    """Fill a null `user` with the earliest `user` of the same `anonymous_id`."""
    first_user = pl.col("user").sort_by("time").first(ignore_nulls=True).over("anonymous_id")
    has_anonymous_id = pl.col("anonymous_id").is_not_null()
    return rows.with_columns(pl.col("user").fill_null(pl.when(has_anonymous_id).then(first_user)))


SEGMENT = VendorSchema(
    "Segment events",
    lambda keys: bool(keys & {"userId", "anonymousId"} and keys & {"properties", "traits"}),
    RECORD_SCHEMA,
    {normalize_name(name): type_ for type_, names in NAMES_BY_EVENT_TYPE.items() for name in names},
    flatten_records,
    link_clicks,
    prepare_rows=backfill_users,
)
