"""Changes to a YAML text, each as small as it can be."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from kubesnug.app.plan.edit.tree import Path, YamlNode, parse

_LINE_END = re.compile(r"\r\n?|\n|\Z")
Nested = dict[str, Any]


class Edit(NamedTuple):
    """Sets the value at these keys below a map, and adds the keys that are missing."""

    below: YamlNode
    keys: tuple[str, ...]
    value: str
    renamed: str = ""  # the new name of the last key

    @property
    def deepest(self) -> tuple[YamlNode, tuple[str, ...]]:
        """The last node on the way that exists, and the keys that are left."""
        node, keys = self.below, self.keys
        while keys and (child := node.entries.get(keys[0])):
            node, keys = child, keys[1:]
        return node, keys


def rewritten(file: str, text: str, documents: Iterable[YamlNode], edits: Sequence[Edit]) -> str:
    """Raises ValueError unless the result reads as the same data, apart from these edits."""
    result = text
    for start, end, new in sorted(_replacements(text, edits, json=file.endswith(".json")), reverse=True):
        result = result[:start] + new + result[end:]
    expected = _scalars(documents)
    for edit in edits:
        path = (*edit.below.path, *edit.keys)
        expected.pop(path, None)
        expected[(*path[:-1], edit.renamed or path[-1])] = edit.value
    if _scalars(parse(file, result)) != expected:
        raise ValueError("its layout cannot be changed safely")
    return result


def _scalars(documents: Iterable[YamlNode]) -> dict[Path, str]:
    return {node.path: node.text for each in documents for node in each.walk() if node.text is not None}


def _replacements(text: str, edits: Sequence[Edit], *, json: bool) -> Iterator[tuple[int, int, str]]:
    added: defaultdict[YamlNode, Nested] = defaultdict(dict)
    for edit in edits:
        node, keys = edit.deepest
        if keys or node.text is None:
            holder = added[node]
            for key in keys[:-1]:
                holder = holder.setdefault(key, {})
            holder[keys[-1] if keys else ""] = edit.value
            continue
        yield _scalar(node, edit.value, json=json)
        if edit.renamed and node.parent:
            yield _scalar(node.parent.keys[edit.keys[-1]], edit.renamed, json=json)
    # Of two maps that end on one line, the inner one gets its keys first.
    at_end: defaultdict[tuple[int, int], str] = defaultdict(str)
    for node in sorted(added, key=lambda each: -len(each.path)):
        start, end, new = _addition(text, node, added[node], json=json)
        at_end[start, end] += new
    yield from ((*span, new) for span, new in at_end.items())


def _scalar(node: YamlNode, value: str, *, json: bool) -> tuple[int, int, str]:
    """An anchor or a tag before it stays, and so do its quotes."""
    old = node.text or ""
    new = f"{node.style}{value}{node.style}" if node.style else _written(value, json=json)
    new = value if value.isdecimal() and old.isdecimal() and not node.style else new
    return node.end - len(old) - 2 * len(node.style), node.end, new


def _addition(text: str, node: YamlNode, new: Nested, *, json: bool) -> tuple[int, int, str]:
    if not node.is_map:  # a key with no value
        value = _written(new[""], json=json) if "" in new else _flow(new, json=json)
        return node.start, node.end, " " * (node.start == node.end) + value
    if node.style:
        last = max((each.end for each in node.entries.values()), default=node.end - 1)
        return last, last, ", " * bool(node.entries) + _flow(new, json=json)[1:-1]
    column = next(iter(node.keys.values())).column
    last = len(text[: node.end].rstrip())
    end, first = _LINE_END.search(text, last), _LINE_END.search(text)
    assert end
    assert first
    return end.start(), end.start(), "".join(first[0] + line for line in _block(new, column))


def _block(values: Nested, column: int) -> Iterator[str]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield f"{' ' * column}{key}:"
            yield from _block(value, column + 2)
        else:
            yield f"{' ' * column}{key}: {_written(value, json=False)}"


def _flow(values: Nested, *, json: bool) -> str:
    written = (
        _flow(each, json=json) if isinstance(each, dict) else _written(each, json=json) for each in values.values()
    )
    return (
        "{" + ", ".join(f"{_written(key, json=json)}: {each}" for key, each in zip(values, written, strict=True)) + "}"
    )


def _written(value: str, *, json: bool) -> str:
    """A chart's schema may want a string."""
    return f'"{value}"' if json or value.isdecimal() else value
