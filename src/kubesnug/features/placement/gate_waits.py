"""Times pods at the placement gate by what the watch shows, whoever lifts it. Offline pods have no deadline."""

from prometheus_client import Gauge, Histogram

from kubesnug.cluster.informers import InformerCache
from kubesnug.cluster.kube.enrolment import GATE, gates
from kubesnug.features.placement.controller.overdue import awaits_deadline

GATE_WAIT = Histogram(
    "kubesnug_gate_wait_seconds",
    "How long pods waited at the placement gate.",
    buckets=(0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 60, 120, 200, 600),
)
GATED = Gauge("kubesnug_gated_pods", "Pods that wait at the placement gate.")
LONGEST_WAIT = Gauge("kubesnug_gate_longest_wait_seconds", "How long the first of them has waited.")


class GateWaits:
    def __init__(self, cache: InformerCache) -> None:
        self._cache = cache
        self._since: dict[str, float] = {}
        for uid in cache.pods:
            self.notice(uid)

    def notice(self, uid: str) -> None:
        pod = self._cache.pods.get(uid)
        if pod and awaits_deadline(pod, self._cache):
            self._since.setdefault(uid, self._cache.clock.monotonic())
        elif (since := self._since.pop(uid, None)) and pod and GATE not in gates(pod):
            GATE_WAIT.observe(self._cache.clock.monotonic() - since)

    def publish(self) -> None:
        now = self._cache.clock.monotonic()
        GATED.set(len(self._since))
        LONGEST_WAIT.set(now - min(self._since.values(), default=now))
