"""Shops with an experiment, and requests to them."""

from datetime import UTC, datetime, timedelta

from typer.testing import CliRunner

from reshelf import Shop
from reshelf.cli import app

NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)
INPUT_LIST = ["a", "b", "c"]
VIEW_OF_C = [{"type": "view", "item": "c"}]


def open_configured_shop(directory, config_text):
    (directory / "reshelf.toml").write_text(config_text)
    return Shop(directory)


def open_experiment_shop(directory, control_weight=1, new_weight=1):
    config_text = f"""
        [experiment]
        name = "spring"
        arms.control = {{pipeline = "original", weight = {control_weight}}}
        arms.new = {{pipeline = "rules", weight = {new_weight}}}
    """
    return open_configured_shop(directory, config_text)


def get_arm(shop, **request):
    return shop.rank(INPUT_LIST, **request).arm


def make_event(event_type, item, minutes=1, **fields):
    return {"type": event_type, "item": item, "time": NOON + timedelta(minutes=minutes)} | fields


def run_experiment_command(directory, *options):
    return CliRunner().invoke(app, ["experiment", str(directory), *options], catch_exceptions=False).stdout
