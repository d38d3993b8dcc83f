"""The sentences and tables that the terminal and the page share."""

from datetime import datetime

from kubesnug.core.text import printable
from kubesnug.core.units import HOUR
from kubesnug.features.commitments.decisions.timeline import summed
from kubesnug.features.commitments.model import MONTHS_PER_TERM, Advice, CommitmentBacktest, CommitmentPurchase

Table = list[list[str]]  # the first row is the header

NAMES = {"owned": "Owned", "yearly": "Yearly", "monthly": "Monthly", "spot": "Spot", "on_demand": "On demand"}
BACKTEST = "Each yearly count is sized on up to a year before it, and each monthly count on the month before."
MOST_MONTHS_NAMED = 4


def money(amount: float) -> str:
    return f"{amount:,.2f}"


def title(advice: Advice) -> str:
    return "Commitments for " + printable(advice.demand.name)


def span(advice: Advice) -> tuple[datetime, datetime]:
    demand = advice.demand
    return datetime.fromtimestamp(demand.starts[0], demand.zone), datetime.fromtimestamp(demand.ends[-1], demand.zone)


def missing_hours(advice: Advice) -> float:
    return float((advice.demand.starts[1:] - advice.demand.ends[:-1]).sum() / HOUR)


def scope(advice: Advice) -> str:
    (start, end), nodes = span(advice), advice.demand.nodes
    when = f"{start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M} ({advice.demand.zone})"
    return f"{when}: {advice.month_hours.sum():,.0f} hours, {_count(nodes.min())} to {_count(nodes.max())} nodes."


def prices(advice: Advice) -> str:
    rates = advice.rates
    stated = [
        f"{NAMES[layer].lower()} {price:g}{' (guessed)' * (layer in rates.guessed)}"
        for layer in ("on_demand", "monthly", "yearly", "spot")
        if (price := getattr(rates, layer))
    ]
    currency = f", in {rates.currency}" if rates.currency.isalpha() else ""
    spot = f" Up to {100 * rates.spot_share:g}% of the demand may run on spot." if rates.spot else ""
    return f"A node-hour{currency}: {', '.join(stated)}.{spot}"


def headline(advice: Advice) -> str:
    best = advice.optimum
    yearly, least, most = int(best.yearly[0]), int(best.monthly.min()), int(best.monthly.max())
    parts = [f"{yearly:,} by the year"] if yearly else []
    parts += [f"{f'{least:,} to ' * (least < most)}{most:,} by the month"] if most else []
    cost = money(best.cost) + " (with guessed prices)" * bool(advice.rates.guessed)
    if not parts:
        return f"No new commitment pays at these prices. The demand costs {cost}."
    against = (
        f"{_beside(best, advice.uncommitted)} no new commitment and {_beside(best, advice.simple)} the simple rule"
    )
    return f"Buy nodes: {' and '.join(parts)}. That costs {cost}, {against}."


def backtest_verdict(backtest: CommitmentBacktest) -> str:
    advice = backtest.advice
    against = (
        f"{_beside(advice, backtest.uncommitted)} no new commitment and {_beside(advice, backtest.hindsight)} hindsight"
    )
    return f"From {advice.months[0]} on, advice from earlier months would have cost {money(advice.cost)}, {against}."


def notes(advice: Advice) -> list[str]:
    rates = advice.rates
    guesses = [f"The {NAMES[layer].lower()} price is a guess: {basis}." for layer, basis in rates.guessed.items()]
    dear = [
        f"The {layer} price is not below the on-demand one, so it never pays. All prices are per node-hour."
        for layer in ("monthly", "yearly", "spot")
        if (getattr(rates, layer) or 0) >= rates.on_demand
    ]
    start, end = advice.demand.starts[0], advice.demand.ends[-1]
    outside = any(each.end <= start or each.start >= end for each in advice.owned)
    owned = ["An owned commitment lies outside the demand's dates, and is not counted."] if outside else []
    return [*guesses, *dear, *owned, *advice.demand.notes, *_coverage(advice)]


