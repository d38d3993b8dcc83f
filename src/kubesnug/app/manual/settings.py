"""Every setting as Markdown, from the description beside its field, and its key for the chart's schema."""

from collections.abc import Iterator
from typing import Any

from msgspec import NODEFAULT, inspect
from msgspec.structs import replace

from kubesnug.app.settings import AllSettings
from kubesnug.core.fields import LARGEST
from kubesnug.core.scoring import POLICIES, Scoring
from kubesnug.formats.yaml.schema import NOTATIONS, FieldType, Group, Number, describe_range, members

Row = tuple[str, str, str, str]  # the key, its default, what it takes, and its meaning
_NOUNS = {"": "number", "percent": "percentage", "duration": "duration", "cpu": "cores", "memory": "bytes"}
_USUAL_RANGES = ("at least 0", "at least 0 and at most 100%")  # the page states these once


def sections() -> Iterator[str]:
    groups: dict[str, list[Row]] = {}
    for row in _rows_of(AllSettings):
        group = row[0].partition(".")[0]
        groups.setdefault(group if group != row[0] else "Top level", []).append(row)
    yield "## All keys"
    for group, rows in groups.items():
        yield from (f"### {group}", _table(rows))
    yield from ("## Keys of a scoring policy", table(Scoring))
    policies: dict[str, list[str]] = {}  # by their table, which some share
    for name, policy in POLICIES.items():
        if rows := [row for row in _rows_of(policy) if row[0] not in Scoring.__struct_fields__]:
            policies.setdefault(_table(rows), []).append(name)
    for text, names in policies.items():
        yield from (f"### {' and '.join(names)}", text)


def key_schema(group: inspect.Type) -> dict[str, Any]:
    """A JSON Schema that accepts only this group's keys, at any depth. It is empty for what is no group."""
    if not isinstance(group, Group):
        return {}
    inner = {each.key: key_schema(each.kind.type) for each in members(group)}
    return {"propertyNames": {"enum": list(inner)}, "properties": {key: each for key, each in inner.items() if each}}


def table(struct: type) -> str:
    return _table(_rows_of(struct))


def _table(rows: list[Row]) -> str:
    lines = [f"| `{key}` | {default} | {takes} | {meaning} |" for key, default, takes, meaning in rows]
    return "\n".join(["| Key | Default | Takes | Meaning |", "|---|---|---|---|", *lines])


def _rows_of(struct: type) -> list[Row]:
    return list(_rows("", FieldType.of(inspect.type_info(struct)), NODEFAULT))


def _rows(key: str, kind: FieldType, default: Any) -> Iterator[Row]:
    if isinstance(kind.type, Group) and not _is_one_row(kind, default):
        for member in members(kind.type, default):
            yield from _rows(f"{key}.{member.key}".lstrip("."), member.kind, member.default)
        return
    if not kind.description:
        raise TypeError(f"the setting {key} has no description")
    yield key, "" if default in (NODEFAULT, None) else f"`{_write(kind, default)}`", _takes(kind), kind.description
    if isinstance(kind.type, inspect.VarTupleType) and isinstance(kind.type.item_type, Group):
        yield from _rows(f"{key}[]", FieldType(kind.type.item_type), NODEFAULT)


def _is_one_row(group: FieldType, default: Any) -> bool:
    """Members without a description of their own, such as `cpu` and `memory`, share that of their group."""
    assert isinstance(group.type, Group)
    return bool(group.description) and not any(each.kind.description for each in members(group.type, default))


def _takes(kind: FieldType) -> str:
    if isinstance(kind.type, Group):
        return " and ".join(dict.fromkeys(_takes(each.kind) for each in members(kind.type, NODEFAULT)))
    match info := kind.type:
        case inspect.FloatType() | inspect.IntType():
            noun = "whole number" if isinstance(info, inspect.IntType) else _NOUNS[kind.notation]
            bounds = replace(info, le=None) if info.le == LARGEST else info
            allowed = describe_range(bounds, kind.notation)
            return noun if allowed in ("", *_USUAL_RANGES) else f"{noun}, {allowed}"
        case inspect.LiteralType():
            return ", ".join(map(str, info.values))
        case inspect.EnumType():
            return ", ".join(str(each.value) for each in info.cls)
        case inspect.UnionType():
            return _takes(FieldType.of(info.types[0]))
    nouns: dict[type, str] = {inspect.BoolType: "boolean", inspect.StrType: "text", inspect.VarTupleType: "list"}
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
