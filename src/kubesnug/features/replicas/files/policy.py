"""A ReplicaPolicy from a YAML file, for a backtest."""

from pathlib import Path

from msgspec.structs import fields

from kubesnug.core.errors import InputError
from kubesnug.features.replicas.kube.policy import (
    BadFieldError,
    PolicySpec,
    PredictionSpec,
    Replicas,
    ScheduleSpec,
    TiersSpec,
    scaling_of,
)
from kubesnug.features.replicas.model import POLICY_KIND
from kubesnug.features.replicas.settings import ReplicaSettings
from kubesnug.features.sizing.kube.workloads.schema import Reference
from kubesnug.formats.yaml.convert import choose, convert
from kubesnug.formats.yaml.document import Value, read_documents

# A load file has units of its own, so the target and the capacity come from the command line.
REPLAYED = {
    "min_replicas": Replicas,
    "max_replicas": Replicas,
    "startup": str,
    "schedule": ScheduleSpec,
    "tiers": TiersSpec,
}
REPLAYED_RULES = {"tolerance": str, "stabilizationWindowSeconds": int, "selectPolicy": str}


def read_policy(path: Path) -> PolicySpec:
    policies = [each for each in read_documents(path) if each.get("kind").data == POLICY_KIND]
    if len(policies) != 1:
        raise InputError(path, f"must hold one object of kind {POLICY_KIND}, but holds {len(policies)}")
    names = {field.encode_name: field.name for field in fields(PolicySpec)}
    given = {choose(key, names, "key", value): value for key, value in policies[0].get("spec").entries().items()}
    parts = {name: convert(given[name], kind) for name, kind in REPLAYED.items() if name in given}
    if "prediction" in given:
        parts["prediction"] = PredictionSpec(convert(given["prediction"].get("enabled"), bool, True))
    if "behavior" in given:
        parts["behavior"] = {way: _scaling_rules(rules) for way, rules in given["behavior"].entries().items()}
    spec = PolicySpec(Reference("", ""), **parts)
    try:
        scaling_of(spec, ReplicaSettings())
    except BadFieldError as error:
        raise InputError(path, str(error)) from None
    return spec


def _scaling_rules(rules: Value) -> dict[str, object]:
    return {key: convert(value, REPLAYED_RULES[key]) for key, value in rules.entries().items() if key in REPLAYED_RULES}
