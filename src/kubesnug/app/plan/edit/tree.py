"""YAML as nodes that know their place in the text, so that one value can change and every other byte stay."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import yaml

MOST_LEVELS = 100
# A `|` block under one of these keys is YAML itself: Argo CD's Helm values, and Kustomize's inline patches.
EMBEDDING = ("values", "patch")
_NULLS = ("", "~", "null", "Null", "NULL")

Path = tuple[str | int, ...]


@dataclass(eq=False)
class YamlNode:
    file: str
    parent: "YamlNode | None"
    path: Path  # from the file's list of documents
    start: int
    end: int
    column: int = 0
    text: str | None = None  # of a scalar that is not null
    style: str = ""  # a scalar's quote or block sign, or "{" for a collection in flow style
    items: "list[YamlNode]" = field(default_factory=list)
    entries: "dict[str, YamlNode]" = field(default_factory=dict)
    keys: "dict[str, YamlNode]" = field(default_factory=dict)  # those that are written here, and not merged
    is_map: bool = False
    doubt: str = ""  # why neither it nor anything in it may change

    def get(self, *path: str | int) -> "YamlNode | None":
        node: YamlNode | None = self
        for step in path:
            if node:
                node = node.entries.get(step) if isinstance(step, str) else next(iter(node.items[step:]), None)
        return node

    def text_at(self, *path: str | int) -> str:
        return ((node := self.get(*path)) and node.text) or ""

    def items_at(self, *path: str | int) -> "list[YamlNode]":
        return node.items if (node := self.get(*path)) else []

    @property
    def why_fixed(self) -> str:
        return self.doubt or (self.parent.why_fixed if self.parent else "")

    def walk(self) -> "Iterator[YamlNode]":
        """Itself and all that is written inside it, which leaves out what an alias stands for."""
        yield self
        steps: dict[Any, YamlNode] = {**dict(enumerate(self.items)), **self.entries}
        for step, child in steps.items():
            if child.parent is self and child.path[-1] == step:
                yield from child.walk()


def parse(file: str, text: str) -> list[YamlNode]:
    """The documents. Raises ValueError."""
    return _Parser(file, text, 0, len(text)).documents(None, ())


class _Parser:
    def __init__(self, file: str, text: str, start: int, end: int) -> None:
        self._file, self._text, self._offset = file, text, start
        self._events = yaml.parse(text[start:end], yaml.CSafeLoader)
        self._anchors: dict[str, YamlNode] = {}

    def documents(self, parent: YamlNode | None, path: Path) -> list[YamlNode]:
        found: list[YamlNode] = []
        try:
            for event in self._events:
                if isinstance(event, yaml.NodeEvent):
                    found.append(self._node(event, parent, path or (len(found),)))
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            raise ValueError("not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from None
        return found

    def _node(self, event: Any, parent: YamlNode | None, path: Path) -> YamlNode:
        if len(path) > MOST_LEVELS:
            raise ValueError(f"nested more than {MOST_LEVELS} levels deep")
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        start, end = (self._offset + mark.index for mark in (event.start_mark, event.end_mark))
        node = YamlNode(self._file, parent, path, start, end, event.start_mark.column)
        if isinstance(event, yaml.ScalarEvent):
            node.style = event.style or ""
            node.text = None if not node.style and event.value in _NULLS else event.value
            node = self._embedded(node) if node.style == "|" and path[-1] in EMBEDDING else node
        else:
            node.is_map, node.style = isinstance(event, yaml.MappingStartEvent), "{" if event.flow_style else ""
            self._fill(node)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _fill(self, node: YamlNode) -> None:
        """A block's end is that of its last value, and not of the comments after it."""
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            if node.is_map:
                key = self._node(event, node, (*node.path, ""))
                name = key.text or ""
                child = self._node(event := next(self._events), node, (*node.path, name))
                if name in node.keys:
                    child.doubt = f"the key {name} is written twice"
                node.keys[name], node.entries[name] = key, child
            else:
                node.items.append(child := self._node(event, node, (*node.path, len(node.items))))
            node.end = self._offset + event.end_mark.index if isinstance(event, yaml.AliasEvent) else child.end
        if node.style:
            node.end = self._offset + event.end_mark.index
        if merged := node.entries.get("<<"):
            for each in merged.items or [merged]:
                node.entries = each.entries | node.entries

    def _alias(self, event: Any) -> YamlNode:
        if (node := self._anchors.get(event.anchor)) is None:
            raise ValueError(f"not valid YAML at line {event.start_mark.line + 1}")
        node.doubt = f"other values share it through the anchor &{event.anchor}"
        return node

    def _embedded(self, block: YamlNode) -> YamlNode:
        with suppress(ValueError):
            parser = _Parser(self._file, self._text, self._text.index("\n", block.start, block.end) + 1, block.end)
            (inner,) = parser.documents(block.parent, block.path)
            return inner if inner.is_map else block
        return block
