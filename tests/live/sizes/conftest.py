import threading

import pytest

from kubesnug.core.units import GIB, MIB
from tests.support.background import Background
from tests.support.prometheus import running_prometheus


class World(Background):
    """Nodes whose use is their own plus that of their running pods, which is set by the label `app`."""

    def __init__(self, api, metrics_api):
        self.use = {}  # (cores, bytes)
        self.shares = None
        self.peak_memory = 0.0  # of any node, at any time
        self._api, self._metrics, self._own = api, metrics_api, {}
        self._measuring = threading.Lock()

    def node(self, name, own_memory=GIB / 8, **size):
        self._own[name] = 0.05, own_memory
        self.measure()
        self._api.node(name, **size)

    def measure(self):
        with self._measuring:
            totals = {name: list(own) for name, own in list(self._own.items())}
            for pod in (each for each in self._api.watched_pods(bound=True) if each["status"]["phase"] != "Failed"):
                cpu, memory = self.use.get(pod["metadata"].get("labels", {}).get("app"), (0.002, 8 * MIB))
                self._metrics.set_pod(
                    pod, cpu, memory, shares=self.shares if len(pod["spec"]["containers"]) > 1 else None
                )
                totals[pod["spec"]["nodeName"]][0] += cpu
                totals[pod["spec"]["nodeName"]][1] += memory
            for name, (cpu, memory) in totals.items():
                self._metrics.set_node(name, cpu, memory)
                self.peak_memory = max(self.peak_memory, memory)

    def _keep_up(self):
        while not self._stopped.wait(0.25):
            self.measure()


@pytest.fixture
def world(api, metrics_api, kubelet):
    with World(api, metrics_api) as world:
        yield world


@pytest.fixture
def prometheus(tmp_path):
    with running_prometheus(tmp_path / "prometheus") as server:
        yield server


@pytest.fixture(autouse=True)
def _no_pause_is_left_behind(api):
    yield
    api.call("DELETE", "/api/v1/namespaces/kube-system/configmaps/kubesnug-control", missing_ok=True)