def ways(advice: Advice) -> Table:
    """The ways to buy side by side, with each layer's cost."""
    named = {"Optimum": advice.optimum, "Resized each year": advice.resized, "Simple rule": advice.simple}
    shown = {name: way for name, way in (named | {"Nothing new": advice.uncommitted}).items() if way}
    used = [layer for layer in NAMES if any(way.costs[layer].any() for way in shown.values())]
    labels = {layer: NAMES[layer] + " (guessed)" * (layer in advice.rates.guessed) for layer in used}
    return [
        ["Cost", *shown],
        *([label, *(money(way.costs[layer].sum()) for way in shown.values())] for layer, label in labels.items()),
        ["Total", *(money(way.cost) for way in shown.values())],
        ["Unused node-hours", *(f"{way.unused_node_hours:,.0f}" for way in shown.values())],
    ]


def months(advice: Advice) -> Table:
    """Counts are written as yearly + monthly."""
    named = {"Optimum": advice.optimum, "Resized": advice.resized, "Simple": advice.simple}
    means = summed(advice.timeline, advice.timeline.nodes) / advice.month_hours
    header, *rows = _by_month({name: way for name, way in named.items() if way})
    body = [[row[0], f"{mean:,.1f}", *row[1:]] for row, mean in zip(rows, means, strict=True)]
    return [[header[0], "Mean", *header[1:]], *body]


def backtest_months(backtest: CommitmentBacktest) -> Table:
    return _by_month({"Advice": backtest.advice, "Simple": backtest.simple, "Hindsight": backtest.hindsight})


def backtest_totals(backtest: CommitmentBacktest) -> Table:
    ways = (backtest.advice, backtest.simple, backtest.uncommitted, backtest.hindsight)
    return [
        ["Backtest", "Advice", "Simple rule", "Nothing new", "Hindsight"],
        ["Cost", *(money(way.cost) for way in ways)],
    ]


def _by_month(ways: dict[str, CommitmentPurchase]) -> Table:
    columns = [["Month", *next(iter(ways.values())).months]]
    for name, way in ways.items():
        columns.append(
            [name, *(f"{yearly} + {monthly}" for yearly, monthly in zip(way.yearly, way.monthly, strict=True))]
        )
        columns.append(["Cost", *map(money, way.month_costs)])
    return [list(row) for row in zip(*columns, strict=True)]


def _coverage(advice: Advice) -> list[str]:
    notes, partial, count = [], advice.partial_months, len(advice.timeline.months)
    if missing := missing_hours(advice):
        notes.append(f"Hours with no data ({_count(missing)}) are left out of every cost, not taken as zero demand.")
    if partial:
        named = ", ".join(partial[:MOST_MONTHS_NAMED]) + " and more" * (len(partial) > MOST_MONTHS_NAMED)
        notes.append(f"Only part of {named} has data. A commitment is costed for that part, and runs the whole month.")
    if count < MONTHS_PER_TERM and advice.optimum.yearly[0]:
        term = money(advice.optimum.yearly[0] * (advice.rates.yearly or 0) * 365 * 24)
        notes.append(
            f"The demand covers less than a year. The yearly nodes cost {term} in all, and pay only if it lasts."
        )
    if not advice.backtest:
        notes.append("There is no backtest: it needs a week of demand, and a later month.")
    return notes


def _beside(one: CommitmentPurchase, other: CommitmentPurchase) -> str:
    if money(one.cost) == money(other.cost):
        return "the same as"
    gap = abs(one.cost - other.cost)
    amount = f"{gap / other.cost:.1%}" if 0.001 * other.cost <= gap and other.cost else money(gap)
    return f"{amount} {'less' if one.cost < other.cost else 'more'} than"


def _count(number: float) -> str:
    return f"{number:,.2f}".rstrip("0").rstrip(".")
