"""Advice as an HTML page, as JSON and for a terminal of 80 columns."""

import math
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.units import HOUR, STEP
from kubesnug.features.commitments.decisions.rules import layers
from kubesnug.features.commitments.model import (
    Advice,
    CommitmentBacktest,
    CommitmentPurchase,
    CommitmentRates,
    DemandCalendar,
)
from kubesnug.features.commitments.reports import wording
from kubesnug.formats.pages.charts import INK, PALETTE, Chart
from kubesnug.formats.pages.documents import json_text
from kubesnug.formats.pages.pages import render

COLOURS = {
    "owned": PALETTE[1],
    "yearly": PALETTE[0],
    "monthly": PALETTE[4],
    "spot": PALETTE[3],
    "on_demand": PALETTE[2],
}
MOST_POINTS = 9_000  # a year, hour by hour
FORMAT_VERSION = 1
DIGITS = 6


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


def as_json(advice: Advice) -> str:
    rates, (start, end) = advice.rates, wording.span(advice)
    document = {
        **_steady(advice.optimum),
        "simple": _steady(advice.simple),
        "uncommitted": _costs(advice.uncommitted),
        "resized_each_year": advice.resized and _changing(advice.resized),
        "backtest": advice.backtest and _backtest(advice.backtest),
        "prices": {
            **{rate: getattr(rates, rate) for rate in ("on_demand", "monthly", "yearly", "spot")},
            "spot_share_pct": round(100 * rates.spot_share, DIGITS),
            "currency": rates.currency or None,
            "guessed": list(rates.guessed),
        },
        "demand": {
            "from": start,
            "until": end,
            "hours": round(float(advice.month_hours.sum()), DIGITS),
            "missing_hours": round(wording.missing_hours(advice), DIGITS),
            "partial_months": advice.partial_months,
        },
        "notes": wording.notes(advice),
        "version": FORMAT_VERSION,
    }
    return json_text(document)


def _backtest(backtest: CommitmentBacktest) -> dict[str, object]:
    return {
        "from": backtest.advice.months[0],
        "advice": _changing(backtest.advice),
        "simple": _changing(backtest.simple),
        "uncommitted": _costs(backtest.uncommitted),
        "hindsight": _changing(backtest.hindsight),
    }


def _steady(purchase: CommitmentPurchase) -> dict[str, object]:
    return {"yearly": int(purchase.yearly[0]), "monthly": _by_month(purchase, purchase.monthly), **_costs(purchase)}


def _changing(purchase: CommitmentPurchase) -> dict[str, object]:
    return _steady(purchase) | {"yearly": _by_month(purchase, purchase.yearly)}


def _by_month(purchase: CommitmentPurchase, counts: Ints) -> dict[str, int]:
    return dict(zip(purchase.months, counts.tolist(), strict=True))


def _costs(purchase: CommitmentPurchase) -> dict[str, object]:
    return {
        "cost": round(purchase.cost, DIGITS),
        "cost_by_layer": {layer: round(float(costs.sum()), DIGITS) for layer, costs in purchase.costs.items()},
        "unused_node_hours": round(purchase.unused_node_hours, DIGITS),
    }


def as_text(advice: Advice) -> Group:
    parts: list[RenderableType] = [
        Text(wording.title(advice), "bold"),
        Text(f"{wording.scope(advice)}\n{wording.prices(advice)}"),
        Text(f"\n{wording.headline(advice)}\n", "bold"),
        _table(wording.ways(advice)),
        Text("\nNodes by month, as yearly + monthly:"),
        _table(wording.months(advice)),
    ]
    if backtest := advice.backtest:
        parts += [Text(), _table(wording.backtest_totals(backtest))]
        parts += [Text(f"\n{wording.backtest_verdict(backtest)} {wording.BACKTEST}")]
    if notes := wording.notes(advice):
        parts.append(Text("".join(f"\n{note}" for note in notes), "yellow"))
    return Group(*parts)


def _table(cells: wording.Table) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for at, header in enumerate(cells[0]):
        table.add_column(header, justify="right" if at else "left", overflow="fold")
    for row in cells[1:]:
        table.add_row(*map(Text, row))
    return table
