"""`reshelf evaluate` and `reshelf tune`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from reshelf.cli.common import AsJson, Cluster, ShopDirectory, print_json, require_shop

if TYPE_CHECKING:
    from rich.table import Table

    from reshelf.evaluation.offline.result import Evaluation

TASK_HELP = (
    "lists, lists.bought, purchase, purchase.other, purchase.reveal, purchase.noreveal, next, next.fixed, next.last "
    "or next.remaining. Repeatable. Default: those of lists, purchase and next that the log supports."
)
LEGEND = """
gain: relative to “as shown” for lists, otherwise to “recent, then popular”.
*: statistically significant (paired t-test by visitor, Holm-corrected p < 0.05).
new items: the same metric, on items that the visitor had not interacted with before."""
TASK_PANEL, SPLIT_PANEL, FILTER_PANEL = "Tasks and metrics", "Train/test split", "Filters"


def _make_option(metavar: str, help_text: str, panel: str | None = None, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help_text, rich_help_panel=panel)


def _make_flag(name: str, help_text: str, panel: str) -> Any:
    return typer.Option(name, help=help_text, rich_help_panel=panel)


Tasks = Annotated[list[str] | None, _make_option("TASK", TASK_HELP, None, "--task")]
Cut = Annotated[str | None, _make_option("TIME", "The test start. Default: the last 20% of events.", SPLIT_PANEL)]
K = Annotated[int | None, _make_option("N", "The rank cutoff. Default: 10, or 20 for next.", TASK_PANEL, "--k")]
Metric = Annotated[str, _make_option("NAME", "Primary metric: mrr, hr, ndcg, precision, recall or map.", TASK_PANEL)]
Sample = Annotated[float, _make_option("FRACTION", "Test on this fraction of the sessions.", FILTER_PANEL)]
Seed = Annotated[int, _make_option("N", "The random seed.", FILTER_PANEL)]


def run_evaluate(
    shop: ShopDirectory,
    pipelines: Annotated[
        list[str] | None, _make_option("P", "Repeatable. Default: `default` and `rules`.", None, "--pipeline")
    ] = None,
    tasks: Tasks = None,
    out: Annotated[Path | None, _make_option("DIR", "Output for report.html, evaluation.json, cases.parquet.")] = None,
    k: K = None,
    metric: Metric = "mrr",
    min_list_length: Annotated[int, _make_option("N", "Exclude shorter lists.", TASK_PANEL)] = 1,
    sessions: Annotated[int, _make_option("P", "The earlier sessions known in reveal and noreveal.", TASK_PANEL)] = 6,
    given: Annotated[int, _make_option("N", "The number of views known in next.fixed.", TASK_PANEL)] = 1,
    frozen: Annotated[
        bool, _make_flag("--frozen", "Freeze the state at the cut, and pass each session's events inline.", TASK_PANEL)
    ] = False,
    split: Annotated[str, _make_option("KIND", "time, sliding, or users (leaks future data).", SPLIT_PANEL)] = "time",
    cut: Cut = None,
    folds: Annotated[int, _make_option("N", "The number of folds for sliding and users.", SPLIT_PANEL)] = 5,
    history: Annotated[
        list[float] | None,
        _make_option("DAYS", "Also train on only this many days before the cut. Repeatable.", SPLIT_PANEL),
    ] = None,
    min_item_support: Annotated[int, _make_option("N", "Minimum training interactions per item.", FILTER_PANEL)] = 1,
    min_session_length: Annotated[int, _make_option("N", "Minimum interactions per session.", FILTER_PANEL)] = 1,
    drop_repeats: Annotated[
        bool, _make_flag("--drop-repeats", "Drop a view or click that repeats the previous one.", FILTER_PANEL)
    ] = False,
    sample: Sample = 1.0,
    seed: Seed = 0,
    cluster: Cluster = None,
    as_json: AsJson = False,
) -> None:
    """Fit pipelines on the log's earlier events, and measure their ranking quality on the later ones."""
    # The parameter names are the keywords of `Shop.evaluate`. `options` must be the first local variable.
    options = {name: value for name, value in locals().items() if name not in ("shop", "out", "as_json")}
    from reshelf.shop import Shop

    require_shop(shop)
    if out:  # Fail before the evaluation if `out` is unusable.
        out.mkdir(parents=True, exist_ok=True)
    with Shop(shop) as opened_shop:
        result = opened_shop.evaluate(**options)
    report = result.save(out) if out else None
    if as_json:
        print_json(result.to_dict())
        return
    print_evaluation(result)
    typer.echo(f"\nWrote the report to {report}" if report else "\nFor plots and all metrics, add --out DIR.")


