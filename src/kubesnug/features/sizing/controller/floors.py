"""Notes OOM kills and throttling, and keeps their floors in a ConfigMap for each namespace, in kubesnug's home."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection, Mapping
from http import HTTPStatus
from itertools import chain
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kubesnug.cluster.kube.client import ApiError
from kubesnug.cluster.kube.kinds import Kind
from kubesnug.cluster.kube.pause import ConfigMap
from kubesnug.cluster.kube.schema import KubePod
from kubesnug.cluster.kube.watch import list_items
from kubesnug.cluster.kube.writes import Subject
from kubesnug.cluster.metrics.layout import ContainerKey
from kubesnug.core.errors import KubesnugError
from kubesnug.core.forecast.probation import LARGEST_SHARE
from kubesnug.core.objects import Workload
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.units import DAY, MEMORY
from kubesnug.features.context import Context
from kubesnug.features.sizing.controller.pod import SizedPod
from kubesnug.features.sizing.decisions.live.floors import Kill, after_kills, after_throttling, aged
from kubesnug.features.sizing.kube.resize import applied_sizes, oom_kills, raise_reached_cgroup
from kubesnug.features.sizing.model.records import LearnedFloor, WorkloadFloors
from kubesnug.features.sizing.settings import SizingSettings

log = logging.getLogger(__name__)

PREFIX = "kubesnug-lessons."
MOST_SAVED = 1500  # workloads of a namespace, as a ConfigMap holds 1 MiB
_NOTHING = WorkloadFloors()


class _StoredFloors(Struct):
    version: Literal[1]
    workloads: list[tuple[Workload, WorkloadFloors]]
    raised_in_vain: list[str] = []


class FloorStore:
    def __init__(self, context: Context) -> None:
        # The namespaces, by uid, of pods whose limit rose while a container was stopped. The old one may still kill.
        self.raised_in_vain: dict[str, str] = {}
        self._context = context
        self._seen: dict[str, KubePod] = {}
        self._path = f"/api/v1/namespaces/{context.home}/configmaps"
        self._floors: dict[Workload, WorkloadFloors] = {}
        self._unsaved: set[str] = set()
        self._saving = asyncio.Lock()  # a restart saves beside the reconciles, and an older state must not land last

    def __getitem__(self, workload: Workload) -> WorkloadFloors:
        return self._floors.get(workload, _NOTHING)

    @property
    def last_restart(self) -> float:
        return max((each.restarted_at for each in self._floors.values()), default=0.0)

    async def load(self) -> None:
        for found in (await list_items(self._context.kube, Kind(self._path, ConfigMap)))[0]:
            try:
                if found.metadata.name.startswith(PREFIX):
                    stored = msgspec.json.decode(found.data.get("lessons", ""), type=_StoredFloors)
                    self._floors |= stored.workloads
                    self.raised_in_vain |= dict.fromkeys(stored.raised_in_vain, found.metadata.name[len(PREFIX) :])
            except msgspec.DecodeError as error:
                log.warning("ignoring the ConfigMap %s: %s", found.metadata.path, error)

    async def save(self) -> bool:
        """Whether all is saved."""
        async with self._saving:
            for namespace in list(self._unsaved):
                self._unsaved.discard(namespace)
                try:
                    await self._save(namespace)
                except KubesnugError as error:
                    log.warning("what has been learned in %s is not saved yet: %s", namespace, error)
                    self._unsaved.add(namespace)
            return not self._unsaved

    def note_kills(self, replicas: Collection[SizedPod], counted: Mapping[ContainerKey, float], now: float) -> None:
        """Give it every replica, each reconcile. `counted` are the times of kills that cAdvisor has seen."""
        settings = self._context.settings
        self._note_raises({each.source.metadata.uid: each.source for each in replicas})
        telling = (each for each in replicas if each.source.metadata.uid not in self.raised_in_vain)
        found: defaultdict[tuple[Workload, str], list[tuple[Kill, SizedPod]]] = defaultdict(list)
        for pod in sorted(telling, key=lambda each: each.source.metadata.created):
            meta = pod.source.metadata
            places = (ContainerKey(meta.namespace, meta.name, name) for name in (pod.sizes if counted else ()))
            for name, time in chain(
                oom_kills(pod.source), ((it.container, counted[it]) for it in places if it in counted)
            ):
                if name in pod.sizes and now - time < settings.of(SizingSettings).oom_cool_off:
                    found[pod.workload, name].append((self._kill(pod, name, time), pod))
        for (workload, name), kills in found.items():
            floor, capped = after_kills(self[workload].containers.get(name), [kill for kill, _ in kills], settings)
            self._learn(workload, name, floor)
            if capped:
                why = Why(
                    Reason.OOM_CEILING, f"container {name} is still killed, and raises stop here; look for a leak"
                )
                self._context.events.tell(Subject(kills[-1][1].source.metadata), why, warning=True, topic=" ceiling")

    def note_throttling(self, pod: SizedPod, name: str, now: float) -> None:
        known, age = self[pod.workload].containers.get(name), now - pod.source.metadata.created
        self._learn(pod.workload, name, after_throttling(known, pod.asked[name], age, now))

    def note_restart(self, workload: Workload, now: float) -> None:
        self._set(workload, replace(self[workload], restarted_at=now))

    def age(self, with_pods: Collection[Workload], now: float) -> None:
        for workload, floors in list(self._floors.items()):
            left = {
                name: kept
                for name, floor in floors.containers.items()
                if (kept := aged(floor, self._context.settings, now, has_pods=workload in with_pods))
            }
            over = workload not in with_pods and now - floors.restarted_at > DAY
            self._set(workload, WorkloadFloors(containers=left, restarted_at=0.0 if over else floors.restarted_at))

    def _note_raises(self, pods: dict[str, KubePod]) -> None:
        in_vain = {uid: namespace for uid, namespace in self.raised_in_vain.items() if uid in pods}
        for uid, pod in pods.items():
            before = self._seen.get(uid, pod)
            if reached := None if before is pod else raise_reached_cgroup(before, pod):
                in_vain.pop(uid, None)
            elif reached is False:
                in_vain[uid] = pod.metadata.namespace
        self._unsaved |= {namespace for _, namespace in in_vain.items() ^ self.raised_in_vain.items()}
        self._seen, self.raised_in_vain = pods, in_vain

    def _kill(self, pod: SizedPod, name: str, time: float) -> Kill:
        nodes, record = self._context.cache.cluster.nodes, pod.record
        row = nodes.rows.get(pod.source.spec.node_name)
        room = nodes.allocatable[:, MEMORY].max() if row is None else nodes.allocatable[row, MEMORY]
        had = applied_sizes(pod.source).get(name, pod.sizes[name])
        if name in record.containers and record.at > time + 1:
            had = record.containers[name].before  # it was resized since
        return Kill(time, pod.asked[name], had, LARGEST_SHARE * float(room))

    def _learn(self, workload: Workload, name: str, floor: LearnedFloor) -> None:
        self._set(workload, replace(self[workload], containers={**self[workload].containers, name: floor}))

    def _set(self, workload: Workload, floors: WorkloadFloors) -> None:
        if floors != self[workload]:
            self._unsaved.add(workload.namespace)
            self._floors[workload] = floors
            if floors == _NOTHING:
                del self._floors[workload]

    async def _save(self, namespace: str) -> None:
        workloads = [each for each in self._floors.items() if each[0].namespace == namespace][-MOST_SAVED:]
        name, make = PREFIX + namespace, self._context.changes.make
        stored = _StoredFloors(1, workloads, [uid for uid, each in self.raised_in_vain.items() if each == namespace])
        body = {"metadata": {"name": name}, "data": {"lessons": msgspec.json.encode(stored).decode()}}
        try:
            await make(
                "PUT" if workloads else "DELETE", f"{self._path}/{name}", body if workloads else None, even_paused=True
            )
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            if workloads:
                await make("POST", self._path, body, even_paused=True)
