"""Advice as an HTML page, as JSON and for a terminal of 80 columns."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime

import numpy as np
from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from kubesnug.core.arrays import Floats, Ints
from kubesnug.core.units import DAY, HOUR, STEP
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
    "three_year": PALETTE[11],
    "yearly": PALETTE[0],
    "monthly": PALETTE[4],
    "spot": PALETTE[3],
    "on_demand": PALETTE[2],
}
MOST_POINTS = 9_000
LONGEST_BY_HOUR = 120 * DAY  # beyond this, daily swings run together
SHARES = 200
DEMAND = "Demand"
FORMAT_VERSION = 1
DIGITS = 6


def as_page(advice: Advice) -> str:
    charts = {
        name: [_by_share(advice, way), _over_time(advice.timeline, advice.rates, way)]
        for name, way in wording.named_ways(advice).items()
    }
    return render(__package__, "commit.html", advice=advice, wording=wording, charts=charts)


def _by_share(advice: Advice, purchase: CommitmentPurchase) -> Chart:
    """One month's hours, the busiest first. It opens at the last whole month, and a menu has the others."""
    timeline, shares = advice.timeline, np.linspace(0, 100, SHARES + 1)
    curves = _curves(timeline, advice.rates, purchase)
    by_month = []
    for spans in np.split(np.arange(len(timeline.month)), np.flatnonzero(np.diff(timeline.month)) + 1):
        order = spans[np.lexsort((-timeline.owned[spans], -timeline.nodes[spans]))]
        reached = 100 * timeline.hours[order].cumsum() / timeline.hours[order].sum()
        at = order[np.searchsorted(reached, shares + 50 / SHARES).clip(max=len(order) - 1)]
        by_month.append([nodes[at].round(2).tolist() for nodes in curves.values()])
    whole = [at for at, month in enumerate(timeline.months) if month not in advice.partial_months]
    first = whole[-1] if whole else int(advice.month_hours.argmax())
    buttons = [
        {"label": month, "method": "restyle", "args": [{"y": values}]}
        for month, values in zip(timeline.months, by_month, strict=True)
    ]
    menu = {"buttons": buttons, "active": first, "x": 1, "xanchor": "right", "y": 1, "bgcolor": "#fff"}
    layout = {
        "xaxis": {"range": [0, 100], "ticksuffix": "%", "title": {"text": "Share of the month's hours"}},
        "updatemenus": [menu | {"font": {"color": "#24323d"}}],
    }
    return _chart(dict(zip(curves, by_month[first], strict=True)), {"x0": 0, "dx": 100 / SHARES}, layout, 1.5)


def _over_time(timeline: DemandCalendar, rates: CommitmentRates, purchase: CommitmentPurchase) -> Chart:
    start, length = timeline.starts[0], timeline.starts[-1] + HOUR * timeline.hours[-1] - timeline.starts[0]
    step = STEP if length <= STEP * MOST_POINTS / 4 else HOUR * math.ceil(length / HOUR / MOST_POINTS)
    step = max(step, DAY) if length > LONGEST_BY_HOUR else step
    edges = start + step * np.arange(math.ceil(round(length / step, 6)) + 1)
    axis = {"x0": f"{datetime.fromtimestamp(start, UTC):%Y-%m-%d %H:%M:%S}", "dx": 1000 * step}
    curves = {name: _means(timeline, nodes, edges) for name, nodes in _curves(timeline, rates, purchase).items()}
    # A curve that swings daily would paint over the layers at full width.
    swing = np.abs(np.diff([each or 0 for each in curves[DEMAND]])).sum() / max(timeline.nodes.max(), 1)
    return _chart(curves, axis, {"xaxis": {"type": "date"}}, 1.5 if swing < 60 else 0.3)


def _curves(timeline: DemandCalendar, rates: CommitmentRates, purchase: CommitmentPurchase) -> dict[str, Floats]:
    used = {layer: nodes for layer, nodes in layers(timeline, rates, purchase.held).items() if nodes.any()}
    return used | {DEMAND: timeline.nodes}


def _chart(
    curves: Mapping[str, list[float | None]], axis: Mapping[str, object], layout: Mapping[str, object], width: float
) -> Chart:
    traces: list[dict[str, object]] = [
        {
            "name": wording.NAMES[layer],
            "y": [value or 0 for value in values],
            "stackgroup": "paid",
            "fillcolor": COLOURS[layer],
            "line": {"width": 0, "shape": "hv", "color": COLOURS[layer]},
        }
        for layer, values in curves.items()
        if layer != DEMAND
    ]
    traces.append({"name": DEMAND, "y": curves[DEMAND], "line": {"color": INK, "width": width, "shape": "hv"}})
    nodes = {"rangemode": "tozero", "title": {"text": "Nodes"}}
    shared = {"yaxis": nodes, "hovermode": "x unified", "showlegend": True}
    return {"data": [{**trace, **axis, "mode": "lines"} for trace in traces], "layout": {**shared, **layout}}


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
        "held": {term: _by_month(advice.optimum, counts) for term, counts in advice.optimum.held.items()},
        "bought": {term: _by_month(advice.optimum, counts) for term, counts in wording.bought(advice).items()},
        "buy_now": advice.now._asdict() | {"committed": round(wording.committed(advice), DIGITS)},
        "withheld": list(advice.withheld),
        "simple": _steady(advice.simple),
        "uncommitted": _costs(advice.uncommitted),
        "resized_each_year": advice.resized and _changing(advice.resized),
        "backtest": advice.backtest and _backtest(advice.backtest),
        "prices": {
            **{rate: getattr(rates, rate) for rate in ("on_demand", "monthly", "yearly", "three_year", "spot")},
            "spot_share_pct": round(100 * rates.spot_share, DIGITS),
            "currency": rates.currency or None,
            "source": rates.source or None,
            "guessed": list(rates.guessed),
        },
        "demand": {
            "from": start,
            "until": end,
            "hours": round(float(advice.month_hours.sum()), DIGITS),
            "missing_hours": round(wording.missing_hours(advice), DIGITS),
            "partial_months": advice.partial_months,
        },
        "notes": [*wording.notes(advice), *wording.outlasting(advice)],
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
    return _changing(purchase) | {"three_year": int(purchase.three_year[0]), "yearly": int(purchase.yearly[0])}


def _changing(purchase: CommitmentPurchase) -> dict[str, object]:
    return {term: _by_month(purchase, counts) for term, counts in purchase.held.items()} | _costs(purchase)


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
        Text(f"\n{wording.headline(advice)}\n\n{wording.order(advice)}\n", "bold"),
        _table(wording.ways(advice)),
        Text("\nThe nodes that the cheapest plan holds:"),
        _table(wording.months(advice)),
    ]
    if backtest := advice.backtest:
        parts += [Text(), _table(wording.backtest_totals(advice, backtest))]
        parts += [Text(f"\n{wording.backtest_verdict(advice, backtest)} {wording.BACKTEST}")]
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
