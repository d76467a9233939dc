"""Plots for reports, as `data:` URLs for an `<img>`."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

BLUE, GREY, TEXT_COLOR = "#2563a8", "#a3abb5", "#1d2530"
WIDTH_INCHES = 7.5

STYLE = {
    "font.size": 10,
    "text.parse_math": False,  # Pipeline names can contain dollar signs.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "grid.color": "#e6e9ed",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "reshelf",
}


@contextmanager
def open_axes(height_inches: float) -> Iterator[Axes]:
    """Yield axes in the reports' style. Call `to_data_url` inside the block, while the style applies."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # The browser renders the text with its own fonts.
        yield Figure((WIDTH_INCHES, height_inches), layout="constrained").subplots()


def to_data_url(axes: Axes) -> str:
    svg = io.BytesIO()
    axes.figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})  # type: ignore[union-attr]
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def plot_bars(
    labels: Sequence[str], values: ArrayLike, bounds: ArrayLike, axis_label: str, is_muted: Sequence[bool] = ()
) -> str:
    """Plot one horizontal bar per label, top down, grey where `is_muted`. `bounds` has the shape (2, labels)."""
    y_values = np.arange(len(labels))
    with open_axes(0.7 + 0.3 * len(labels)) as axes:
        axes.barh(
            y_values, values, 0.66, color=[GREY if muted else BLUE for muted in is_muted or [False] * len(labels)]
        )
        axes.hlines(y_values, *np.asarray(bounds, np.float64), color=TEXT_COLOR, linewidth=1.2)
        axes.set_yticks(y_values, labels)
        axes.set(xlabel=axis_label, ylim=(len(labels) - 0.4, -0.6))
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x")
        return to_data_url(axes)
