"""The hard line for memory. Only measurements draw it, where the load line also counts risk and assumptions."""

import numpy as np

from kubesnug.core.arrays import Floats, Mask
from kubesnug.core.cluster import DEPARTURE_LAG
from kubesnug.core.columns import NOWHERE
from kubesnug.core.forecast.futures import MOST_MISSED_STEPS
from kubesnug.core.forecast.probation import LARGEST_SHARE
from kubesnug.core.units import MEMORY
from kubesnug.features.placement.decisions.constraints.census import sum_by_node
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.placement.decisions.spreading import START_UP

# A request that must not fit is this far above the room, which changes a little from one moment to the next.
ABOVE_FREE = 1.03
# A pod that has never been measured could use this many deviations more than its assumed size.
DEVIATIONS = 2.0


class MemoryLine:
    """Of the cluster as it is when this is made. The pods that are asked about must be on no node."""

    def __init__(self, placer: Placer) -> None:
        self._cluster = cluster = placer.cluster
        pods, nodes = cluster.pods, cluster.nodes
        fresh = placer.now - pods.measured_at <= placer.settings.metrics_max_age
        started = fresh & (placer.now - pods.placed_at >= START_UP)
        measured = self._measured(placer, fresh, started)
        self.is_measured: Mask = ~np.isnan(measured)
        self.use: Floats = np.nan_to_num(measured)  # by pod; zero for a workload that has never been measured
        self._unexplained = self._read_of_no_pod()
        free = nodes.allocatable[:, MEMORY] - self._by_node(self.use) - self._unexplained
        self.free: Floats = np.where(nodes.stale, np.inf, free)  # by node
        # A request that was compressed on a guess makes no room until a reading bears the guess out.
        guessed = ~(started | cluster.usage.workloads.proven[pods.workload])
        self._reserved = np.where(guessed, np.minimum(pods.declared, pods.asked)[:, MEMORY], 0.0)
        self._reserved = np.maximum(self._reserved, np.minimum(pods.requests, pods.asked)[:, MEMORY])
        self._unreserved = nodes.advertised[:, MEMORY] - self._by_node(self._reserved)

    def holds(self, pod: int) -> Mask:
        """The nodes that would not run out with the pod."""
        return np.asarray((self.use[pod] <= self.free) & (self.free > 0))

    def has_requested_room(self, pod: int) -> Mask:
        """The nodes on which the pod would fit had no memory request been compressed or raised."""
        return np.asarray((self._reserved[pod] <= self._unreserved + 1) | (self._reserved[pod] == 0))

    def could_overfill(self, pod: int) -> Mask:
        """The nodes that would run out if the pods that have never been measured were as large as is assumed."""
        pods = self._cluster.pods
        assumed = pods.futures[:, MEMORY, 0] + DEVIATIONS * np.sqrt(pods.surprise[:, MEMORY])
        unknown = np.minimum(assumed, pods.limits[:, MEMORY]) * ~self.is_measured
        # Those that have started are in their node's reading already.
        read = pods.placed_at < self._cluster.nodes.measured_at[pods.node]
        counted = np.minimum(self._by_node(unknown * (pods.managed & read)), self._unexplained)
        return np.asarray(unknown[pod] + self._by_node(unknown * pods.managed) - counted > self.free)

    def request_to_keep_off(self, pod: int, among: Mask) -> float:
        """The least request at which kube-scheduler gives none of these nodes more such pods than it holds."""
        pods, nodes = self._cluster.pods, self._cluster.nodes
        waiting = np.count_nonzero((pods.workload == pods.workload[pod]) & (pods.node == NOWHERE))
        copies = np.floor(self.free[among].clip(0) / max(self.use[pod], 1.0))
        unrequested = (nodes.advertised - nodes.requested)[among, MEMORY]
        return float((ABOVE_FREE * unrequested / (copies + 1))[copies < waiting].max(initial=0.0))

    def request_for_scheduler(self, pod: int, among: Mask, least: float) -> float:
        """For a pod that kube-scheduler will place by requests alone, and that would otherwise request `least`.

        That is its measured use, so that a large enough node is bought, unless less lets it onto a node that holds it.
        """
        nodes, use = self._cluster.nodes, float(self.use[pod])
        lowest = max(least, min(self.request_to_keep_off(pod, among), self.largest_request(among)))
        unrequested = (nodes.advertised - nodes.requested)[:, MEMORY]
        kept_out = among & self.holds(pod) & (lowest <= unrequested) & (unrequested < use)
        return lowest if kept_out.any() else max(lowest, use)

    def largest_request(self, among: Mask) -> float:
        """What a new node like these would still have room for."""
        return LARGEST_SHARE * float(self._cluster.nodes.allocatable[among, MEMORY].max(initial=0.0))

    def _measured(self, placer: Placer, fresh: Mask, started: Mask) -> Floats:
        """A pod counts as its own reading once it has started up, and until then as the pods that are most like it."""
        pods, history = self._cluster.pods, self._cluster.usage.workloads
        own = np.where(fresh, pods.usage[:, MEMORY], np.nan)
        lately = np.fmax.reduce(history.last(MOST_MISSED_STEPS)[:, MEMORY], axis=1)
        of_workload = np.where(np.isnan(lately), history.usual[:, MEMORY], lately)
        totals, counts = (np.bincount(pods.workload[started], each, len(lately)) for each in (own[started], None))
        alike = np.divide(totals, counts, out=of_workload.astype(float), where=counts > 0)[pods.workload]
        # No node has come, and only the readings of pods that may well differ from it keep it out.
        waiting = pods.live & (pods.node == NOWHERE) & (counts[pods.workload] > 0)
        created = pods.derived("created", lambda pod: pod.created, np.float64)
        overdue = np.flatnonzero(waiting & (placer.now - created >= placer.settings.release_after))
        stateful = pods.derived("is stateful", lambda pod: pod.workload.kind == "StatefulSet", np.bool_)
        alike[overdue[stateful[overdue] | ~np.isin(pods.image[overdue], pods.image[started])]] = np.nan
        alike = np.where(np.isnan(pods.predecessor_memory), alike, pods.predecessor_memory)
        return np.asarray(np.minimum(np.where(started, own, np.fmax(own, alike)), pods.limits[:, MEMORY]))

    def _read_of_no_pod(self) -> Floats:
        pods, nodes = self._cluster.pods, self._cluster.nodes
        departed = nodes.departed_memory * (nodes.measured_at - nodes.departed_at < DEPARTURE_LAG)
        read = (nodes.usage - nodes.reserved - nodes.offline_usage)[:, MEMORY] - departed
        return np.asarray(np.fmax(read - self._by_node(np.nan_to_num(pods.usage[:, MEMORY])), 0))

    def _by_node(self, by_pod: Floats) -> Floats:
        return sum_by_node(self._cluster, np.where(self._cluster.pods.colocated, 0.0, by_pod).astype(float))
