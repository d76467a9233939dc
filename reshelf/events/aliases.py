"""Aliases of column names and event types. Matching ignores case, whitespace and punctuation."""

import re
from collections.abc import Mapping, Sequence

from reshelf.errors import InputError

Aliases = Mapping[str, Sequence[str]]

IGNORE = "ignore"


def normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold()) or name


def _build_aliases(**aliases: str) -> dict[str, list[str]]:
    """Return each field's normalized names in descending priority: its own name, then its space-separated aliases."""
    return {field: [normalize_name(name) for name in (field, *names.split())] for field, names in aliases.items()}


_ITEM_ALIASES = (
    "item_id product_id sku sku_id product_sku item_sku stock_code article_id product_code asin product article"
)
_PRICE_ALIASES = "unit_price item_price product_price sale_price"
_LIST_PRICE_ALIASES = "original_price regular_price compare_at_price msrp rrp"
_TITLE_ALIASES = "item_name product_name product_title item_title"
_GROUP_ALIASES = "item_group_id group_id parent_id parent_sku"
_TEXT_FIELD_ALIASES = {
    "description": "product_description item_description",
    "category": "category_path category_code item_category product_category category_name categories category_id",
    "brand": "item_brand product_brand brand_name manufacturer vendor",
    "color": "colour color_name colour_name",
}

EVENT_COLUMN_ALIASES = _build_aliases(
    time="event_time timestamp event_timestamp datetime event_datetime time_stamp ts occurred_at invoice_date"
    " order_time order_date purchase_date transaction_date created_at",
    date="event_date day",
    milliseconds="timeframe",
    type="event_type event_name event action action_type action_name behavior behavior_type behaviour interaction_type",
    item=_ITEM_ALIASES,
    user="user_id customer_id visitor_id client_id user_pseudo_id anonymous_id customer visitor uid",
    anonymous_id="user_pseudo_id client_id visitor_id visitor anon_id browser_id cookie_id device_id",
    session="session_id user_session visit_id",
    price=_PRICE_ALIASES,
    list_price=_LIST_PRICE_ALIASES,
    quantity="qty units item_quantity",
    order="order_id order_number order_no transaction_id invoice_no invoice_id invoice_number invoice",
    query="search_term search_query user_query query_text keyword keywords",
    list="list_id query_id",
    position="list_position rank",
    id="event_id message_id",
    engine_rank="",
    shadow_position="",
    engine_score="",
    placement="",
    pipeline="",
    arm="",
    model="",
    title=_TITLE_ALIASES,
    **_TEXT_FIELD_ALIASES,
)
# Without the name `group` itself, which in an event file is more likely an A/B test group.
EVENT_COLUMN_ALIASES["group"] = [normalize_name(name) for name in _GROUP_ALIASES.split()]

CATALOG_COLUMN_ALIASES = _build_aliases(
    item=f"{_ITEM_ALIASES} id",
    title=f"{_TITLE_ALIASES} name",
    **_TEXT_FIELD_ALIASES,
    price=_PRICE_ALIASES,
    list_price=_LIST_PRICE_ALIASES,
    in_stock="availability available stock",
    deleted="",
    group=_GROUP_ALIASES,
    time="valid_from",
)

_EVENT_TYPE_ALIASES = _build_aliases(
    search="searched query products_searched view_search_results",
    impression="impressions shown view_item_list product_list_viewed",
    unseen="",
    click="clicks clicked click_through select_item product_click product_clicked",
    view="views viewed pv view_item item_view product_view view_product product_viewed detail detail_view",
    wish="wishlist add_to_wishlist fav favorite favourite product_added_to_wishlist",
    cart="carts add_to_cart added_to_cart add_cart cart_add add_to_basket add_to_bag basket product_added",
    uncart="remove_from_cart removed_from_cart cart_remove remove_from_basket product_removed",
    purchase="purchases purchased buy bought transaction order orders sale order_completed",
    refund="refunded return returned order_refunded",
)
EVENT_TYPE_BY_ALIAS = {name: type_ for type_, names in _EVENT_TYPE_ALIASES.items() for name in names}


def count_fields(cells: Sequence[str], aliases: Aliases, mapping: Mapping[str, str | int]) -> int:
    """Return the number of fields that `cells` would name as a header row, by alias or through the user's `mapping`."""
    names = {normalize_name(cell) for cell in cells}
    mapped_names = {normalize_name(str(column)) for column in mapping.values() if not str(column).isdecimal()} - {""}
    return sum(not names.isdisjoint(field_aliases) for field_aliases in aliases.values()) + len(mapped_names & names)


def find_columns(columns: Sequence[str], aliases: Aliases, mapping: Mapping[str, str | int]) -> dict[str, list[str]]:
    """Return the matching `columns` of each field that has any, in descending priority. `mapping` overrides aliases."""
    mapped = resolve_mapped_columns(columns, {field: column for field, column in mapping.items() if field in aliases})
    by_name: dict[str, list[str]] = {}
    for column in columns:
        by_name.setdefault(normalize_name(column), []).append(column)
    columns_by_field = {field: [column] for field, column in mapped.items()}
    for field in (field for field in aliases if field not in mapped and mapping.get(field) != ""):
        # A mapped column matches no other field, except `title`: a product name can be both the id and the title.
        excluded = () if field == "title" else mapped.values()
        matches = [by_name[name] for name in aliases[field] if name in by_name and by_name[name][0] not in excluded]
        if matches and len(matches[0]) > 1:
            positions = [columns.index(column) + 1 for column in matches[0]]
            raise InputError(f"columns {positions} have the same name: choose one with --map {field}={positions[0]}")
        if matches:
            columns_by_field[field] = [duplicates[0] for duplicates in matches]
    return columns_by_field


def resolve_mapped_columns(columns: Sequence[str], mapping: Mapping[str, str | int]) -> dict[str, str]:
    """Return the column of each field in `mapping` that matches one by exact name, position or normalized name."""
    by_position = {str(position): column for position, column in enumerate(columns, 1)}
    by_name = {normalize_name(column): column for column in reversed(columns)}
    resolved = {
        field: key if key in columns else by_position.get(str(key)) or by_name.get(normalize_name(str(key)))
        for field, key in mapping.items()
        if key != ""
    }
    return {field: str(column) for field, column in resolved.items() if column is not None}


def make_missing_column_error(field: str, columns: Sequence[str], hint: str = "") -> InputError:
    column_names = ", ".join(repr(column[:30]) for column in columns[:20])
    return InputError(
        f"no {field} column among {column_names}: name it with --map {field}=COLUMN"
        f" (or its number, if the file has no header){hint}"
    )
