"""What the terminal, the JSON and the page all say about a replay."""

from datetime import UTC, datetime

from kubesnug.app.replay.outcome import Comparison, Figures, budgets
from kubesnug.app.replay.scenario import Scenario
from kubesnug.core.settings import Settings
from kubesnug.core.text import counted, printable
from kubesnug.core.units import STEPS_PER_DAY
from kubesnug.features.nodes.settings import FleetSettings

COARSE = "The model is coarse: it only estimates bursts within 5 minutes, and scores pods' places once in each step."
GENERATED = "This cluster and its prices are generated, not measured."
REIMPLEMENTED = "vpa, krr and thresholds follow those tools' default rules; they are not the tools' own programs."
SPOT = "Spot prices are guessed, and the baselines buy no spot nodes."
OVERFLOW = "The prices of overflow are guessed, unless the settings give them."
FLOOR = (
    "The floor is the least that serving this use could cost, if nodes could be bought in fractions. "
    "Waste is the cost above it."
)
HONEST = (
    "Requests are honest when they add up to at least what is used, and pods are above their own at most a quarter "
    "of the time."
)
POLICIES = {
    "pooled": "is kubesnug with your settings",
    "declared": "keeps the requests that the workloads' owners wrote, as plain Kubernetes does",
    "vpa": "sets requests as the Vertical Pod Autoscaler would",
    "krr": "sets requests as Robusta's KRR recommends",
    "thresholds": "fills nodes up to fixed levels of use",
}
OTHER_POLICY = "is kubesnug with that score alone choosing the nodes"

# Each figure's label, and the decimals that it is reported to.
FIGURES = {
    "cost": ("Cost", 2),
    "floor": ("Floor", 2),
    "waste": ("Waste", 2),
    "cost_over_floor": ("Cost over floor", 3),
    "cpu_overload_pct": ("CPU overload", 4),
    "memory_overload_pct": ("Memory overload", 4),
    "cpu_contended_pct": ("CPU contention", 3),
    "cpu_unserved_pct": ("Unserved CPU", 4),
    "memory_unserved_pct": ("Unserved memory", 4),
    "worst_workload_overload_pct": ("Worst workload's overload", 2),
    "moves_per_workload_day": ("Moves per workload-day", 3),
    "resizes_per_workload_day": ("Resizes per workload-day", 3),
    "cpu_requested_over_used": ("CPU requested over used", 3),
    "memory_requested_over_used": ("Memory requested over used", 3),
    "cpu_above_request_pct": ("Time above CPU request", 1),
    "memory_above_request_pct": ("Time above memory request", 1),
    "cpu_utilisation_pct": ("CPU utilisation", 1),
    "memory_utilisation_pct": ("Memory utilisation", 1),
}


def written(figures: Figures, name: str) -> str:
    value = getattr(figures, name)
    if name.endswith("_pct"):
        return f"{round(value, FIGURES[name][1]):g}%"
    return f"{value:,.2f}" + ("x" if "_over_" in name else "")


def scored_span(scenario: Scenario) -> tuple[datetime, datetime]:
    start, end = scenario.time_of(scenario.first_scored), scenario.time_of(len(scenario.usage))
    return datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(end, UTC)


def title(scenario: Scenario) -> str:
    return f"Replay of {'a generated cluster' if scenario.generated else scenario.name}"


def scope(scenario: Scenario) -> str:
    start = f"{scored_span(scenario)[0]:%Y-%m-%d %H:%M} UTC"
    return f"{counted(len(scenario.workloads), 'workload')}, {_days(scenario)} from {start}"


def policies(comparison: Comparison) -> dict[str, str]:
    """What follows each name in a sentence."""
    return {name: f"{POLICIES.get(name, OTHER_POLICY)}." for name in comparison.outcomes}


def currency(scenario: Scenario) -> str:
    return printable(scenario.currency) or "the catalog's currency"


def costs(scenario: Scenario) -> str:
    return f"Costs are in {currency(scenario)}, for {_days(scenario)}. {FLOOR}"


def budget(settings: Settings) -> str:
    most = budgets(settings)
    risks = f"{settings.cpu_risk:g}% for CPU and {settings.memory_risk:g}% for memory"
    return (
        f"Overload is the share of pod time on a node with more demand than it can serve. "
        f"Its budget, the most that you allow with --cpu-risk and --memory-risk, is {risks}. "
        f"Contention counts CPU overload by the second, and its budget is {settings.cpu_contention:g}%. "
        f"Unserved CPU is the share of demand that was not served, and may be {most['cpu_unserved_pct']:g}%. "
        f"The worst workload is the one with the most overload, which may be {most['worst_workload_overload_pct']:g}%."
    )


def headline(comparison: Comparison) -> str:
    """The first policy's cost beside the others', and whether it kept to the budget."""
    (name, first), *others = ((name, outcome.figures) for name, outcome in comparison.outcomes.items())
    gaps = [f"{_gap(first.cost, figures.cost)} {other}" for other, figures in others]
    name = "kubesnug (pooled)" if name == "pooled" else name
    cost = _listed(gaps) if gaps else f"{first.cost_over_floor:.2f} times the floor"
    over = [FIGURES[figure][0] for figure in first.over_budget(comparison.settings)]
    missed = _listed([label if label.startswith("CPU") else label[0].lower() + label[1:] for label in over])
    return f"{name} costs {cost}. It {f'is over budget on {missed}' if over else 'stays within budget'}."


def caveats(comparison: Comparison) -> list[str]:
    compared = not {"vpa", "krr", "thresholds"}.isdisjoint(comparison.outcomes)
    tried = comparison.settings.of(FleetSettings).replay
    guesses = [SPOT] * bool(tried.spot) + [OVERFLOW] * bool(tried.overflow)
    return [GENERATED] * comparison.scenario.generated + [COARSE] + [REIMPLEMENTED] * compared + guesses


def _days(scenario: Scenario) -> str:
    return counted(round((len(scenario.usage) - scenario.first_scored) / STEPS_PER_DAY, 2), "day")


def _gap(cost: float, other: float) -> str:
    percent = round(100 * (cost / other - 1))
    return f"{abs(percent)}% {'less' if percent < 0 else 'more'} than" if percent else "about the same as"


def _listed(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))
