"""Containers' memory with their page cache. The working set leaves out the files that were not read just now."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from kubesnug.cluster.metrics.batches import Batches
from kubesnug.cluster.metrics.layout import ContainerKey
from kubesnug.cluster.metrics.promql import WORKING_SET, Selection
from kubesnug.cluster.metrics.sources import Source
from kubesnug.core.objects import Workload

USAGE = "container_memory_usage_bytes"
CACHE = "container_memory_cache"


async def memory_with_cache(
    batches: Batches, sources: Iterable[Source], containers: Mapping[ContainerKey, Workload], now: float
) -> dict[Workload, float]:
    """Of each workload's largest pod; zero where there is no such series."""

    def query(part: Selection) -> str:
        # The sum counts active files twice, so it serves only where the whole is not kept.
        return f"{part.of(USAGE)} or ({part.of(WORKING_SET)} + {part.of(CACHE)})"

    found: defaultdict[ContainerKey, float] = defaultdict(float)
    for source in sources if containers else ():
        for series in await batches.instant(query, source.layout.narrowed(source.selection, containers), now):
            place = source.layout.place(series.labels)
            found[place] = max(found[place], float(series.values[-1]))
    by_pod: defaultdict[tuple[Workload, str], float] = defaultdict(float)
    for place, workload in containers.items():
        by_pod[workload, place.pod] += found[place]
    return {workload: amount for (workload, _), amount in sorted(by_pod.items(), key=lambda each: each[1])}
