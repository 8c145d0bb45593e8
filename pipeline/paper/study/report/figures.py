"""The report's plots, as SVG."""

import io
from collections.abc import Callable, Mapping
from functools import wraps
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from socialrec.metrics.significance import Interval

COLOR_BY_SIGN = {-1: "#0072b2", 0: "#767676", 1: "#c84b00"}
WIDTH = 4.2
"""Inches. One plot then fills a phone's screen with readable text."""
STYLE = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "text.parse_math": False,  # a name may hold a dollar sign
    "svg.fonttype": "none",
    "svg.hashsalt": "socialrec",  # the same results give the same file
}

Intervals = Mapping[str, Interval]


class Plot(NamedTuple):
    description: str
    svg: str


def _render_as_svg[**P](draw: Callable[P, Figure]) -> Callable[P, Plot]:
    """Decorate a function that returns a figure, so that it uses `STYLE` and returns SVG."""

    @wraps(draw)
    def render_plot(*args: P.args, **kwargs: P.kwargs) -> Plot:
        with matplotlib.rc_context(STYLE), io.StringIO() as text:  # type: ignore[arg-type]
            figure = draw(*args, **kwargs)
            figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
            titles = "; ".join(axes.get_title() for axes in figure.axes)
            return Plot(titles, text.getvalue())

    return render_plot


@_render_as_svg
def plot_differences(panels: Mapping[str, Intervals], label: str) -> Figure:
    """Draw one panel for each title, side by side, with one interval for each name."""
    names = list(dict.fromkeys(name for panel in panels.values() for name in panel))
    figure = Figure((WIDTH + 1.7 * (len(panels) - 1), 1 + 0.21 * len(names)))
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, panel) in zip(row, panels.items(), strict=True):
        axes.axvline(0, color="black", linewidth=0.7)
        for name, interval in panel.items():
            index, color = names.index(name), COLOR_BY_SIGN[interval.sign]
            axes.plot([interval.low, interval.high], [index] * 2, color=color)
            axes.plot(interval.value, index, "o", color=color, markersize=4)
        axes.set(title=title, ylim=(len(names) - 0.4, -0.6))
        axes.set_yticks(range(len(names)), names)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.grid(axis="y", color="#eeeeee")
    figure.supxlabel(label, fontsize=9)
    return figure


@_render_as_svg
def plot_sweep(title: str, key: str, points: Intervals) -> Figure:
    figure, axes = _create_axes(title, key, "RMSE minus the preset's", 2.6)
    axes.axhline(0, color="black", linewidth=0.7)
    axes.plot([interval.value for interval in points.values()], color="#bbbbbb")
    for index, interval in enumerate(points.values()):
        axes.plot([index] * 2, [interval.low, interval.high], color=COLOR_BY_SIGN[interval.sign])
        axes.plot(index, interval.value, "o", color=COLOR_BY_SIGN[interval.sign], markersize=4)
    axes.set_xticks(range(len(points)), points)
    return figure


@_render_as_svg
def plot_error_by_time(title: str, points: Mapping[str, tuple[float, float]]) -> Figure:
    """Plot `points`, which are (seconds, error) pairs in order of increasing error."""
    figure, axes = _create_axes(title, "Seconds to train", "RMSE / that of bias", 4)
    axes.axhline(1, color="black", linewidth=0.7)
    arrow_style = {"arrowstyle": "-", "color": "#cccccc", "linewidth": 0.6, "relpos": (0, 0.5)}
    # The labels are aligned in a column, because many points nearly coincide.
    for height, (name, point) in zip(
        np.linspace(0, 0.98, len(points)), points.items(), strict=True
    ):
        axes.annotate(
            name, point, (1.04, height), textcoords="axes fraction", arrowprops=arrow_style
        )
    axes.plot(
        *zip(*points.values(), strict=True), "o", color=COLOR_BY_SIGN[-1], markersize=4, zorder=4
    )
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.minorticks_off()
    return figure


@_render_as_svg
def plot_error_by_slice(title: str, slices: list[str], lines: Mapping[str, list[float]]) -> Figure:
    figure, axes = _create_axes(title, "The user's training ratings", "RMSE minus that of bias", 3)
    axes.axhline(0, color="black", linewidth=0.7)
    for (name, values), marker in zip(lines.items(), "os^Dv", strict=False):
        axes.plot(values, marker=marker, markersize=4, label=name)
    axes.set_xticks(range(len(slices)), slices)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    return figure


def _create_axes(title: str, x_label: str, y_label: str, height: float) -> tuple[Figure, Axes]:
    figure = Figure((WIDTH, height))
    return figure, figure.add_subplot(title=title, xlabel=x_label, ylabel=y_label)
