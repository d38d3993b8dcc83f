"""Results kept until the table that they came from changes."""

from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeVar
from weakref import WeakKeyDictionary

# Results are keyed by what pods ask for, so their number needs a bound.
MOST_RESULTS = 512


class Versioned(Protocol):
    version: int


Result = TypeVar("Result")

_kept: WeakKeyDictionary[Versioned, tuple[int, dict[Hashable, Any]]] = WeakKeyDictionary()


def memo(compute: Callable[..., Result], source: Versioned, *arguments: Hashable) -> Result:
    """`compute(source, *arguments)`, shared by all callers. A result that holds `source` would keep it alive."""
    kept = _kept.get(source)
    if kept is None or kept[0] != source.version or len(kept[1]) > MOST_RESULTS:
        kept = _kept[source] = source.version, {}
    results, key = kept[1], (compute, arguments)
    if key not in results:
        results[key] = compute(source, *arguments)
    result: Result = results[key]
    return result
