"""What the annotations of a settings struct say, for the reader and the manual alike."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import NODEFAULT, inspect

from kubesnug.core.notation import format_duration, parse_duration, parse_percent, parse_quantity, quote
from kubesnug.core.units import CPU, MEMORY, Amount, format_amount

Group = inspect.StructType | inspect.NamedTupleType
Number = inspect.FloatType | inspect.IntType


class FieldType(NamedTuple):
    type: inspect.Type
    notation: str = ""
    description: str = ""

    @classmethod
    def of(cls, info: inspect.Type) -> "FieldType":
        if not isinstance(info, inspect.Metadata):
            return cls(info)
        return cls(
            info.type, (info.extra or {}).get("notation", ""), (info.extra_json_schema or {}).get("description", "")
        )


class SettingField(NamedTuple):
    name: str
    key: str
    kind: FieldType
    default: Any  # NODEFAULT when it must be given


def members(group: Group, defaults: Any = NODEFAULT) -> list[SettingField]:
    """A group's fields. Their defaults come from `defaults`, an instance of the group, when there is one."""
    found = []
    for field in group.fields:
        default = field.default if field.default_factory is NODEFAULT else field.default_factory()
        kind = FieldType(inspect.FloatType(ge=0), field.name) if group.cls is Amount else FieldType.of(field.type)
        found.append(SettingField(field.name, field.encode_name, kind, getattr(defaults, field.name, default)))
    return found


def _parse_number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{quote(text)} is not a number")
    return number


def _parse_memory(text: str) -> float:
    size = parse_quantity(text)
    if text.strip().endswith("m"):
        raise ValueError(f"{quote(text)} means thousandths of a byte; write Mi for mebibytes")
    return size


class Notation(NamedTuple):
    parse: Callable[[str], float]
    write: Callable[[float], str]


NOTATIONS = {
    "": Notation(_parse_number, lambda number: f"{number:.10g}"),
    "percent": Notation(parse_percent, lambda percent: f"{percent:g}%"),
    "duration": Notation(parse_duration, format_duration),
    "cpu": Notation(parse_quantity, lambda cores: format_amount(CPU, cores)),
    "memory": Notation(_parse_memory, lambda size: format_amount(MEMORY, size)),
}


def describe_range(number: Number, notation: str) -> str:
    bounds = {"above": number.gt, "at least": number.ge, "below": number.lt, "at most": number.le}
    write = NOTATIONS[notation].write
    return " and ".join(
        f"{words} {write(bound) if bound else 0}" for words, bound in bounds.items() if bound is not None
    )
