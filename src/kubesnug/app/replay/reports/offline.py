"""The figures of a job log that ran beside the workloads."""

from msgspec.structs import asdict

from kubesnug.app.replay.outcome import Comparison, Figures
from kubesnug.app.replay.reports.wording import FIGURES, written
from kubesnug.core.settings import Settings
from kubesnug.features.offline.model import Harm, OfflineFigures

MODEL = (
    "Each job is one pod, held to its CPU limit, and an eviction loses all its work. By demand, online pods are "
    "overloaded whenever online and offline demand together exceed a node. By weight, offline pods count only with "
    "the CPU that their least cgroup weight would win. All other figures are of the online pods alone."
)
LABELS = {
    "cpu_utilisation_pct": "CPU utilisation",
    "cpu_utilisation_kept_pct": "CPU utilisation, less lost work",
    "jobs": "Jobs submitted",
    "finished": "Jobs finished",
    "running": "Jobs still running",
    "waiting": "Jobs still waiting",
    "too_large": "Jobs larger than any node",
    "evictions": "Evictions",
    "finished_core_hours": "Core-hours finished",
    "running_core_hours": "Core-hours still running",
    "lost_core_hours": "Core-hours lost",
    "squeezed_pct": "CPU withheld by squeezes",
}


def as_record(online: Figures, offline: OfflineFigures, settings: Settings) -> dict[str, object]:
    record: dict[str, object] = {name: round(getattr(offline, name), 2) for name in LABELS}
    for way, harm in _ways(offline).items():
        rounded = {name: round(value, FIGURES[name][1]) for name, value in asdict(harm).items()}
        record[f"by_{way}"] = rounded | {"within_budget": online.beside(harm).within_budget(settings)}
    return record


def columns(comparison: Comparison) -> dict[str, dict[str, str]]:
    """Written figures, by policy and label."""
    return {
        policy: _column(outcome.figures, outcome.offline, comparison.settings)
        for policy, outcome in comparison.outcomes.items()
        if outcome.offline
    }


def _column(online: Figures, offline: OfflineFigures, settings: Settings) -> dict[str, str]:
    column = {
        label: format(getattr(offline, name), ".1f" if name.endswith("_pct") else ",.0f") + "%" * name.endswith("_pct")
        for name, label in LABELS.items()
    }
    for way, harm in _ways(offline).items():
        together = online.beside(harm)
        column |= {f"{FIGURES[name][0]}, by {way}": written(together, name) for name in Harm.__struct_fields__}
        column[f"Within budget, by {way}"] = "yes" if together.within_budget(settings) else "no"
    return column


def _ways(offline: OfflineFigures) -> dict[str, Harm]:
    return {"demand": offline.by_demand, "weight": offline.by_weight}
