"""A comparison for a terminal of 80 columns."""

from collections.abc import Callable, Iterator, Mapping

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from kubesnug.app.replay.outcome import Comparison, Figures, FleetFigures
from kubesnug.app.replay.reports import offline, wording
from kubesnug.core.text import printable
from kubesnug.features.nodes.settings import FleetSettings

COST = {
    "cost": "Cost\n{currency}",
    "waste": "Waste\n{currency}",
    "cost_over_floor": "Cost\n/ floor",
    "moves_per_workload_day": "Moves\n/ day",
    "resizes_per_workload_day": "Resizes\n/ day",
}
RISK = {
    "cpu_overload_pct": "CPU\noverload",
    "memory_overload_pct": "Memory\noverload",
    "cpu_contended_pct": "CPU\ncontention",
    "worst_workload_overload_pct": "Worst\nworkload",
}


def as_text(comparison: Comparison) -> Group:
    scenario, settings = comparison.scenario, comparison.settings
    cost = _table(comparison, COST, "Honest\nrequests", lambda figures: figures.honest_requests)
    any_figures = next(iter(comparison.outcomes.values())).figures
    cost.add_row("floor", wording.written(any_figures, "floor"), style="dim")
    risk = _table(comparison, RISK, "Within\nbudget", lambda figures: figures.within_budget(settings))
    title = printable(wording.title(scenario))
    names = " ".join(f"{name} {meaning}" for name, meaning in wording.policies(comparison).items())
    notes = [
        f"{wording.costs(scenario)} Moves and resizes are per workload. {wording.HONEST}",
        wording.budget(settings),
    ]
    return Group(
        Text(title, "bold"),
        Text(wording.scope(scenario) + "\n"),
        cost,
        Text(),
        risk,
        *_beyond_columns(comparison),
        Text(f"\n{wording.headline(comparison)}\n", "bold"),
        *_fleet(comparison),
        *_offline(comparison),
        *(Text(f"{note}\n", "dim") for note in (names, *notes)),
        Text(" ".join(wording.caveats(comparison)), "dim"),
    )


def _beyond_columns(comparison: Comparison) -> Iterator[Text]:
    """The causes of a "no" that the table has no room for."""
    for policy, outcome in comparison.outcomes.items():
        for name in (each for each in outcome.figures.over_budget(comparison.settings) if each not in RISK):
            yield Text(f"{wording.FIGURES[name][0]} with {policy}: {wording.written(outcome.figures, name)}", "red")


def _fleet(comparison: Comparison) -> Iterator[Table | Text]:
    """Only where the settings make it more than a detail."""
    fleet, usual = comparison.settings.of(FleetSettings), FleetSettings()
    if (fleet.arrival, fleet.removal, fleet.replay) != (usual.arrival, usual.removal, usual.replay):
        table = Table("Beside the cost", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for policy in comparison.outcomes:
            table.add_column(policy, justify="right", overflow="fold")
        for name in FleetFigures.__struct_fields__:
            cells = (f"{round(getattr(each.fleet, name), 2):,}" for each in comparison.outcomes.values())
            table.add_row(name.replace("_", " ").capitalize(), *cells)
        yield from (table, Text())


def _offline(comparison: Comparison) -> Iterator[Table | Text]:
    if columns := offline.columns(comparison):
        table = Table("Offline work", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for policy in columns:
            table.add_column(policy, justify="right", overflow="fold")
        for label in next(iter(columns.values())):
            table.add_row(label, *(column[label] for column in columns.values()))
        yield from (table, Text(f"\n{offline.MODEL}\n", "dim"))


def _table(
    comparison: Comparison, columns: Mapping[str, str], question: str, answer: Callable[[Figures], bool]
) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("Policy", overflow="fold")
    for header in (*columns.values(), question):
        header = header.format(currency=printable(comparison.scenario.currency)).rstrip()
        table.add_column(Text(header), justify="right", no_wrap=True)
    for policy, outcome in comparison.outcomes.items():
        over = outcome.figures.over_budget(comparison.settings)
        cells = [Text(wording.written(outcome.figures, name), "red" if name in over else "") for name in columns]
        table.add_row(Text(policy), *cells, Text("yes", "green") if answer(outcome.figures) else Text("no", "red"))
    return table
