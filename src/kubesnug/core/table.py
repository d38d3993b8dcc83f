"""Objects in numbered rows, with NumPy columns beside them."""

from collections.abc import Callable, Collection, Hashable, Iterator
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kubesnug.core.arrays import Ints, Mask

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")

FIRST_CAPACITY = 8
# Derived columns are keyed by what pods ask for, so their number needs a bound of its own.
MOST_DERIVED_COLUMNS = 512


class Table(Generic[Key, Item]):
    """An object keeps its row for life, and a freed row is used again.

    Columns are longer than the number of objects: mask them with `live`. Growing replaces them, so do not
    hold one across a `put`.
    """

    live: Mask
    _stamp: Ints

    def __init__(self) -> None:
        self.rows: dict[Key, int] = {}
        self._items: dict[int, Item] = {}
        self._free = list(reversed(range(FIRST_CAPACITY)))
        self._blanks: dict[str, object] = {}
        self._derived: dict[Hashable, tuple[NDArray[Any], int]] = {}
        self.version = 0  # rises whenever an object comes, changes or goes
        self._add_column("live", False, np.bool_)
        self._add_column("_stamp", 0, np.int64)

    def _add_column(self, name: str, blank: object, dtype: DTypeLike, *shape: int) -> None:
        self._blanks[name] = blank
        setattr(self, name, np.full((FIRST_CAPACITY, *shape), blank, dtype))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, row: int | np.integer[Any]) -> Item:
        return self._items[int(row)]

    def __iter__(self) -> Iterator[tuple[int, Item]]:
        return iter(self._items.items())

    def put(self, key: Key, item: Item) -> int:
        row = self.rows.get(key)
        if row is None:
            if not self._free:
                self.reserve(len(self) + max(FIRST_CAPACITY, len(self) // 4))
            row = self.rows[key] = self._free.pop()
        self._items[row] = item
        self.live[row] = True
        self.version += 1
        self._stamp[row] = self.version
        return row

    def drop(self, key: Key) -> None:
        row = self.rows.pop(key)
        del self._items[row]
        for name, blank in self._blanks.items():
            getattr(self, name)[row] = blank
        self._free.append(row)
        self.version += 1

    def derived(self, key: Hashable, compute: Callable[[Item], object], dtype: DTypeLike) -> NDArray[Any]:
        """A cached column of `compute(item)`; only changed rows are computed again. Free rows hold leftovers."""
        column, version = self._derived.pop(key) if key in self._derived else (np.zeros(len(self.live), dtype), 0)
        if version < self.version:
            rows = np.flatnonzero(self._stamp > version)
            column[rows] = np.fromiter(map(compute, map(self._items.__getitem__, rows.tolist())), dtype, len(rows))
        self._derived[key] = column, self.version
        if len(self._derived) > MOST_DERIVED_COLUMNS:
            del self._derived[next(iter(self._derived))]
        return column

    def fork(self, sharing: Collection[str] = ()) -> Self:
        """A copy. The columns in `sharing` stay the original's until either table grows, and are only to be read."""
        twin, own = object.__new__(type(self)), vars(self)
        vars(twin).update(own)
        twin.rows, twin._items, twin._free = self.rows.copy(), self._items.copy(), self._free.copy()
        twin._derived = {key: (column.copy(), version) for key, (column, version) in self._derived.items()}
        vars(twin).update({name: own[name].copy() for name in self._blanks if name not in sharing})
        return twin

    def reserve(self, capacity: int) -> None:
        """Make room for this many objects at once."""
        size = len(self.live)
        if (extra := capacity - size) <= 0:
            return
        for name, blank in self._blanks.items():
            column = getattr(self, name)
            grown = np.empty((capacity, *column.shape[1:]), column.dtype)
            grown[:size], grown[size:] = column, blank
            setattr(self, name, grown)
        for key, (column, version) in self._derived.items():
            self._derived[key] = np.concatenate([column, np.zeros((extra, *column.shape[1:]), column.dtype)]), version
        self._free[:0] = reversed(range(size, size + extra))
