"""Advice as an HTML page, with the layers drawn under the demand curve."""

import math
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from kubesnug.core.arrays import Floats
from kubesnug.core.units import HOUR, STEP
from kubesnug.features.commitments.decisions.costs import layers
from kubesnug.features.commitments.model import Advice, CommitmentPurchase, CommitmentRates, DemandCalendar
from kubesnug.features.commitments.reports import wording
from kubesnug.formats.pages.charts import INK, PALETTE, Chart
from kubesnug.formats.pages.pages import render

COLOURS = {
    "owned": PALETTE[1],
    "yearly": PALETTE[0],
    "monthly": PALETTE[4],
    "spot": PALETTE[3],
    "on_demand": PALETTE[2],
}
MOST_POINTS = 9_000  # a year, hour by hour


def as_page(advice: Advice) -> str:
    ways = {"Optimum": advice.optimum, "Resized each year": advice.resized, "Simple rule": advice.simple}
    orders = (advice.timeline, _busiest_first(advice.timeline))
    charts = {name: [_chart(order, advice.rates, way) for order in orders] for name, way in ways.items() if way}
    return render(__package__, "commit.html", advice=advice, wording=wording, charts=charts)


def _busiest_first(timeline: DemandCalendar) -> DemandCalendar:
    """Within each month, which shows for what share of it each layer is in use."""
    order = np.lexsort((-timeline.nodes, -timeline.owned, timeline.month))
    seconds = HOUR * timeline.hours[order]
    before, firsts = seconds.cumsum() - seconds, np.searchsorted(timeline.month, timeline.month)
    starts = timeline.starts[firsts] + before - before[firsts]
    return replace(
        timeline, starts=starts, hours=timeline.hours[order], nodes=timeline.nodes[order], owned=timeline.owned[order]
    )


def _chart(timeline: DemandCalendar, rates: CommitmentRates, purchase: CommitmentPurchase) -> Chart:
    start, length = timeline.starts[0], timeline.starts[-1] + HOUR * timeline.hours[-1] - timeline.starts[0]
    step = STEP if length <= STEP * MOST_POINTS / 4 else HOUR * math.ceil(length / HOUR / MOST_POINTS)
    edges = start + step * np.arange(math.ceil(round(length / step, 6)) + 1)
    axis = {"x0": f"{datetime.fromtimestamp(start, UTC):%Y-%m-%d %H:%M:%S}", "dx": 1000 * step, "mode": "lines"}
    traces: list[dict[str, object]] = [
        {
            "name": wording.NAMES[layer],
            "y": [value or 0 for value in _means(timeline, nodes, edges)],
            "stackgroup": "paid",
            "fillcolor": COLOURS[layer],
            "line": {"width": 0, "shape": "hv", "color": COLOURS[layer]},
        }
        for layer, nodes in layers(timeline, rates, purchase.yearly, purchase.monthly).items()
        if nodes.any()
    ]
    demand = _means(timeline, timeline.nodes, edges)
    # A curve that swings daily would paint over the layers at full width.
    swing = np.abs(np.diff(timeline.nodes)).sum() / max(timeline.nodes.max(), 1)
    traces.append(
        {"name": "Demand", "y": demand, "line": {"color": INK, "width": 1.5 if swing < 60 else 0.3, "shape": "hv"}}
    )
    layout = {"xaxis": {"type": "date"}, "yaxis": {"rangemode": "tozero"}, "hovermode": "x unified", "showlegend": True}
    return {"data": [trace | axis for trace in traces], "layout": layout}


def _means(timeline: DemandCalendar, values: Floats, edges: Floats) -> list[float | None]:
    """Between each pair of edges, or None where nothing is known. The last is repeated, to close its step."""
    times = np.column_stack([timeline.starts, timeline.starts + HOUR * timeline.hours]).ravel()

    def summed(amounts: Floats) -> list[float]:
        running = np.concatenate([[0], amounts.cumsum().repeat(2)[:-1]])
        return list(map(float, np.diff(np.interp(edges, times, running))))

    pairs = zip(summed(values * timeline.hours), summed(timeline.hours), strict=True)
    means = [round(total / hours, 2) if hours > 1e-6 else None for total, hours in pairs]
    return [*means, means[-1]]
