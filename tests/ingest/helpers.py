"""A command-line driver and sample data for the import tests."""

import json
from datetime import UTC, datetime

import polars as pl
from typer.testing import CliRunner

from reshelf.cli import app

SAMPLE_CSV = """time,type,item,user,price,quantity
2024-03-04 10:00:00,view,007,1234567890123456789,1299.5,
2024-03-14 10:00:05,cart,Café,1.10,12.25,2
2024-03-15 23:30:00,purchase,1e5,NA7,3,1
"""
EXPECTED_ROWS = [
    (datetime(2024, 3, 4, 10, tzinfo=UTC), "view", "007", "1234567890123456789", 1299.5, None),
    (datetime(2024, 3, 14, 10, 0, 5, tzinfo=UTC), "cart", "Café", "1.10", 12.25, 2),
    (datetime(2024, 3, 15, 23, 30, tzinfo=UTC), "purchase", "1e5", "NA7", 3, 1),
]
HEADER, *LINES = SAMPLE_CSV.splitlines()
FIELDS = HEADER.split(",")


class CliShop:
    """Run CLI commands on the shop in `directory`. `workspace`, its parent, holds the input and output files."""

    def __init__(self, workspace):
        workspace.mkdir(exist_ok=True)
        self.workspace, self.directory = workspace, workspace / "shop"

    def write_file(self, name, content):
        """Write text, bytes, or a list of records as JSON Lines, and return the path."""
        path = self.workspace / name
        path.parent.mkdir(exist_ok=True)
        if isinstance(content, list):
            content = "".join(json.dumps(record) + "\n" for record in content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def run_command(self, command, *arguments):
        result = CliRunner().invoke(app, [command, str(self.directory), *map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    def run_json(self, command, *arguments):
        return json.loads(self.run_command(command, *arguments, "--json"))

    def import_content(self, content, *options, name="events.csv"):
        return self.run_json("import", self.write_file(name, content), *options)

    def export_events(self, *columns):
        """Return the events as a frame, or as tuples of `columns` if any are passed."""
        self.run_json("export", path := self.workspace / "out.parquet")
        events = pl.read_parquet(path)
        return events.select(columns).rows() if columns else events

    def export_items(self):
        """Return the catalog updates as dicts, without null values."""
        path = self.workspace / "out-items.parquet"
        self.run_json("export", self.workspace / "out.parquet", "--items", path)
        rows = pl.read_parquet(path).to_dicts()
        return [{name: value for name, value in row.items() if value is not None} for row in rows]


def build_ga4_event(second, name, *items, user=None, **parameters):
    values = {"ga_session_id": {"int_value": "77"}} | {key: {"string_value": text} for key, text in parameters.items()}
    return {
        "event_timestamp": str((1_700_000_000 + second) * 10**6),
        "event_name": name,
        "event_params": [
            {"key": key, "value": {"string_value": None, "int_value": None} | value} for key, value in values.items()
        ],
        "user_id": user,
        "user_pseudo_id": "12.50",
        "ecommerce": {"transaction_id": "T1" if name == "purchase" else "(not set)"},
        "items": list(items),
    }
