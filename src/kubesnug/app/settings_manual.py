"""Writes the tables of docs/settings.md: `python -m kubesnug.app.settings_manual docs/settings.md`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import NODEFAULT, inspect
from msgspec.structs import replace

from kubesnug.app.settings import AllSettings
from kubesnug.core.fields import LARGEST
from kubesnug.core.scoring import POLICIES, Scoring
from kubesnug.formats.yaml.schema import NOTATIONS, FieldType, Group, Number, describe_range, members

MARKER = "<!-- The rest is written by: python -m kubesnug.app.settings_manual docs/settings.md -->"
_NOUNS = {"": "number", "percent": "percentage", "duration": "duration", "cpu": "cores", "memory": "bytes"}


def with_tables(page: str) -> str:
    sections = [page.partition(MARKER)[0] + MARKER, "## Keys", table(AllSettings), "## Keys of a scoring policy"]
    sections.append(table(Scoring))
    for name, policy in POLICIES.items():
        if len(policy.__struct_fields__) > len(Scoring.__struct_fields__):
            sections += [f"### {name}", table(policy, leave_out=Scoring.__struct_fields__)]
    return "\n\n".join(sections) + "\n"


def table(struct: type, leave_out: tuple[str, ...] = ()) -> str:
    rows = [row for row in _rows("", FieldType.of(inspect.type_info(struct)), NODEFAULT) if row[0] not in leave_out]
    lines = [f"| `{key}` | {default} | {takes} | {meaning} |" for key, default, takes, meaning in rows]
    return "\n".join(["| Key | Default | Takes | Meaning |", "|---|---|---|---|", *lines])


def _rows(key: str, kind: FieldType, default: Any) -> Iterator[tuple[str, str, str, str]]:
    if isinstance(kind.type, Group):
        for member in members(kind.type, default):
            described = member.kind._replace(description=member.kind.description or kind.description)
            yield from _rows(f"{key}.{member.key}".lstrip("."), described, member.default)
        return
    if not kind.description:
        raise TypeError(f"the setting {key} has no description")
    yield key, "" if default in (NODEFAULT, None) else f"`{_write(kind, default)}`", _takes(kind), kind.description
    if isinstance(kind.type, inspect.VarTupleType) and isinstance(kind.type.item_type, Group):
        yield from _rows(f"{key}[]", FieldType(kind.type.item_type), NODEFAULT)


def _takes(kind: FieldType) -> str:
    match info := kind.type:
        case inspect.FloatType() | inspect.IntType():
            noun = "whole number" if isinstance(info, inspect.IntType) else _NOUNS[kind.notation]
            bounds = replace(info, le=None) if info.le == LARGEST else info
            return ", ".join(filter(None, [noun, describe_range(bounds, kind.notation)]))
        case inspect.LiteralType():
            return " or ".join(map(str, info.values))
        case inspect.EnumType():
            return " or ".join(str(each.value) for each in info.cls)
        case inspect.UnionType():
            return _takes(FieldType.of(info.types[0]))
    nouns: dict[type, str] = {inspect.BoolType: "true or false", inspect.StrType: "text", inspect.VarTupleType: "list"}
    return nouns.get(type(info), "keys with values")


def _write(kind: FieldType, value: Any) -> str:
    info = kind.type
    if isinstance(value, Scoring):
        return value.name
    if isinstance(info, inspect.UnionType):
        return _write(FieldType.of(info.types[0]), value)
    if isinstance(info, Number):
        return NOTATIONS[kind.notation].write(value)
    if isinstance(info, inspect.VarTupleType):
        return f"[{', '.join(_write(FieldType.of(info.item_type), each) for each in value)}]"
    if isinstance(info, Group):
        return f"{{{', '.join(f'{each.key}: {_write(each.kind, each.default)}' for each in members(info, value))}}}"
    return str(value).lower() if isinstance(value, bool) else str(value) or '""'


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(with_tables(path.read_text("utf-8")), "utf-8")
