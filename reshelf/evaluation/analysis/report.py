"""The HTML report of an analysis."""

from functools import partial

import numpy as np
import polars as pl
from matplotlib.lines import Line2D

from reshelf.evaluation.analysis.effects import CONFOUNDED, FINDING
from reshelf.evaluation.analysis.factors import COMPARISONS
from reshelf.evaluation.analysis.tables import Tables, select_table
from reshelf.evaluation.analysis.univariate import CORRELATION_FEATURES
from reshelf.evaluation.reporting.html import render_template
from reshelf.evaluation.reporting.plots import BLUE, GREY, TEXT_COLOR, open_axes, plot_bars, to_data_url
from reshelf.features.base import FEATURE_DESCRIPTIONS

COLOR_BY_LABEL = {"clicked": BLUE, "wished": "#8a5bb8", "carted": "#2c8c6c", "bought": "#c2571a"}
DESCRIPTIONS = FEATURE_DESCRIPTIONS | {"position": "its position in the list"}
# Display text for the verdicts whose value in the `effects` table is not the statistical term.
VERDICT_TEXTS = {CONFOUNDED: "possibly confounded"}
RATIO_TICKS = (0.1, 0.25, 0.5, 1, 1.5, 2, 3, 5, 10, 25)


def render_report(tables: Tables, labels: list[str], summary: list[str], notes: list[str]) -> str:
    """Return the HTML page. The arguments are the attributes of `Analysis`."""
    return render_template(
        "analysis.html",
        tables=tables,
        labels=labels,
        summary=summary,
        notes=notes,
        descriptions=DESCRIPTIONS,
        verdict_texts=VERDICT_TEXTS,
        select_table=partial(select_table, tables),
        plot_column=_plot_column,
        plot_effects=_plot_effects,
        plot_correlations=_plot_correlations,
    )


def _plot_column(table: pl.DataFrame, name_column: str, value_column: str, axis_label: str) -> str:
    names = table[name_column].replace(DESCRIPTIONS) if name_column == "feature" else table[name_column]
    bounds = [table[f"{value_column}_low"], table[f"{value_column}_high"]]
    return plot_bars(names.to_list(), table[value_column], bounds, axis_label)


def _plot_effects(effects: pl.DataFrame) -> str:
    names = [name for name in COMPARISONS if name in effects["comparison"]]
    labels = effects["label"].unique(maintain_order=True).to_list()
    with open_axes(1.1 + 0.15 * len(names) * (len(labels) + 1)) as axes:
        for row in effects.iter_rows(named=True):
            offset = (labels.index(row["label"]) - (len(labels) - 1) / 2) / (len(labels) + 1.5)
            y, color = names.index(row["comparison"]) + offset, COLOR_BY_LABEL[row["label"]]
            axes.hlines(y, row["ratio_low"], row["ratio_high"], color=color, linewidth=1.2)
            axes.plot(row["ratio"], y, "o", color=color, mfc=color if row["verdict"] == FINDING else "white")
        axes.axvline(1, color=TEXT_COLOR, linewidth=0.8)
        axes.set(xscale="log", xlabel="adjusted rate ratio", ylim=(len(names) - 0.5, -0.5))
        ticks = [tick for tick in RATIO_TICKS if axes.get_xlim()[0] <= tick <= axes.get_xlim()[1]]
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.set_yticks(range(len(names)), names)
        axes.minorticks_off()
        axes.grid(axis="x")
        handles = [Line2D([], [], color=COLOR_BY_LABEL[label], marker="o", label=label) for label in labels]
        handles.append(Line2D([], [], color=GREY, marker="o", mfc="white", label="not a finding"))
        axes.legend(handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=len(handles))
        return to_data_url(axes)


def _plot_correlations(pairs: pl.DataFrame) -> str:
    names = [name for name in CORRELATION_FEATURES if name in pairs["feature"] or name in pairs["other"]]
    matrix = np.full((len(names) - 1, len(names) - 1), np.nan)
    with open_axes(1.5 + 0.35 * len(names)) as axes:
        for feature, other, correlation in pairs["feature", "other", "correlation"].rows():
            row, column = names.index(other) - 1, names.index(feature)
            matrix[row, column] = correlation
            text_color = "white" if abs(correlation) > 0.6 else TEXT_COLOR
            axes.text(column, row, f"{correlation:z.2f}", ha="center", va="center", color=text_color)
        axes.pcolormesh(range(len(matrix)), range(len(matrix)), matrix, cmap="RdBu", vmin=-1, vmax=1)
        axes.set_xticks(range(len(matrix)), names[:-1], rotation=30, ha="right")
        axes.set_yticks(range(len(matrix)), names[1:])
        axes.invert_yaxis()
        return to_data_url(axes)
