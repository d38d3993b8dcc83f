"""Turn YAML text into any struct: read the notations and spellings that people use, and let msgspec check the rest."""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import NODEFAULT, Meta, inspect

from kubesnug.core.notation import quote
from kubesnug.formats.yaml.document import Value
from kubesnug.formats.yaml.schema import NOTATIONS, FieldType, Group, Number, describe_range, members

T = TypeVar("T")
Hook = Callable[[str, Value], Any]  # reads a struct's field, by its name, in place of its annotation

_BOOLEANS = {"true": True, "false": False, "yes": True, "no": False, "on": True, "off": False}


def convert(value: Value, annotation: Any, defaults: Any = NODEFAULT, hook: Hook | None = None) -> Any:
    """Read a value of this type. What a group leaves out comes from `defaults`, or else from its own defaults."""
    return _convert(value, FieldType.of(inspect.type_info(annotation)), defaults, hook)


def choose(name: str, choices: Mapping[str, T], noun: str, value: Value) -> T:
    """Look a name up, whatever its letter case, dashes and underscores."""
    by_spelling = {_plain(choice): choice for choice in choices}
    if (choice := name if name in choices else by_spelling.get(_plain(name))) is not None:
        return choices[choice]
    close = get_close_matches(_plain(name[:100]), by_spelling, 1)
    hint = f"did you mean {by_spelling[close[0]]}?" if close else f"choose from {', '.join(choices)}"
    raise value.error(f"unknown {noun} {quote(name)}; {hint}")


def _plain(name: str) -> str:
    return name.strip().lower().replace("-", "").replace("_", "")


def _convert(value: Value, kind: FieldType, default: Any = NODEFAULT, hook: Hook | None = None) -> Any:
    if value.data is None and default is not NODEFAULT:
        return default
    match info := kind.type:
        case inspect.FloatType() | inspect.IntType():
            return _number(value, info, kind.notation)
        case inspect.StrType():
            return value.text()
        case inspect.BoolType():
            return choose(value.text(), _BOOLEANS, "value", value)
        case inspect.LiteralType():
            return choose(value.text(), {str(each): each for each in info.values}, "value", value)
        case inspect.EnumType():
            return choose(value.text(), {str(each.value): each for each in info.cls}, "value", value)
        case inspect.VarTupleType():
            items = [value] if isinstance(value.data, str) else value.items()
            return tuple(_convert(item, FieldType.of(info.item_type)) for item in items)
        case inspect.DictType():
            return {key: _convert(each, FieldType.of(info.value_type)) for key, each in value.entries().items()}
        case inspect.StructType() | inspect.NamedTupleType():
            return _group(value, info, default, hook)
        case inspect.UnionType():
            return _one_of(value, info, default)
    raise TypeError(f"settings cannot hold {info}")


def _number(value: Value, info: Number, notation: str) -> Any:
    whole = isinstance(info, inspect.IntType)
    bounds = Meta(**{name: getattr(info, name) for name in ("gt", "ge", "lt", "le")})
    allowed: Any = Annotated[int, bounds] if whole else Annotated[float, bounds]
    try:
        return msgspec.convert(NOTATIONS[notation].parse(value.text()), allowed, strict=False)
    except msgspec.ValidationError as error:
        expected = ", ".join(filter(None, ["a whole number" * whole, describe_range(info, notation)]))
        raise value.error(f"must be {expected}, not {quote(value.text())}") from error
    except ValueError as error:
        raise value.error(str(error)) from error


def _group(value: Value, info: Group, defaults: Any, hook: Hook | None = None) -> Any:
    known = {member.key: member for member in members(info, defaults)}
    given: dict[str, Any] = {}
    for key, entry in value.entries().items():
        member = choose(key, known, "key", entry)
        if member.name in given:
            raise entry.error(f"{member.key} is given twice")
        given[member.name] = hook(member.name, entry) if hook else _convert(entry, member.kind, member.default)
    for member in known.values():
        if given.setdefault(member.name, member.default) is NODEFAULT:
            raise value.error(f"{member.key} is missing")
    try:
        return info.cls(**given)
    except ValueError as error:
        raise value.error(str(error)) from error


def _one_of(value: Value, info: inspect.UnionType, default: Any) -> Any:
    """An optional value, or one of several tagged structs: its tag alone, or its tag among its keys."""
    choices = [each for each in info.types if not isinstance(each, inspect.NoneType)]
    if len(choices) == 1:
        return _convert(value, FieldType.of(choices[0]), NODEFAULT if default is None else default)
    structs = {str(each.tag): each for each in choices if isinstance(each, inspect.StructType)}
    tag_key = str(next(iter(structs.values())).tag_field)
    entries = {tag_key: value} if isinstance(value.data, str) else dict(value.entries())
    written = next((key for key in entries if _plain(key) == _plain(tag_key)), None)
    if written is None:
        raise value.error(f"{tag_key} is missing; write '{tag_key}: NAME' with one of {', '.join(structs)}")
    tag = entries.pop(written)
    return _group(value.holding(entries), choose(tag.text(), structs, tag_key, tag), NODEFAULT)
