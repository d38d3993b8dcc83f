"""Puts original sizes and HPA targets back, from the records in the cluster. It needs no controller."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from http import HTTPStatus
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from kubesnug.app.plan.inventory import read_inventory
from kubesnug.app.restore.restarts import Restarts, why_it_stays
from kubesnug.app.restore.room import RestoreRoom, ask_for_nodes, find_room, withdraw_spare
from kubesnug.cluster.changes import Changes
from kubesnug.cluster.hpa_writes import patch_hpa
from kubesnug.cluster.kube import kinds
from kubesnug.cluster.kube.client import STRATEGIC_MERGE, ApiError, Kube, decode
from kubesnug.cluster.kube.convert import amounts, to_pod
from kubesnug.cluster.kube.enrolment import is_daemon
from kubesnug.cluster.kube.hpa import HPAS, ORIGINALS, Hpa
from kubesnug.cluster.kube.kinds import NODES, pod_path
from kubesnug.cluster.kube.listers import Listers, claim_paths
from kubesnug.cluster.kube.metrics_api import read_metrics_api
from kubesnug.cluster.kube.pause import set_paused
from kubesnug.cluster.kube.schema import KubePod, Object
from kubesnug.cluster.kube.size_records import RECORD, SEAL, claimed_record, new_seal, read_seal
from kubesnug.cluster.kube.watch import list_items
from kubesnug.cluster.sweeper import Sweeper
from kubesnug.core.arrays import Floats
from kubesnug.core.errors import ServiceError
from kubesnug.core.objects import Workload
from kubesnug.core.readings import Readings
from kubesnug.core.sizes import Size
from kubesnug.core.units import NOTHING, RESOURCES, Amount
from kubesnug.features.sizing.controller.pod import SizedPod, describe
from kubesnug.features.sizing.decisions.live.containers import UNBOUNDED
from kubesnug.features.sizing.decisions.live.restoring import Shortfall, restorable, to_replace, was_killed
from kubesnug.features.sizing.kube.hpa_targets import percentage_targets, restoring_patch
from kubesnug.features.sizing.kube.resize import has_taken_effect, obstacles, read_support, resize_body
from kubesnug.features.sleep.undo import wake_apps

# For controllers to hear of the pause, and to finish the writes that they have begun.
SETTLE = 1.0
POLL_EVERY = 1.0
ASK_AGAIN = 30.0


class RestoreOptions(NamedTuple):
    home: str
    pace: float  # seconds between two changes
    patience: float  # how long kubelets, new pods and new nodes may take after the last
    dry_run: bool = False
    trust_unsealed: bool = False
    only: Collection[str] = ()  # the work of "sizes" or "colocation", once that is switched off; it takes no pause
    restart: bool = False  # replace the pods that cannot be restored in place

    def covers(self, feature: str) -> bool:
        return not self.only or feature in self.only


class Restored(Struct):
    """Objects are named as kind/namespace/name."""

    restored: dict[str, str] = {}  # with what was put back
    left: dict[str, str] = {}  # with the cause
    nodes_needed: list[str] = []  # the machine types that the pods that are left need
    restart_helps: bool = False


class Restorer:
    def __init__(self, kube: Kube, options: RestoreOptions, report: Callable[[str], None]) -> None:
        self._kube, self._options, self._report = kube, options, report
        self._result = Restored()
        self._sent: dict[str, str] = {}
        self._would_be: dict[str, SizedPod] = {}  # by uid, the pods that a dry run has not really resized
        self._steps = 0  # resizes and restarts so far
        self._restarts = Restarts(kube)
        self._asked_at = -math.inf
        self._unwoken: dict[str, str] = {}

    async def restore(self) -> Restored:
        kube, options = self._kube, self._options
        if not (options.dry_run or options.only):
            await set_paused(kube, options.home, True)
            await asyncio.sleep(SETTLE)
        if not options.only:
            await self._wake_apps()
        self._seal, self._support = await read_seal(kube, options.home), await read_support(kube)
        try:
            self._use = (await read_metrics_api(kube)).pods
        except ServiceError:  # it only refines the order
            self._use = Readings().pods
        deadline = self._kube.clock.monotonic() + options.patience
        while True:
            steps, self._result.left, self._result.restart_helps = self._steps, dict(self._unwoken), False
            replicas = await self._read_pods()
            busy = [await self._restore_pod(each) for each in replicas]
            if (options.dry_run or self._steps == steps) and not options.only:
                busy.append(await self._finish_elsewhere(replicas))
            if self._steps > steps:
                deadline = self._kube.clock.monotonic() + options.patience
            if options.dry_run or (
                self._steps == steps and (not any(busy) or self._kube.clock.monotonic() >= deadline)
            ):
                break
            await asyncio.sleep(POLL_EVERY)
        unfinished = [each for each in (*replicas, *self._doubted) if _name(each.source) in self._result.left]
        for hpa in (await list_items(kube, HPAS))[0]:
            if ORIGINALS in hpa.metadata.annotations and options.covers("sizes"):
                await self._restore_hpa(hpa, [each for each in unfinished if each.workload == hpa.workload])
        return self._result

    async def _wake_apps(self) -> None:
        sweeper = Sweeper(self._kube, dry_run=self._options.dry_run)
        for name in await wake_apps(sweeper):
            self._done(name, "woken")
        self._unwoken = sweeper.swept.failed

    async def _read_pods(self) -> list[SizedPod]:
        """The pods with a record, in the order in which they get room."""
        pods, _ = await list_items(self._kube, kinds.PODS)
        self._nodes = {each.metadata.name: each for each in (await list_items(self._kube, NODES))[0]}
        listers = Listers(
            replica_sets={each.metadata.path: each for each in (await list_items(self._kube, kinds.REPLICA_SETS))[0]}
        )
        self._requested: defaultdict[str, Floats] = defaultdict(lambda: np.zeros(2))
        self._doubted: list[SizedPod] = []  # as their unsealed records have them
        replicas, by_workload = [], defaultdict[Workload, list[KubePod]](list)
        for pod in pods:
            by_workload[listers.workload_of(pod.metadata)].append(pod)
            try:
                self._requested[pod.spec.node_name] += to_pod(pod, listers).requests
            except ValueError:  # kubesnug has never sized a pod that it cannot read
                continue
            if RECORD in pod.metadata.annotations and not pod.metadata.deletion_timestamp:
                sealed = self._seal.record(pod.metadata) if self._seal else None
                record = sealed or claimed_record(pod.metadata)
                replica = SizedPod.of(pod, listers.workload_of(pod.metadata), record)
                if not self._options.covers(_sized_by(replica)):
                    continue
                if sealed or (record and self._options.trust_unsealed):
                    replicas.append(replica)
                else:
                    self._doubted.append(replica)
                    self._result.left[_name(pod)] = (
                        "its record is unreadable or lacks kubesnug's seal; see --trust-unsealed"
                    )
        for pod in self._restarts.follow(by_workload):
            self._steps += 1
            self._done(_name(pod), "replaced by a pod of the original size")
        return sorted(replicas, key=lambda each: self._shortfall(each).rank())

    def _shortfall(self, replica: SizedPod) -> Shortfall:
        pod = replica.source
        reading = self._use.get((pod.metadata.namespace, pod.metadata.name))
        return Shortfall(
            node=pod.spec.node_name,
            asked=replica.running_requests(replica.asked),
            requests=replica.running_requests(replica.sizes),
            use=reading.usage if reading else NOTHING,
            priority=pod.spec.priority,
            daemon=is_daemon(pod),
            stateful=replica.workload.kind == "StatefulSet" or any(claim_paths(pod)),
        )

    def _free(self, node: str) -> Amount:
        allocatable = amounts(self._nodes[node].status.allocatable) if node in self._nodes else {}
        return Amount(
            *(np.array([allocatable.get(each, np.inf) for each in RESOURCES]) - self._requested[node]).tolist()
        )

    def _restorable(self, replica: SizedPod, room: Amount) -> tuple[dict[str, Size], list[str]]:
        pod = replica.source
        in_the_way = obstacles(pod, self._nodes.get(pod.spec.node_name), self._support)
        return restorable(replica.containers, replica.asked, in_the_way, room)

    async def _finish_elsewhere(self, replicas: Sequence[SizedPod]) -> bool:
        """Asks for the nodes that the pods that are left need, and replaces them if it may. Whether to try again."""
        options, result, restarts = self._options, self._result, self._restarts
        left = (each for each in replicas if _name(each.source) in result.left)
        leaving = self._leaving([self._would_be.get(each.source.metadata.uid, each) for each in left])
        for restart in restarts.under_way.values():
            result.left[_name(restart.pod)] = "its successor is not Ready"
        result.restart_helps, result.nodes_needed = bool(leaving or restarts.under_way), []
        coming = list(restarts.unplaced())  # they get the room first
        if not (leaving or coming):
            await self._ask(RestoreRoom())
            return result.restart_helps
        going = {each.pod.metadata.uid for each in restarts.under_way.values()}
        waiting = [each for each in leaving if each.source.metadata.uid not in going]
        uids = [pod.metadata.uid for pod in (*coming, *(each.source for each in waiting))]
        grown = {uid: each.with_sizes(each.sizes).containers for uid, each in self._would_be.items()}
        room = find_room(await read_inventory(self._kube), uids, grown)
        result.nodes_needed = [shape.name for shape in room.nodes]
        await self._ask(room)
        for replica in waiting:
            if replica.source.metadata.uid not in room.ready:
                result.left[_name(replica.source)] += "; no node has room for its successor yet"
            elif options.restart and restarts.may_begin(replica):
                await self._restart(replica)
        return options.restart

    def _leaving(self, left: Sequence[SizedPod]) -> list[SizedPod]:
        going = {each.pod.metadata.uid for each in self._restarts.under_way.values()}
        pods = []
        for replica in left:
            pod = replica.source
            killed = any(was_killed(replica.sizes[name], replica.asked[name]) for name in replica.lasting)
            if (
                stays := "raise that limit in its template, or its successor is killed too"
                if killed
                else why_it_stays(pod)
            ):
                self._result.left[_name(pod)] += f"; {stays}"
            stuck = self._restorable(replica, UNBOUNDED)[1] or pod.status.pending_resize.reason == "Infeasible"
            in_place = not stuck and pod.metadata.uid not in going
            pods.append(self._shortfall(replica)._replace(in_place=in_place, replaceable=not stays))
        return [left[at] for at in to_replace(pods, {each.node: self._free(each.node) for each in pods})]

    async def _ask(self, room: RestoreRoom) -> None:
        if self._options.dry_run:
            return
        try:
            missing = await withdraw_spare(self._kube, room.nodes)
            if missing and self._kube.clock.monotonic() >= self._asked_at + ASK_AGAIN:
                self._asked_at = self._kube.clock.monotonic()
                await ask_for_nodes(self._kube, self._options.home, missing, room.conventions)
                self._report(f"asked the node autoscaler for {', '.join(each.name for each in missing)}")
        except ApiError as error:
            self._report(f"the node autoscaler could not be told what is needed: {error}")

    async def _restart(self, replica: SizedPod) -> None:
        name = _name(replica.source)
        if self._options.dry_run:
            self._report(f"would replace {name}")
            return
        await asyncio.sleep(self._options.pace)
        try:
            await self._restarts.begin(replica)
        except ApiError as error:
            self._result.left[name] = f"it could not be replaced: {error}"
        else:
            self._steps += 1
            self._report(f"replacing {name}")

    async def _restore_pod(self, replica: SizedPod) -> bool:
        """Whether to try it again."""
        try:
            return await (self._resize(replica) if replica.changed else self._finish(replica))
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                self._result.left[_name(replica.source)] = str(error)
            return error.status == HTTPStatus.CONFLICT

    async def _resize(self, replica: SizedPod) -> bool:
        pod, name = replica.source, _name(replica.source)
        sizes, causes = self._restorable(replica, self._free(pod.spec.node_name))
        if causes:
            self._result.left[name] = "; ".join(causes)
        if sizes == replica.sizes:
            return False
        self._requested[pod.spec.node_name] += replica.growth(sizes)
        if self._options.dry_run:
            self._would_be[pod.metadata.uid] = replica._replace(sizes=sizes)
            self._done(name, describe(replica.sizes, sizes))
            return False
        await asyncio.sleep(self._options.pace)
        version = pod.metadata.resource_version
        if causes:  # the record must explain the size that is left
            version = await self._record(replica, sizes)
        body = resize_body(pod, version, replica.sizes, sizes)
        await self._kube.send("PATCH", f"{pod_path(pod.metadata)}/resize", body, content_type=STRATEGIC_MERGE)
        self._sent[name] = describe(replica.sizes, sizes)
        self._steps += 1
        return True

    async def _record(self, replica: SizedPod, sizes: Mapping[str, Size]) -> str:
        meta = replica.source.metadata
        annotations = (self._seal or new_seal()).annotations(
            meta, replica.record_of(sizes, None, self._kube.clock.now())
        )
        body = {"metadata": {"resourceVersion": meta.resource_version, "annotations": annotations}}
        answer = await self._kube.send("PATCH", pod_path(meta), body, content_type=STRATEGIC_MERGE)
        return decode(answer, Object, pod_path(meta)).metadata.resource_version

    async def _finish(self, replica: SizedPod) -> bool:
        pod, name = replica.source, _name(replica.source)
        if not has_taken_effect(pod, replica.sizes):
            pending = pod.status.pending_resize
            self._result.left[name] = (
                f"its kubelet has not applied the size: {pending.reason or 'no answer'} {pending.message}".strip()
            )
            return pending.reason != "Infeasible"
        if not self._options.dry_run:
            body = {"metadata": {"uid": pod.metadata.uid, "annotations": {RECORD: None, SEAL: None}}}
            await self._kube.send("PATCH", pod_path(pod.metadata), body, content_type=STRATEGIC_MERGE)
        if name in self._sent:
            self._done(name, self._sent[name])
        return False

    async def _restore_hpa(self, hpa: Hpa, unfinished: list[SizedPod]) -> None:
        name, converted = (
            f"hpa/{hpa.metadata.path}",
            [each.original for each in percentage_targets(hpa) if each.converted],
        )
        if hpa.metrics_held:
            self._result.left[name] = "a ReplicaPolicy sets its targets; run this again once that has let go of it"
            return
        if any(each.misleads(target, each.sizes) for each in unfinished for target in converted):
            self._result.left[name] = "its target stays absolute, as a percentage would misread the pods that are left"
            return
        try:
            if not self._options.dry_run:
                await asyncio.sleep(self._options.pace)
                now = await self._kube.get(hpa.path, Hpa)  # its status changes every few seconds
                await patch_hpa(Changes.direct(self._kube), now, restoring_patch(now))
        except ApiError as error:
            self._result.left[name] = str(error)
            return
        if converted:
            self._done(name, ", ".join(f"{each.resource} target {each.utilization:g}%" for each in converted))

    def _done(self, name: str, what: str) -> None:
        self._result.restored[name] = what
        self._report(f"{'would restore' if self._options.dry_run else 'restored'} {name}: {what}")


def _sized_by(replica: SizedPod) -> str:
    """Only an offline pod gets a CPU limit below its owner's."""
    limits = ((size.limits, replica.asked[name].limits) for name, size in replica.sizes.items())
    return "colocation" if any(now.get("cpu", math.inf) < own.get("cpu", math.inf) for now, own in limits) else "sizes"


def _name(pod: KubePod) -> str:
    return f"pod/{pod.metadata.path}"
