"""Settings from a YAML file and from the command line."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from kubesnug.app.settings import AllSettings
from kubesnug.core.errors import InputError
from kubesnug.core.scoring import POLICIES, ScoringPolicy
from kubesnug.formats.yaml.convert import choose, convert
from kubesnug.formats.yaml.document import Value, read_document


def read_settings(path: Path) -> AllSettings:
    return _with_value(AllSettings(), [], read_document(path))


def salvage_settings(path: Path) -> tuple[AllSettings, list[str]]:
    """With defaults in place of the values that are wrong, and what is wrong with those."""
    settings, faults = AllSettings(), []

    def take(value: Value, keys: Sequence[str]) -> None:
        nonlocal settings
        try:
            settings = _with_value(settings, keys, value)
        except InputError as error:
            if not (isinstance(value.data, dict) and value.data):
                faults.append(str(error))
                return
            for key, each in value.entries().items():
                take(each, [*keys, key])

    take(read_document(path), [])
    return settings, faults


def with_flag(settings: AllSettings, flag: str, text: str, path: Sequence[str] = ()) -> AllSettings:
    """Set the field at `path`, or the one that a flag such as --cpu-risk is named after, with a file's checks."""
    return _with_value(settings, path or [flag], Value(flag, text))


def with_scoring(settings: AllSettings, scoring: Sequence[ScoringPolicy], source: object) -> AllSettings:
    try:
        return replace(settings, scoring=tuple(scoring))
    except ValueError as error:
        raise InputError(source, str(error)) from error


def read_score(text: str, flag: str, configured: Mapping[str, ScoringPolicy]) -> ScoringPolicy:
    """Read NAME[=WEIGHT]. A policy that is already configured keeps its arguments."""
    name, has_weight, weight = text.partition("=")
    value = Value(flag, None, path=name)
    policy = choose(name, POLICIES, "policy", Value(flag, name))()
    given = {"weight": value.holding(weight)} if has_weight else {}
    scored: ScoringPolicy = convert(value.holding(given), type(policy), configured.get(policy.name, policy))
    return scored


def _with_value(settings: AllSettings, keys: Sequence[str], value: Value) -> AllSettings:
    for key in reversed(keys):
        value = value.holding({key: value})
    changed: AllSettings = convert(value, AllSettings, settings)
    return changed
