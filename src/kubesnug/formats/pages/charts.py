"""Charts as Plotly's plain data. templates/page.js gives them the page's look and draws them."""

import html
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

import numpy as np

from kubesnug.core.arrays import Floats, Ints

Chart = dict[str, Any]
Style = Literal["solid", "dash", "area"]
Summary = Literal["mean", "peak", "last"]

# The first is kubesnug's own. All show on a light page and on a dark one.
PALETTE = (
    *("#0d9488", "#8b95a5", "#e08a1e", "#8b6fe0", "#3b8be6", "#d9598c", "#7fa82b"),
    *("#b0714a", "#22b5d4", "#c466d6", "#bfa315", "#5c6fc4", "#e06a50", "#4fae84"),
)
INK, ALARM = "ink", "#dc2626"  # page.js replaces INK with the colour of the text
LOAD_COLOURS = ((0, "#e3f4f1"), (50, "#6fcdc0"), (100, "#0b6b66"), (100.01, ALARM), (110, ALARM))
USE_LINES: dict[str, tuple[str, Style]] = {
    "used": (PALETTE[0], "area"),
    "used offline": (PALETTE[3], "solid"),
    "requested": (PALETTE[2], "solid"),
    "allocatable": (INK, "dash"),
}

MOST_POINTS = 400
MOST_HEAT_COLUMNS = 240
MOST_HEAT_ROWS = 120


@dataclass(frozen=True)
class Times:
    """Evenly spaced samples, in seconds."""

    start: float
    step: float


@dataclass(frozen=True)
class Line:
    name: str
    values: Floats | Ints
    colour: str
    style: Style = "solid"
    summary: Summary = "mean"  # of the samples that share a point


def over_time(times: Times, lines: Sequence[Line], suffix: str = "") -> Chart:
    """Long series are thinned to what a chart can show. NaN is a gap."""
    traces = []
    for at, line in enumerate(lines):
        firsts = _firsts(len(line.values), MOST_POINTS)
        traces.append(
            {
                "name": _label(line.name),
                "mode": "lines" if len(firsts) > 1 else "markers",
                "y": [None if math.isnan(each) else float(f"{each:.4g}") for each in _thinned(line, firsts)],
                "line": {"color": line.colour, "width": 1.8, "dash": "dot" if line.style == "dash" else "solid"},
                "zorder": int(at == 0 and line.style != "area"),  # the first line is the subject
                "fill": "tozeroy" if line.style == "area" else "none",
                **_time_axis(times, firsts),
            }
        )
    y_axis = {"rangemode": "tozero", "ticksuffix": suffix, "exponentformat": "none"}
    x_axis: dict[str, object] = {"type": "date"}
    if all(len(line.values) == 1 for line in lines):  # Plotly would show the millisecond around it
        x_axis["range"] = [_moment(times.start + steps * times.step) for steps in (-1, 3)]
    return {"data": traces, "layout": {"xaxis": x_axis, "yaxis": y_axis, "hovermode": "x unified"}}


def use_over_time(times: Times, series: Mapping[str, Floats], unit: float) -> Chart:
    return over_time(times, [Line(name, values / unit, *USE_LINES[name]) for name, values in series.items()])


def bars(names: Sequence[str], parts: Mapping[str, tuple[Sequence[float], str | Sequence[str]]]) -> Chart:
    """A stacked bar for each name. `parts` gives each layer's values and its colour or colours."""
    rows = list(range(len(names)))
    shared = {"type": "bar", "orientation": "h", "y": rows}
    traces = [
        {**shared, "name": _label(part), "x": values, "marker": {"color": colour}}
        for part, (values, colour) in parts.items()
    ]
    y_axis = {"autorange": "reversed", "tickvals": rows, "ticktext": list(map(_label, names)), "showgrid": False}
    x_axis = {"showgrid": True, "hoverformat": ",.2f", "nticks": 3}  # long names leave the bars little room
    layout = {"barmode": "stack", "hovermode": "y unified", "showlegend": False, "xaxis": x_axis, "yaxis": y_axis}
    return {"data": traces, "layout": layout}


def load_map(times: Times, load: Floats) -> Chart:
    """A heat map of [step, row] shares, NaN for none. A cell shows its highest, so that no overload is lost."""
    columns, rows = _firsts(load.shape[0], MOST_HEAT_COLUMNS), _firsts(load.shape[1], MOST_HEAT_ROWS)
    peaks = np.fmax.reduceat(np.fmax.reduceat(load, columns, axis=0), rows, axis=1)
    top = LOAD_COLOURS[-1][0]
    trace = {
        "type": "heatmap",
        "z": [[None if math.isnan(share) else math.ceil(100 * share) for share in row] for row in peaks.T.tolist()],
        "y": (rows + 1).tolist(),
        "zmin": 0,
        "zmax": top,
        "colorscale": [(percent / top, colour) for percent, colour in LOAD_COLOURS],
        "colorbar": {"thickness": 10, "outlinewidth": 0, "ticksuffix": "%", "tickvals": [0, 50, 100], "xpad": 4},
        "hoverongaps": False,
        "hovertemplate": "%{x|%b %-d, %H:%M}: %{z}%<extra></extra>",
        **_time_axis(times, columns),
    }
    y_axis = {"showgrid": False, "dtick": math.ceil(load.shape[1] / 8)}
    return {"data": [trace], "layout": {"xaxis": {"type": "date"}, "yaxis": y_axis}}


def _thinned(line: Line, firsts: Ints) -> Floats:
    values = np.asarray(line.values, float)
    if line.summary == "peak":
        return np.fmax.reduceat(values, firsts)
    if line.summary == "last":
        return np.asarray(values[np.append(firsts[1:], len(values)) - 1])
    known = np.add.reduceat(1 - np.isnan(values), firsts)
    return np.where(known, np.add.reduceat(np.nan_to_num(values), firsts) / known.clip(1), np.nan)


def _firsts(length: int, most: int) -> Ints:
    """Where each bucket begins, when `length` entries go into at most `most` buckets."""
    return np.arange(0, length, math.ceil(length / most))


def _time_axis(times: Times, firsts: Ints) -> dict[str, object]:
    width = int(firsts[1]) if len(firsts) > 1 else 1
    return {"x0": _moment(times.start), "dx": 1000 * times.step * width}


def _moment(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S}"


def _label(text: str) -> str:
    """Plotly reads tags and links in its labels."""
    return html.escape(text, quote=False)
