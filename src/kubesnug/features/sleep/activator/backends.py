"""The Services that the activator stands in for, and their Ready pods. It connects to nothing else."""

import asyncio
from collections import defaultdict
from collections.abc import Callable

from kubesnug.cluster.tasks import loop_time
from kubesnug.core.objects import Workload
from kubesnug.features.sleep.kube.objects import ServingPod
from kubesnug.features.sleep.model import Route, SleepRecord, SleepState


class Backend:
    """One Service of one app."""

    def __init__(self, workload: Workload, route: Route) -> None:
        self.workload, self.route = workload, route
        self.pods: dict[str, ServingPod] = {}  # by uid
        self.serving = asyncio.Event()  # it has a Ready pod
        self.serving_since = 0.0
        self.falling_asleep = False
        self.retired = False  # its app is awake, but a slow kube-proxy may still send connections

    def take(self, pod: ServingPod, *, gone: bool = False) -> bool:
        """Whether that was its first Ready pod, or its last."""
        if not gone and self.route.selector.items() <= pod.metadata.labels.items():
            self.pods[pod.metadata.uid] = pod
        else:
            self.pods.pop(pod.metadata.uid, None)
        if bool(self.pods) == self.serving.is_set():
            return False
        self.serving_since = loop_time()
        (self.serving.set if self.pods else self.serving.clear)()
        return True


class Backends:
    def __init__(self, linger: float) -> None:
        self.of: dict[Workload, dict[str, Backend]] = {}  # by the Service's name
        self.followers: defaultdict[str, set[Workload]] = defaultdict(set)  # asleep, by namespace
        # Each is told of a backend that comes or changes, and whether it is still there.
        self.listeners: list[Callable[[Backend, bool], None]] = []
        self._linger = linger
        self._pods: defaultdict[str, dict[str, ServingPod]] = defaultdict(dict)  # by namespace and uid
        # Each backend is under one label of its selector, so that a pod is not compared with all.
        self._by_label: dict[tuple[str, str, str], set[Backend]] = {}

    def put_record(self, record: SleepRecord) -> None:
        workload, known = record.workload, self.of.get(record.workload, {})
        followers = self.followers[workload.namespace]
        (followers.add if record.follows and record.state is SleepState.ASLEEP else followers.discard)(workload)
        wanted = {} if record.state is SleepState.AWAKE else {each.service: each for each in record.routes}
        for name, backend in list(known.items()):
            if name not in wanted:
                self._retire(backend)
            elif wanted[name] != backend.route or backend.retired:
                self._remove(backend)
        for name, route in wanted.items():
            backend = self.of.get(workload, {}).get(name) or self._add(Backend(workload, route))
            backend.falling_asleep = record.state is SleepState.FALLING_ASLEEP
            self._tell(backend, True)

    def put_pod(self, pod: ServingPod, *, gone: bool = False) -> None:
        gone = gone or not pod.addresses
        namespace, uid = pod.metadata.namespace, pod.metadata.uid
        before = self._pods[namespace].pop(uid, pod)
        if not gone:
            self._pods[namespace][uid] = pod
        elif not self._pods[namespace]:
            del self._pods[namespace]
        for label in {*before.metadata.labels.items(), *pod.metadata.labels.items()}:
            for backend in self._by_label.get((namespace, *label), ()):
                if backend.take(pod, gone=gone):
                    self._tell(backend, True)

    def _add(self, backend: Backend) -> Backend:
        self.of.setdefault(backend.workload, {})[backend.route.service] = backend
        rarest = min(_labels(backend), key=lambda label: len(self._by_label.get(label, ())))
        self._by_label.setdefault(rarest, set()).add(backend)
        for pod in self._pods.get(backend.workload.namespace, {}).values():
            backend.take(pod)
        return backend

    def _retire(self, backend: Backend) -> None:
        if not backend.retired:
            backend.retired = True
            self._tell(backend, True)
            asyncio.get_running_loop().call_later(self._linger, self._remove, backend)

    def _remove(self, backend: Backend) -> None:
        services = self.of.get(backend.workload, {})
        if services.get(backend.route.service) is not backend:
            return
        del services[backend.route.service]
        if not services:
            del self.of[backend.workload]
        for label in _labels(backend):
            self._by_label.get(label, set()).discard(backend)
            if not self._by_label.get(label):
                self._by_label.pop(label, None)
        backend.serving.set()  # its held connections look for its successor
        backend.pods = {}
        self._tell(backend, False)

    def _tell(self, backend: Backend, present: bool) -> None:
        for listener in self.listeners:
            listener(backend, present)


def _labels(backend: Backend) -> list[tuple[str, str, str]]:
    return [(backend.workload.namespace, *label) for label in backend.route.selector.items()]
