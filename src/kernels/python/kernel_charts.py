"""The numbers behind a matplotlib figure, in the shapes of the E2B SDK's `Chart` types."""

from __future__ import annotations

from typing import Any

from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.container import BarContainer, ErrorbarContainer
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Wedge
from numpy import ma, nan

from kernel_axes import Scale
from kernel_values import MAX_VALUES, TooLarge

Chart = dict[str, Any]

UNNAMED = {"line": "Line", "scatter": "Group"}


def chart_of(figure: Figure) -> Chart:
    plots = [axes for axes in figure.axes if axes.get_visible() and axes.has_data() and not hasattr(axes, "_colorbar")]
    title = figure._suptitle.get_text() if figure._suptitle else None
    if not plots:
        return unknown_chart(title)
    if len(plots) == 1:
        return plot_of(plots[0], title)
    return {"type": "superchart", "title": title, "elements": [plot_of(axes, None) for axes in plots]}


def unknown_chart(title: str | None) -> Chart:
    return {"type": "unknown", "title": title, "elements": []}


def plot_of(axes: Axes, figure_title: str | None) -> Chart:
    chart = unknown_chart(axes.get_title() or axes.get_title("left") or axes.get_title("right") or figure_title)
    if axes.name == "rectilinear" and not axes.images:
        chart.update(boxes(axes) or pie(axes) or bars(axes) or points(axes) or {})
    return chart


def labels(x: Scale, y: Scale) -> Chart:
    return {"x_label": x.label, "y_label": y.label, "x_unit": x.unit, "y_unit": y.unit}


def scales(axes: Axes, upright: bool = True) -> tuple[Scale, Scale]:
    """Bars and boxes that lie on their side are described as if they stood."""
    x, y = Scale(axes.xaxis), Scale(axes.yaxis)
    return (x, y) if upright else (y, x)


def colour_of(artist: Any) -> str | None:
    colours = to_rgba_array(artist.get_color() if isinstance(artist, Line2D) else artist.get_facecolor())
    return to_hex(colours[0]) if len(colours) == 1 else None


def name_of(axes: Axes, label: str | None, artist: Any, otherwise: str) -> str:
    """seaborn and `legend([…])` name a series only in the legend, where its colour finds it."""
    if label and not label.startswith("_"):
        return label
    legend = axes.get_legend()
    for handle, text in zip(legend.legend_handles, legend.get_texts()) if legend else ():
        if isinstance(handle, Line2D) or hasattr(handle, "get_facecolor"):
            if colour_of(artist) and colour_of(handle) == colour_of(artist):
                return text.get_text()
    return otherwise


def boxes(axes: Axes) -> Chart | None:
    medians = [line for line in axes.lines if hasattr(line, "box_statistics")]
    if not medians:
        return None
    heights = medians[0].get_ydata()
    upright = heights[0] == heights[-1]
    across, along = scales(axes, upright)
    names = {"min": "whislo", "first_quartile": "q1", "median": "med", "third_quartile": "q3", "max": "whishi"}
    elements = [
        {
            "label": across.name_at(line.get_xydata()[:, 0 if upright else 1].mean()),
            **{name: line.box_statistics[key] for name, key in names.items()},
            "outliers": line.box_statistics.get("fliers", []),
        }
        for line in medians
    ]
    return {"type": "box_and_whisker", **labels(across, along), "elements": elements}


def pie(axes: Axes) -> Chart | None:
    elements = [
        {"label": name_of(axes, part.get_label(), part, ""), "angle": abs(part.theta2 - part.theta1), "radius": part.r}
        for part in axes.patches
        if isinstance(part, Wedge)
    ]
    return {"type": "pie", "elements": elements} if elements else None


def bars(axes: Axes) -> Chart | None:
    groups = [group for group in axes.containers if isinstance(group, BarContainer) and len(group)]
    if not groups:
        return None
    upright = groups[0].orientation != "horizontal"
    across, along = scales(axes, upright)
    elements = []
    for index, group in enumerate(groups):
        name = name_of(axes, group.get_label(), group[0], f"Group {index}")
        for bar in group:
            label = across.name_at(bar.get_center()[0 if upright else 1])
            elements.append({"label": label, "group": name, "value": bar.get_height() if upright else bar.get_width()})
    return {"type": "bar", **labels(across, along), "elements": elements}


def points(axes: Axes) -> Chart | None:
    errorbars = [group for group in axes.containers if isinstance(group, ErrorbarContainer)]
    caps = [cap for group in errorbars for cap in group.lines[1]]
    names = {group.lines[0]: group.get_label() for group in errorbars}
    # A rule across the plot, from axhline or axvline, has another transform.
    lines = [line for line in axes.lines if line.get_transform() == axes.transData and line not in caps]
    series = [("scatter" if line.get_linestyle() == "None" else "line", line, line.get_xydata()) for line in lines]
    series += [("scatter", dots, dots.get_offsets()) for dots in axes.collections if isinstance(dots, PathCollection)]
    series = [(kind, artist, xy) for kind, artist, xy in series if len(xy)]
    if len({kind for kind, _, _ in series}) != 1:
        return None
    if sum(xy.size for _, _, xy in series) > MAX_VALUES:
        raise TooLarge
    x, y = scales(axes)
    elements = [
        {
            "label": name_of(axes, names.get(artist, artist.get_label()), artist, f"{UNNAMED[kind]} {index}"),
            "points": [[x.value_at(a), y.value_at(b)] for a, b in ma.filled(xy, nan).tolist()],
        }
        for index, (kind, artist, xy) in enumerate(series)
    ]
    ticks = {**x.describe_ticks("x"), **y.describe_ticks("y")}
    return {"type": series[0][0], **labels(x, y), **ticks, "elements": elements}
