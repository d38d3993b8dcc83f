"""The room that online pods are forecast to leave on each node, now and over the next day."""

import numpy as np

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.risk import RiskModel, loads_and_lines, node_loads, pod_loads, strains
from kubesnug.core.kernel import kernel
from kubesnug.core.offline_settings import ColocationSettings
from kubesnug.core.units import CPU, HOUR, MEMORY, STEPS_PER_DAY, STEPS_PER_HOUR

HOURS = STEPS_PER_DAY // STEPS_PER_HOUR
# Memory cannot be squeezed, so offline pods start only in this share of what they may keep.
MEMORY_TO_START = 0.9


class SpareRoom:
    """For one moment: make a new one when online pods or their forecast have changed."""

    def __init__(self, cluster: Cluster, model: RiskModel, settings: ColocationSettings) -> None:
        self.cluster, self.settings = cluster, settings
        nodes, pods, loads = cluster.nodes, cluster.pods, (node_loads(cluster), pod_loads(cluster))
        load, self._line = loads_and_lines(model, *loads, nodes.live)
        self._cap = settings.memory_cap / 100 * nodes.allocatable[:, MEMORY]
        self.now = self._line - load  # [node, resource]
        # Futures are added moment by moment, so their highest sum is a peak that pods reach together.
        peak = np.where(nodes.stale, load[:, MEMORY], nodes.futures[:, MEMORY].max(axis=1))
        self.now[:, MEMORY] = np.minimum(self.now[:, MEMORY], self._cap - peak)
        self.now[(strains(model, *loads) > 1) | (nodes.pressure >= 1), CPU] = 0
        self.now[:, CPU] *= settings.cpu_lent / 100
        self.now = self.now.clip(0)
        self._hosts = np.where(pods.colocated, NOWHERE, pods.node)
        self.wanted_by_online = np.full(len(load), settings.use_empty_nodes)
        self.wanted_by_online[self._hosts[(self._hosts != NOWHERE) & ~pods.daemon]] = True
        self._lasting = np.zeros((len(load), 2, HOURS + 1))
        self._known = np.zeros(len(load), np.bool_)

    def lasting(self, among: Mask) -> Floats:
        """[node, resource, hours]: the room in which to start what runs that long. Good only for these nodes."""
        if len(rows := np.flatnonzero(among & ~self._known)):
            history, workloads = self.cluster.usage.workloads, self.cluster.pods.workload
            order = np.argsort(self._hosts, kind="stable")
            spans = np.searchsorted(self._hosts[order], np.stack([rows, rows + 1], axis=1))
            peaks = _daily_peaks(history.samples, history.newest, workloads[order], spans)
            ceiling = np.column_stack([self._line[rows, CPU], self._cap[rows]])
            self._lasting[rows] = np.minimum(self.now[rows, :, None], ceiling[:, :, None] - peaks)
            self._lasting[rows, MEMORY] *= MEMORY_TO_START
            self._known[rows] = True
        return self._lasting


def hours_of(run_time: Floats, settings: ColocationSettings) -> Ints:
    """What runs for a day or more meets every daily peak."""
    seconds = np.where(np.isfinite(run_time), run_time, settings.assumed_run_time)
    return np.asarray(np.ceil(seconds / HOUR).clip(0, HOURS).astype(np.int64))


@kernel
def _daily_peaks(samples: Floats, newest: int, workloads: Ints, spans: Ints) -> Floats:
    """[span, resource, hours]: how high these workloads went together within so many hours of this time of day.

    For memory that is the highest sample of any day. For CPU it is the busiest quarter of an hour on the median day:
    the line allows for shorter bursts already.
    """
    length = samples.shape[2]
    days = length // STEPS_PER_DAY
    peaks, total = np.zeros((len(spans), 2, HOURS + 1)), np.empty(length, np.float32)
    for span in range(len(spans)):
        for resource in range(2):
            total[:] = 0
            for workload in workloads[spans[span, 0] : spans[span, 1]]:
                ring = samples[workload, resource]
                for slot in range(length):
                    total[slot] += ring[slot] if ring[slot] == ring[slot] else np.float32(0)
            oldest_first = np.roll(total, -((newest + 1) % length)).reshape(days, HOURS, 4, STEPS_PER_HOUR // 4)
            highest = np.zeros(days)
            for hour in range(HOURS):
                for day in range(days):
                    for quarter in oldest_first[day, hour]:
                        highest[day] = max(highest[day], quarter.mean() if resource == CPU else quarter.max())
                seen = highest[highest > 0]  # a day with no sample says nothing
                level = 0.0 if not len(seen) else np.median(seen) if resource == CPU else seen.max()
                peaks[span, resource, hour + 1] = max(peaks[span, resource, hour], level)
    return peaks