def run_tune(
    shop: ShopDirectory,
    pipeline: Annotated[str, _make_option("P", "The pipeline whose parameters to search.", None, "--pipeline")],
    name: Annotated[
        str | None, _make_option("NAME", "The name of the tuned pipeline. Default: P-tuned.", None, "--name")
    ] = None,
    trials: Annotated[int, _make_option("N", "The number of parameter sets to evaluate.")] = 30,
    tasks: Tasks = None,
    k: K = None,
    metric: Metric = "mrr",
    cut: Cut = None,
    sample: Sample = 1.0,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Search a pipeline's parameters on the events before the cut, and write the best to reshelf.toml."""
    # The parameter names are the keywords of `Shop.tune`. `options` must be the first local variable.
    options = {option: value for option, value in locals().items() if option not in ("shop", "as_json")}
    import shlex

    import msgspec

    from reshelf.shop import Shop

    with Shop(require_shop(shop)) as opened_shop:
        result = opened_shop.tune(**options)
    if as_json:
        print_json(msgspec.structs.asdict(result) | {"test": result.test.to_dict()})
        return
    typer.echo(f"On the validation window, {metric} went from {result.before:.4f} to {result.after:.4f}.")
    typer.echo("On the held-out test events:\n")
    print_evaluation(result.test)
    command = shlex.join(["reshelf", "train", str(shop), "--pipeline", result.name])
    typer.echo(f"\n{result.name} is now in {shop / 'reshelf.toml'}. Train it with: {command}")


def print_evaluation(result: "Evaluation") -> None:
    from rich.console import Console

    from reshelf.evaluation.offline.tasks import TASKS
    from reshelf.evaluation.reporting.formatting import format_count

    console = Console(markup=False, highlight=False, emoji=False)
    for split in result.splits:
        since = f" from {split['cut']:%Y-%m-%d %H:%M} UTC on" if split["cut"] else ""
        console.print(f"Fitted on {split['training_events']:,} events, tested on {split['test_events']:,}{since}.")
    for task in result.tasks:
        counts = result.table(task).row(0, named=True)
        cases, visitors = format_count(counts["cases"], "case"), format_count(counts["visitors"], "visitor")
        console.print(f"\n{TASKS[task].title} ({cases}, {visitors})", style="bold")
        table = _build_score_table(result, task)
        # The large `width` lets a narrow terminal wrap the lines. Rich would truncate the numbers.
        Console(markup=False, emoji=False, width=10_000).print(table)
        console.print(" ".join(result.get_verdict(task)))
    for note in (LEGEND, *result.notes):
        console.print(note, style="dim")


def _build_score_table(result: "Evaluation", task: str) -> "Table":
    from rich.table import Column, Table

    metric = result.plan.metric
    secondary_metric = "mrr" if metric == "hr" else "hr"
    new_item_scores = dict(result.scores.filter(task=task, group="new targets").select("pipeline", metric).iter_rows())
    label, secondary_label = result.get_metric_label(task, metric), result.get_metric_label(task, secondary_metric)
    headings = (label, "95% interval", "gain ", "new items", secondary_label, "ms")
    table = Table("", *(Column(heading, justify="right") for heading in headings), box=None, pad_edge=False)
    for row in result.table(task).iter_rows(named=True):
        table.add_row(
            row["pipeline"],
            f"{row[metric]:.3f}",
            f"{row[f'{metric}_low']:.3f}–{row[f'{metric}_high']:.3f}",
            "" if row["gain"] is None else f"{row['gain']:+.1%}{'*' if row['significant'] else ' '}",
            f"{new_item_scores[row['pipeline']]:.3f}" if new_item_scores else "",
            f"{row[secondary_metric]:.3f}",
            "" if row["latency_ms"] is None else f"{row['latency_ms']:.2f}",
        )
    return table
