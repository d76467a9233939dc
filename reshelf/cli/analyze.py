"""`reshelf analyze`."""

from pathlib import Path
from typing import Annotated

import typer

from reshelf.cli.common import AsJson, ShopDirectory, print_json, require_shop


def run_analyze(
    shop: ShopDirectory,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The directory for the report and tables.", show_default="SHOP/analysis"),
    ] = None,
    max_rows: Annotated[int, typer.Option(min=1, help="Sample a larger log to about this many rows.")] = 200_000,
    seed: Annotated[int, typer.Option(min=0, help="The random seed for sampling and the model.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Analyze which factors are associated with clicks and purchases, and write a report."""
    from reshelf.shop import Shop

    out = out or shop / "analysis"
    with Shop(require_shop(shop)) as opened_shop:
        out.mkdir(parents=True, exist_ok=True)  # Fail before the analysis if `out` is unusable.
        result = opened_shop.analyze(max_rows=max_rows, seed=seed)
    report = result.save(out)
    if as_json:
        tables = {name: table.to_dicts() for name, table in result.tables.items()}
        texts = {"findings": result.findings, "summary": result.summary, "notes": result.notes}
        print_json({"format": 1, "report": report, **texts, "tables": tables})
    else:
        typer.echo(f"{result}\n\nWrote the report to {report}, and its tables to the same directory.")
