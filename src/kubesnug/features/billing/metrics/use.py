"""What pods used, from cAdvisor."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from kubesnug.cluster.metrics.batches import Batches, Query
from kubesnug.cluster.metrics.grid import Grid
from kubesnug.cluster.metrics.promql import CPU_SECONDS, WORKING_SET, Selection
from kubesnug.cluster.metrics.sources import Source
from kubesnug.cluster.tasks import all_of
from kubesnug.features.billing.metrics.window import ROUGH_TICK, Intervals, QueryWindow, Totals, highest
from kubesnug.features.billing.model.periods import Span, united


class MeteredUse(NamedTuple):
    """By namespace and pod."""

    seconds: Totals  # for which it was measured
    memory: Totals
    cpu: Totals
    sent: Totals
    received: Totals


async def read_covered(
    batches: Batches, sources: Sequence[Source], hour: Span, intervals: Intervals
) -> tuple[Span, ...]:
    """The parts of the hour in which any container has a sample."""
    grid = Grid(hour.start, hour.seconds // intervals.tick, intervals.tick)
    found = await all_of(
        batches.traces(lambda part: f"count({intervals.recent(part.of(WORKING_SET))})", source.selection, grid)
        for source in sources
    )
    slots = {trace.first + slot for traces in found for trace in traces for slot in np.flatnonzero(trace.values > 0)}
    return united(Span.containing(grid.start + int(slot) * grid.step, grid.step) for slot in slots)


async def read_use(window: QueryWindow, sources: Sequence[Source]) -> MeteredUse:
    found = await all_of(_read_source(window, source) for source in sources)
    return MeteredUse(*map(highest, zip(*found, strict=True)))


async def _read_source(window: QueryWindow, source: Source) -> list[Totals]:
    pod, container = source.layout[:2], source.layout.container
    by_pod = f"by ({','.join(pod)})"

    def cpu(part: Selection) -> str:
        return f"sum {by_pod} ({window.growth(part, CPU_SECONDS, source.layout, ['cpu'])})"

    def traffic(direction: str, part: Selection) -> str:
        metric = f"container_network_{direction}_bytes_total"
        grown = window.growth(part.where('interface!="lo"'), metric, (*pod, container), ["interface"])
        # A pod's containers share its interfaces, and some runtimes report them for each.
        return f"sum {by_pod} (max by ({','.join(pod)},interface) (sum without (id, name) ({grown})))"

    matchers = tuple(each for each in source.selection.matchers if not each.startswith(f"{container}!="))
    sandboxes = source.selection._replace(matchers=(*matchers, f'{source.layout.pod}!=""'))
    counters: list[tuple[Query, Selection]] = [(cpu, source.selection)]
    counters += [(partial(traffic, way), sandboxes) for way in ("transmit", "receive")]
    return [*await _read_memory(window, source), *await all_of(window.totals(*each, pod) for each in counters)]


async def _read_memory(window: QueryWindow, source: Source) -> list[Totals]:
    """The seconds for which each pod was measured, and its byte-seconds."""
    pod, length = source.layout[:2], window.span.seconds
    pods, containers = ",".join(pod), ",".join(source.layout)

    def recent(part: Selection) -> str:
        return window.intervals.recent(part.of(WORKING_SET))

    def throughout(part: Selection) -> str:
        several = f"count by ({containers}) ({window.over('count', part.of(WORKING_SET), window.intervals.fresh)}) > 1"
        seconds = window.integral(recent(part), function="count")
        return f"max by ({pods}) ({seconds}) == {length} unless on ({pods}) ({several})"

    def joined(part: Selection) -> str:
        # The larger of a dead container and its successor, not their sum.
        return f"max by ({containers}) ({recent(part)})"

    quick = throughout, lambda part: f"sum by ({pods}) ({window.integral(recent(part))})"
    seconds, held = await all_of(window.totals(query, source.selection, pod) for query in quick)
    exact: list[tuple[Totals, Query]] = [
        (seconds, lambda part: window.integral(f"group by ({pods}) ({joined(part)})", ROUGH_TICK)),
        (
            {key: held[key] for key in seconds.keys() & held},
            lambda part: window.integral(f"sum by ({pods}) ({joined(part)})"),
        ),
    ]
    others = held.keys() - seconds
    return await all_of(window.corrected(steady, others, query, source.selection, pod) for steady, query in exact)
