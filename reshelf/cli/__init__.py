"""The `reshelf` command. Each command imports its dependencies lazily, so that `--help` is fast."""

import io
import sys
from typing import Annotated

import typer

from reshelf.cli import (
    analyze,
    backup,
    check,
    demo,
    evaluate,
    experiment,
    index,
    ingest,
    maintenance,
    serve,
    simulate,
    train,
)
from reshelf.errors import ReshelfError

app = typer.Typer(
    help="Rerank a shop's search results and recommendations for each visitor.",
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("demo")(demo.run_demo)
app.command("import")(ingest.run_import)
app.command("check")(check.run_check)
app.command("export")(ingest.run_export)
app.command("evaluate")(evaluate.run_evaluate)
app.command("tune")(evaluate.run_tune)
app.command("train")(train.run_train)
app.command("rollback")(train.run_rollback)
app.command("experiment")(experiment.run_experiment)
app.command("serve")(serve.run_serve)
app.command("forget")(maintenance.run_forget)
app.command("maintain")(maintenance.run_maintain)
app.command("move")(maintenance.run_move)
app.command("backup")(backup.run_backup)
app.command("recover")(backup.run_recover)
app.command("index")(index.run_index)
app.command("analyze")(analyze.run_analyze)
app.command("simulate")(simulate.run_simulate)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(version("reshelf"))
        raise typer.Exit


@app.callback()
def _declare_global_options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Do not fail on characters that its encoding lacks.
        sys.stdout.reconfigure(errors="replace")
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="reshelf", standalone_mode=False))
    except typer.TyperException as error:
        sys.exit(f"error: {error.format_message()}")
    except (ReshelfError, OSError) as error:
        sys.exit(f"error: {error}")
