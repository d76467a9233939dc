"""Coercion of NumPy, pandas and Polars values and frames in the Python API."""

from datetime import UTC, date, datetime
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest

from reshelf import InputError

MIDNIGHT = datetime(2025, 3, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("field", "value", "expected"),
    [
        ("time", pd.Timestamp("2025-03-01 01:00:00.000000001", tz="Europe/Berlin"), MIDNIGHT),
        ("time", np.datetime64("2025-03-01", "ns"), MIDNIGHT),
        ("time", date(2025, 3, 1), MIDNIGHT),
        ("item", np.str_("007"), "007"),
        ("user", 17850.0, "17850"),
        ("user", UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        ("user", np.nan, None),
        ("price", pd.NA, None),
        ("price", np.float32(2), 2),
    ],
)
def test_observe_coerces_field_value(empty_shop, field, value, expected):
    empty_shop.observe([{"type": "view", "item": "a", "session": "s", field: value}])
    assert empty_shop.log.read_events()[field].to_list() == [expected]


@pytest.mark.parametrize("user", [1.5, 2.0**60, True])
def test_observe_rejects_id_when_number_is_not_exact_integer(empty_shop, user):
    with pytest.raises(InputError, match="user"):
        empty_shop.observe([{"type": "view", "item": "a", "user": user}])


@pytest.mark.parametrize("convert_frame", [lambda frame: frame, pl.DataFrame.to_pandas], ids=["polars", "pandas"])
def test_shop_accepts_data_frames_with_missing_values(empty_shop, convert_frame):
    events = {"type": "view", "item": [1, 2], "user": [7, None], "session": [None, "s"], "price": [None, 2.5]}
    empty_shop.observe(convert_frame(pl.DataFrame(events).with_columns(time=MIDNIGHT)))
    assert empty_shop.log.read_events().select("item", "user", "price").rows() == [("1", "7", None), ("2", None, 2.5)]
    empty_shop.update_items(convert_frame(pl.DataFrame({"item": [1, 3], "in_stock": [False, None]})))
    offers = convert_frame(pl.DataFrame({"item": [1, 3, 4], "score": [2.0, None, 1.0]}))
    inline_events = convert_frame(pl.DataFrame({"type": ["view"], "item": [4]}))
    assert empty_shop.rank(offers, events=inline_events).items == ["4", "3"]


@pytest.mark.parametrize("to_container", [list, iter, np.array, pd.Series, pl.Series, lambda ids: list(np.array(ids))])
@pytest.mark.parametrize("ids", [["2", "1"], [2, 1]])
def test_rank_accepts_any_container_of_ids(empty_shop, to_container, ids):
    ranking = empty_shop.rank(to_container(ids), user=np.int64(7), time=pd.Timestamp(MIDNIGHT), shown=2)
    assert ranking.items == empty_shop.log.read_events()["item"].to_list() == ["2", "1"]


def test_update_items_drops_missing_values(empty_shop):
    empty_shop.update_items([{"item": "a", "brand": np.nan, "size": np.nan, "fit": np.str_("slim")}])
    (item,) = empty_shop.log.read_item_records()[0].body
    assert (item.brand, item.attributes) == (None, {"fit": "slim"})
