from datetime import UTC, datetime, timedelta

import polars as pl
from typer.testing import CliRunner

from reshelf.cli import app
from reshelf.errors import StoreError
from reshelf.store import compaction

NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)
ERASED_USER = "anna-7f3k9"


def build_view(item, minutes=0, **fields):
    return {"type": "view", "item": item, "user": "u", "time": NOON + timedelta(minutes=minutes)} | fields


def configure_store(directory, **settings):
    """Add keys to the `[store]` table."""
    path = directory / "reshelf.toml"
    text = path.read_text() if path.exists() else "[store]\n"
    path.write_text(text + "".join(f"{key} = {value!r}\n" for key, value in settings.items()))


def get_returning_users(simulation, count=5):
    return simulation.events["user"].drop_nulls().value_counts().sort("count", "user")["user"].tail(count).to_list()


def collect_rankings(shop, simulation):
    items = simulation.items["item"].head(60).to_list()
    return [
        (shop.rank(items, user=user, time=simulation.end), shop.recommend(user=user, time=simulation.end))
        for user in [*get_returning_users(simulation), None]
    ]


def find_files_containing(root, text):
    """Return the names of the files with `text` in their bytes or, because Parquet is compressed, in their values."""
    names = []
    for path in filter(lambda path: path.is_file(), root.rglob("*")):
        content = path.read_bytes()
        if path.suffix == ".parquet":
            content += repr(pl.read_parquet(path).rows()).encode()
        if text.encode() in content:
            names.append(path.name)
    return names


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0
    return result.output


def get_items(shop):
    return "".join(sorted(shop.log.read_events()["item"]))


def get_ranked_items(shop):
    return "".join(sorted(shop.recommend(26, time=NOON).items))


def write_segments(shop, items):
    for item in items:
        shop.observe([build_view(item, id=item)])
        shop.log.compact()
    compaction.run_maintenance(shop.log)


def fail_with_store_error(*arguments):
    raise StoreError("the archive is unavailable")
