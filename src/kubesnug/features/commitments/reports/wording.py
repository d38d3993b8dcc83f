"""The sentences and tables that the terminal and the page share."""

from collections.abc import Mapping
from datetime import datetime

from kubesnug.core.arrays import Ints
from kubesnug.core.text import printable
from kubesnug.core.units import HOUR
from kubesnug.features.commitments.decisions.schedule import purchases
from kubesnug.features.commitments.decisions.timeline import month_numbers, summed
from kubesnug.features.commitments.model import LONG_TERMS, Advice, CommitmentBacktest, CommitmentPurchase

Table = list[list[str]]  # the first row is the header

NAMES = {
    **{"owned": "Owned", "three_year": "Three-year", "yearly": "Yearly", "monthly": "Monthly"},
    **{"spot": "Spot", "on_demand": "On demand"},
}
LENGTHS = {"three_year": "for three years", "yearly": "by the year", "monthly": "by the month"}
BACKTEST = "Each month, it buys what this command would have said to buy then, from earlier months alone."
MOST_MONTHS_NAMED = 4
HOURS_PER_MONTH = 730


def money(amount: float, advice: Advice | None = None) -> str:
    """With its currency, unless a table's header gives that."""
    return f"{amount:,.2f}" + (f" {currency(advice)}" if advice else "")


def currency(advice: Advice) -> str:
    return printable(advice.rates.currency) or "USD"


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
    rates, demand = advice.rates, advice.demand
    stated = [
        f"{NAMES[layer].lower()} {price:.5g}{' (guessed)' * (layer in rates.guessed)}"
        for layer in ("on_demand", "monthly", "yearly", "three_year", "spot")
        if (price := getattr(rates, layer))
    ]
    machine = " in ".join(filter(None, (demand.instance_type, demand.region)))
    source = f" Source: {rates.source}, for {printable(machine)}." if rates.source else ""
    spot = f" Up to {100 * rates.spot_share:g}% of the demand may run on spot." if rates.spot else ""
    return f"A node-hour, in {currency(advice)}: {', '.join(stated)}.{source}{spot}"


def headline(advice: Advice) -> str:
    best = advice.optimum
    cost = money(best.cost, advice) + " (with guessed prices)" * bool(advice.rates.guessed)
    if not (held := _nodes({term: (int(counts.min()), int(counts.max())) for term, counts in best.held.items()})):
        why = (
            "This is too little demand to commit to." if advice.withheld else "No new commitment pays at these prices."
        )
        return f"{why} The demand costs {cost}."
    against = (
        f"{_beside(best, advice.uncommitted)} no new commitment and {_beside(best, advice.simple)} the simple rule"
    )
    found = f"Cheapest plan, in nodes: {held}. Over these months it costs {cost}, {against}."
    return " ".join([found, *outlasting(advice)])


def outlasting(advice: Advice) -> list[str]:
    """The plan's saving holds only if the demand goes on, so this stands beside it."""
    numbers = month_numbers(advice.timeline)
    later = sum(
        HOURS_PER_MONTH
        * (getattr(advice.rates, term) or 0)
        * (new @ (numbers + LONG_TERMS[term] - numbers[-1] - 1).clip(0))
        for term, new in bought(advice).items()
    )
    return [f"The plan's terms outlast the demand. They cost {money(later, advice)} more, used or not."] * bool(later)


def order(advice: Advice) -> str:
    nodes = _nodes({term: (count, count) for term, count in advice.now._asdict().items()})
    if not nodes:
        return "To buy now: nothing."
    return f"To buy now, if the demand goes on as it ended: {nodes}. That commits {money(committed(advice), advice)}."


def committed(advice: Advice) -> float:
    """All that the order will be paid for, used or not."""
    months = {**LONG_TERMS, "monthly": 1}
    each = {term: (getattr(advice.rates, term) or 0) * HOURS_PER_MONTH * length for term, length in months.items()}
    return float(sum(count * each[term] for term, count in advice.now._asdict().items()))


def backtest_verdict(advice: Advice, backtest: CommitmentBacktest) -> str:
    way = backtest.advice
    against = f"{_beside(way, backtest.uncommitted)} no new commitment and {_beside(way, backtest.hindsight)} hindsight"
    return f"From {way.months[0]} on, following the advice would have cost {money(way.cost, advice)}, {against}."


