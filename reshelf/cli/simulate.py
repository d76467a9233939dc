"""`reshelf simulate`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from reshelf.cli.common import AsJson, print_json
from reshelf.errors import InputError

EFFECT_HELP = "The strength of reminder, trend, discount, intent or position: 0 is none, 1 the default. Repeatable."


def run_simulate(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Output for events.parquet and items.parquet.")],
    events: Annotated[int, typer.Option(help="The approximate number of events.")] = 50_000,
    seed: Annotated[int, typer.Option(help="The random seed. Equal seeds give equal output.")] = 0,
    items: Annotated[int | None, typer.Option(help="The number of items. Default: one per 60 events.")] = None,
    visitors: Annotated[int | None, typer.Option(help="The number of users. Default: one per 60 events.")] = None,
    days: Annotated[int, typer.Option(help="The duration of the log in days.")] = 30,
    end: Annotated[str | None, typer.Option(metavar="TIME", help="The log's end: ISO 8601, or `now`.")] = None,
    effect: Annotated[list[str] | None, typer.Option(metavar="NAME=X", help=EFFECT_HELP)] = None,
    as_json: AsJson = False,
) -> None:
    """Generate a synthetic event log and catalog for a fashion shop."""
    from reshelf.core.files import write_atomically
    from reshelf.events import simulator

    effects = simulator.Effects(**_parse_effects(effect or [], list(vars(simulator.Effects()))))
    end_time = _parse_end_time(end) if end else None
    simulation = simulator.simulate(events, seed, effects, items, visitors, days, end_time)
    tables = {"events": simulation.events, "items": simulation.items}
    directory.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        with write_atomically(directory / f"{name}.parquet") as temporary_path:
            table.write_parquet(temporary_path)

    if as_json:
        types = dict(simulation.events["type"].value_counts().sort("type").iter_rows())
        row_counts = {name: len(table) for name, table in tables.items()}
        print_json(row_counts | {"types": types, "start": simulation.start, "end": simulation.end})
    else:
        for name, table in tables.items():
            typer.echo(f"Wrote {len(table):,} {name} to {directory / name}.parquet")


def _parse_effects(settings: list[str], names: list[str]) -> dict[str, float]:
    from reshelf.events.validation import require_one_of

    strengths = {}
    for setting in settings:
        name, _, strength = (part.strip() for part in setting.partition("="))
        require_one_of("--effect", name, names)
        try:
            strengths[name] = float(strength)
        except ValueError:
            raise InputError(f"--effect: expected NAME=NUMBER, such as {name}=2.5, got {setting!r}") from None
    return strengths


def _parse_end_time(text: str) -> datetime:
    try:
        return datetime.now(UTC) if text == "now" else datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"--end: expected `now` or an ISO time such as 2025-06-01T12:00, got {text!r}") from None
