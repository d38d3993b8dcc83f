"""What is read from a kind's objects, in groups, kept current by a watch."""

import copy
import logging
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Generic, Self, TypeVar

from kubesnug.cluster.kube.client import Kube
from kubesnug.cluster.kube.kinds import Item, Kind
from kubesnug.cluster.kube.schema import Object
from kubesnug.cluster.kube.watch import Watch

log = logging.getLogger(__name__)

Value = TypeVar("Value")


class Index(Generic[Item, Value]):
    """A group is replaced and never edited, so any thread may read one."""

    def __init__(
        self, kube: Kube, kind: Kind[Item], group_of: Callable[[Item], Hashable], read: Callable[[Item], Value | None]
    ) -> None:
        """An object is left out where `read` gives None or raises ValueError."""
        self.watch = Watch(kube, kind, self.put, self._drop)
        self._group_of, self._read = group_of, read
        self._groups: dict[Hashable, Mapping[str, Value]] = {}
        self._group_by_uid: dict[str, Hashable] = {}

    def __getitem__(self, group: Hashable) -> Collection[Value]:
        return self._groups.get(group, {}).values()

    def all(self) -> list[Value]:
        return [value for group in self._groups.values() for value in group.values()]

    def first(self, group: Hashable) -> Value | None:
        return next(iter(self[group]), None)

    def has(self, uid: str) -> bool:
        return uid in self._group_by_uid

    def snapshot(self) -> Self:
        """A copy whose groups stand still."""
        twin = copy.copy(self)
        twin._groups = dict(self._groups)
        return twin

    def put(self, item: Item) -> None:
        uid, group = item.metadata.uid, self._group_of(item)
        try:
            value = self._read(item)
        except ValueError as error:
            log.warning("ignoring %s: %s", item.metadata.path, error)
            value = None
        if value is None or self._group_by_uid.get(uid, group) != group:
            self._drop(item)
        if value is not None:
            self._groups[group] = {**self._groups.get(group, {}), uid: value}
            self._group_by_uid[uid] = group

    def _drop(self, item: Item) -> None:
        if (group := self._group_by_uid.pop(item.metadata.uid, None)) is None:
            return
        if rest := {uid: value for uid, value in self._groups[group].items() if uid != item.metadata.uid}:
            self._groups[group] = rest
        else:
            del self._groups[group]


def by_path(item: Object) -> str:
    return item.metadata.path


def by_namespace(item: Object) -> str:
    return item.metadata.namespace


def whole(item: Item) -> Item:
    return item
