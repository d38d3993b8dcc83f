"""A StatefulSet's memory falls in steps. A database lives on its page cache, which its working set does not show."""

from kubesnug.core.objects import Workload

# Each step keeps this share of the request.
STEP_SHARE = 0.75
# Where the page cache cannot be read, it is taken to be as large as the working set.
WITH_UNKNOWN_CACHE = 2.0


def is_stateful(workload: Workload) -> bool:
    return workload.kind == "StatefulSet"


def last_memory(request: float, wanted: float, with_cache: float) -> float:
    """Where the steps end. The memory with page cache, zero if it is not known, bounds a cut and raises nothing."""
    return max(wanted, min(request, with_cache or WITH_UNKNOWN_CACHE * wanted))


def next_memory(request: float, wanted: float, with_cache: float) -> float:
    return max(last_memory(request, wanted, with_cache), STEP_SHARE * request)