def notes(advice: Advice) -> list[str]:
    rates, days = advice.rates, _count(advice.month_hours.sum() / 24)
    withheld = [
        f"{NAMES[term]} terms are left out: they need {needed} days of demand, and there are {days}."
        for term, needed in advice.withheld.items()
    ]
    guesses = [f"The {NAMES[layer].lower()} price is a guess: {basis}." for layer, basis in rates.guessed.items()]
    dear = [
        f"The {NAMES[layer].lower()} price is not below the on-demand one, so it never pays. "
        "All prices are per node-hour."
        for layer in (*LENGTHS, "spot")
        if (getattr(rates, layer) or 0) >= rates.on_demand
    ]
    start, end = advice.demand.starts[0], advice.demand.ends[-1]
    cases = {
        "If the demand is today's nodes, give kubesnug's saving with --saving, so that no waste is locked in.": (
            not advice.demand.after_savings and (advice.now.yearly or advice.now.three_year)
        ),
        "An owned commitment lies outside the demand's dates, and is in no cost.": any(
            each.end <= start or each.start >= end for each in advice.owned
        ),
        "Prices are taken to be in USD. Name another currency with --currency.": not rates.currency,
    }
    found = [note for note, holds in cases.items() if holds]
    return [*withheld, *guesses, *dear, *advice.demand.notes, *_coverage(advice), *found]


def named_ways(advice: Advice) -> dict[str, CommitmentPurchase]:
    named = {"Cheapest plan": advice.optimum, "Resized each year": advice.resized, "Simple rule": advice.simple}
    return {name: way for name, way in named.items() if way}


def ways(advice: Advice) -> Table:
    """The ways to buy side by side, with each layer's cost."""
    shown = named_ways(advice) | {"Nothing new": advice.uncommitted}
    used = [layer for layer in NAMES if any(way.costs[layer].any() for way in shown.values())]
    labels = {layer: NAMES[layer] + " (guessed)" * (layer in advice.rates.guessed) for layer in used}
    return [
        [f"Cost, {currency(advice)}", *shown],
        *([label, *(money(way.costs[layer].sum()) for way in shown.values())] for layer, label in labels.items()),
        ["Total", *(money(way.cost) for way in shown.values())],
        ["Unused node-hours", *(f"{way.unused_node_hours:,.0f}" for way in shown.values())],
    ]


def months(advice: Advice) -> Table:
    """The cheapest plan: the nodes that it holds, with those that it buys in that month."""
    best, begun = advice.optimum, bought(advice)
    means = summed(advice.timeline, advice.timeline.nodes) / advice.month_hours
    columns = [["Month", *best.months], ["Mean demand", *(f"{mean:,.1f}" for mean in means)]]
    for term, held in best.held.items():
        if held.any():
            new = begun.get(term, 0 * held)
            columns.append([NAMES[term], *(f"(buy {b}) " * bool(b) + f"{h}" for h, b in zip(held, new, strict=True))])
    columns.append([f"Cost, {currency(advice)}", *map(money, best.month_costs)])
    return [list(row) for row in zip(*columns, strict=True)]


def bought(advice: Advice) -> dict[str, Ints]:
    return {term: purchases(advice.timeline, advice.optimum.held[term], length) for term, length in LONG_TERMS.items()}


def backtest_months(advice: Advice, backtest: CommitmentBacktest) -> Table:
    columns = [["Month", *backtest.advice.months]]
    for name, way in {"Advice": backtest.advice, "Simple": backtest.simple, "Hindsight": backtest.hindsight}.items():
        columns.append([name, *(" + ".join(map(str, each)) for each in zip(*way.held.values(), strict=True))])
        columns.append([currency(advice), *map(money, way.month_costs)])
    return [list(row) for row in zip(*columns, strict=True)]


def backtest_totals(advice: Advice, backtest: CommitmentBacktest) -> Table:
    ways = (backtest.advice, backtest.simple, backtest.uncommitted, backtest.hindsight)
    return [
        [f"From {backtest.advice.months[0]}", "Advice", "Simple rule", "Nothing new", "Hindsight"],
        [f"Cost, {currency(advice)}", *(money(way.cost) for way in ways)],
    ]


def _nodes(ranges: Mapping[str, tuple[int, int]]) -> str:
    parts = [f"{f'{low:,} to ' * (low < high)}{high:,} {LENGTHS[term]}" for term, (low, high) in ranges.items() if high]
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))


def _coverage(advice: Advice) -> list[str]:
    notes, partial = [], advice.partial_months
    if missing := missing_hours(advice):
        notes.append(f"Hours with no data ({_count(missing)}) are left out of every cost, not taken as zero demand.")
    if partial and any(counts.any() for counts in advice.optimum.held.values()):
        named = ", ".join(partial[:MOST_MONTHS_NAMED]) + " and more" * (len(partial) > MOST_MONTHS_NAMED)
        notes.append(f"Only part of {named} has data. A commitment is costed for that part, and runs the whole month.")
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
