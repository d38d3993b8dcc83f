"""Times pods at the placement gate by what the watch shows, whoever lifts it. Offline pods have no deadline."""

from kubesnug.app.controller.telemetry import instruments
from kubesnug.cluster.informers import InformerCache
from kubesnug.cluster.kube.enrolment import GATE, gates
from kubesnug.features.placement.controller.overdue import awaits_deadline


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
            instruments.GATE_WAIT.observe(self._cache.clock.monotonic() - since)

    def publish(self) -> None:
        now = self._cache.clock.monotonic()
        instruments.GATED.set(len(self._since))
        instruments.LONGEST_WAIT.set(now - min(self._since.values(), default=now))
