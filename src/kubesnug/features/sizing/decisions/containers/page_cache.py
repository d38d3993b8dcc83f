"""The floor under a StatefulSet's memory request, where live sizing's steps end too."""

import math
from collections.abc import Mapping

from msgspec.structs import replace

from kubesnug.core.objects import Container
from kubesnug.core.units import DAY
from kubesnug.features.sizing.decisions.containers.observed import Observed
from kubesnug.features.sizing.decisions.live.stateful import is_stateful, last_memory
from kubesnug.features.sizing.model.workloads import WorkloadSpec


def cache_floor(spec: WorkloadSpec, container: Container, observed: Mapping[str, Observed]) -> float:
    """Never above the request. The cache is known only for the whole pod, so any container may be the one with it."""
    if not is_stateful(spec.workload) or container.role == "init":
        return 0
    request, own = container.requests.get("memory", 0), observed[container.name]
    lasting = {each.name for each in (*spec.template, *spec.running) if each.role != "init"}
    others = sum(observed[name].grounds.mean.get("memory", 0) for name in lasting - {container.name})
    with_cache = max(spec.with_cache - others, 1) if spec.with_cache else 0
    return min(request, last_memory(request, own.grounds.peak.get("memory", 0), with_cache))


def with_page_cache(spec: WorkloadSpec, with_cache: float, now: float) -> WorkloadSpec:
    """A patch restarts the pods and empties their cache. Until it has had a day to fill, it justifies no cut."""
    filling = with_cache and spec.sized_at is not None and now - spec.sized_at < DAY
    return replace(spec, with_cache=math.inf if filling else with_cache)
