"""Every release opens the shops of all earlier releases.

Each directory in `formats/` is a frozen shop in one format. When the format changes, add one:

    python -m tests.store.test_formats tests/store/formats/NUMBER
"""

import shutil
import sys
from pathlib import Path

import polars as pl
import pytest

from reshelf import Shop
from tests.store.helpers import NOON, build_view

FROZEN_DIRECTORIES = sorted(Path(__file__).parent.glob("formats/*"))


def create_shop(directory):
    """Create a small shop with every kind of record and file."""
    with Shop(directory) as shop:
        views = [
            build_view(item, minutes, user=user) for user in ("u", "v", "gone") for minutes, item in enumerate("abc")
        ]
        shop.import_files(pl.DataFrame(views), pl.DataFrame({"item": ["a", "b", "c"], "price": [1.0, 2.0, 3.0]}))
        shop.observe([build_view("d", 3, id="compacted", price=4.5)])
        shop.forget("gone")
        shop.train("ar")
        shop.maintain(force=True)
        shop.update_items([{"item": "c", "in_stock": False}])
        shop.observe([build_view("a", 4, user="w", id="in the tail")])
    shutil.rmtree(Path(directory, "snapshots"))  # Large, and not part of the format.
    for path in (*Path(directory).glob("*.lock"), *Path(directory).glob("*-bell")):
        path.unlink()


@pytest.mark.parametrize(
    "frozen_directory", [None, *FROZEN_DIRECTORIES], ids=lambda path: path.name if path else "current"
)
def test_shop_opens_in_every_format(tmp_path, frozen_directory):
    shutil.copytree(frozen_directory, tmp_path, dirs_exist_ok=True) if frozen_directory else create_shop(tmp_path)
    with Shop(tmp_path) as shop:
        events = shop.log.read_events()
        actual = ["".join(events.filter(user=user)["item"]) for user in ("u", "v", "w", "gone")]
        assert actual == ["abcd", "abc", "a", ""]
        assert [item.price for record in shop.log.read_item_records() for item in record.body] == [1, 2, 3, None]
        ranking = shop.recommend(2, user="w", pipeline="ar", time=NOON)
        assert (ranking.model, "b" in ranking.items, "c" in ranking.items) == ("1", True, False)
        resent = [
            build_view("d", id="compacted"),
            build_view("a", id="in the tail"),
            build_view("a", user="gone"),
            build_view("e"),
        ]
        assert shop.observe(resent).accepted == 1
        shop.maintain(force=True)


if __name__ == "__main__":
    create_shop(sys.argv[1])
