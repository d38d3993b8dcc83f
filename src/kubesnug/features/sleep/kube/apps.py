"""Follows all that bears on whether apps may sleep, and describes them a namespace at a time."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Generic, NamedTuple

from kubesnug.cluster.kube.client import ApiError, Kube
from kubesnug.cluster.kube.enrolment import SYSTEM_NAMESPACES
from kubesnug.cluster.kube.kinds import NAMESPACES, Item, Kind
from kubesnug.cluster.kube.schema import Meta, Object
from kubesnug.cluster.kube.watch import Watch, is_not_installed, list_items
from kubesnug.cluster.tasks import all_of
from kubesnug.core.objects import Workload
from kubesnug.core.reasons import Why
from kubesnug.core.settings import Settings
from kubesnug.core.units import MINUTE
from kubesnug.features.replicas.model import Scaling
from kubesnug.features.replicas.policy import POLICIES, ReplicaPolicy, followed_scaling
from kubesnug.features.replicas.settings import ReplicaSettings
from kubesnug.features.sleep.kube import objects, obstacles
from kubesnug.features.sleep.kube.network_policies import NETWORK_POLICIES, OTHER_POLICIES, NetworkRules, Party
from kubesnug.features.sleep.kube.objects import ACTIVATOR_LABELS, OPT_IN, AppAutoscaler, AppService, Scalable
from kubesnug.features.sleep.kube.obstacles import unless_waived
from kubesnug.features.sleep.model import App, Route, SleepReason
from kubesnug.features.sleep.settings import SleepSettings

LOOK_AGAIN = MINUTE  # for a custom resource's definition

_Selected = tuple[AppService, Route, list[str]]  # with another workload that the Service selects


class Described(NamedTuple):
    app: App
    scaling: Scaling | None  # of the ReplicaPolicy that it follows


class ByNamespace(Generic[Item]):
    """A kind's objects. Those of the whole cluster are under the empty name."""

    def __init__(
        self, kube: Kube, kind: Kind[Item], changed: Callable[[str], None], essence: Callable[[Item], object]
    ) -> None:
        """`changed` is told the namespace when an object comes or goes, or its `essence` changes."""
        self.watch, self._kube, self._kind = Watch(kube, kind, self._put, self._drop), kube, kind
        self.listeners: list[Callable[[Item], None]] = []  # told of every version
        self.groups: dict[str, dict[str, Item]] = {}
        self._changed, self._essence, self._served = changed, essence, True

    def __getitem__(self, namespace: str) -> Collection[Item]:
        return self.groups.get(namespace, {}).values()

    def __iter__(self) -> Iterator[Item]:
        return (each for group in self.groups.values() for each in group.values())

    @property
    def current(self) -> bool:
        return self.watch.current or not self._served

    async def load(self) -> None:
        """The cluster may lack a custom resource's definition."""
        try:
            await self.watch.list()
            self._served = True
        except ApiError as error:
            if not await is_not_installed(self._kube, self._kind, error):
                raise
            self._served = False

    async def follow(self, every: float) -> None:
        while not self._served:
            await asyncio.sleep(every)
            await self.load()
        await self.watch.follow()

    def _put(self, item: Item) -> None:
        group = self.groups.setdefault(item.metadata.namespace, {})
        before, group[item.metadata.name] = group.get(item.metadata.name), item
        if before is None or self._essence(before) != self._essence(item):
            self._changed(item.metadata.namespace)
        for listener in self.listeners:
            listener(item)

    def _drop(self, item: Item) -> None:
        group = self.groups[item.metadata.namespace]
        del group[item.metadata.name]
        if not group:
            del self.groups[item.metadata.namespace]
        self._changed(item.metadata.namespace)


class Apps:
    def __init__(self, kube: Kube, settings: Settings, home: str, namespaces: Mapping[str, Object]) -> None:
        self.outdated: set[str] = set()  # the namespaces to describe again; the empty name stands for all
        self.meshed: dict[Workload, str] = {}  # by the sidecars of its latest pod
        self._settings, self._home, self._namespaces = settings, home, namespaces
        self._activator_labels: Mapping[str, str] = ACTIVATOR_LABELS
        self._network: NetworkRules | None = None
        self._shared: object = None

        def kept(kind: Kind[Item], essence: Callable[[Any], object] = _spec) -> ByNamespace[Item]:
            return ByNamespace(kube, kind, self.outdated.add, essence)

        self.policies = kept(POLICIES)
        self.workloads = {name: kept(kind, _shape) for name, kind in objects.SCALABLES.items()}
        self._services, self._autoscalers = kept(objects.APP_SERVICES), kept(objects.AUTOSCALERS, lambda hpa: hpa.spec)
        self._bindings = kept(objects.TARGET_GROUP_BINDINGS)
        self._network_policies = ByNamespace(kube, NETWORK_POLICIES, self.network_changed, _spec)
        self._other_policies = {name: kept(kind, lambda _: None) for name, kind in OTHER_POLICIES.items()}
        self._stores: list[ByNamespace[Any]] = [*self.workloads.values(), *self._other_policies.values()]
        self._stores += [self._services, self._autoscalers, self._bindings, self._network_policies]

    @property
    def current(self) -> bool:
        return all(each.current for each in self._stores)

    async def load(self) -> None:
        """All but the ReplicaPolicies, which are needed earlier, or not at all."""
        await all_of(each.load() for each in self._stores)

    async def follow(self) -> None:
        await all_of(each.follow(LOOK_AGAIN) for each in self._stores)

    def find(self, workload: Workload) -> Scalable | None:
        return self.workloads[workload.kind].groups.get(workload.namespace, {}).get(workload.name)

    def network_changed(self, namespace: str) -> None:
        self._network = None
        self.outdated.add(namespace)

    def take_outdated(self) -> set[str] | None:
        """None stands for all."""
        names, before, self._shared = set(self.outdated), self._shared, self._rules().shared
        self.outdated.clear()
        return None if names & {"", self._home} or before != self._shared else names

    def label_activators(self, labels: Mapping[str, str]) -> None:
        lasting = {key: value for key, value in labels.items() if key not in obstacles.OF_ONE_POD}
        if lasting != self._activator_labels:
            self._activator_labels = lasting
            self.network_changed(self._home)

    def ports_in_use(self) -> set[int]:
        """ingress-nginx also tries a Service's numbered `targetPort` on an endpoint that has several ports."""
        targets = (port.target_port for each in self._services if len(each.spec.ports) > 1 for port in each.spec.ports)
        return {each for each in targets if isinstance(each, int)} | self._rules().named_ports

    def is_opted_in(self, name: str) -> bool:
        """Whether any app of the namespace may be."""
        return _switch(self._meta(name)) == "true" or any(each.asks_for_sleep for each in self.policies[name])

    def describe(self, name: str) -> list[Described]:
        found = [each for kind in self.workloads.values() for each in kind[name]]
        if name == self._home or name in SYSTEM_NAMESPACES or not found:
            return []
        selected = _selections(found, self._services[name])
        policies: dict[Workload, ReplicaPolicy] = {}
        for policy in sorted(self.policies[name], key=lambda each: (each.metadata.created, each.metadata.name)):
            if policy.acts:
                policies.setdefault(policy.workload, policy)
        scalings = {key: followed_scaling(each, self._settings.of(ReplicaSettings)) for key, each in policies.items()}
        autoscalers = defaultdict(list)
        for hpa in self._autoscalers[name]:
            autoscalers[hpa.spec.scale_target_ref.kind, hpa.spec.scale_target_ref.name].append(hpa)
        return [
            self._describe(each, scalings, selected[each.workload], autoscalers[each.workload[1:]]) for each in found
        ]

    def _describe(
        self,
        found: Scalable,
        scalings: Mapping[Workload, Scaling | None],
        selected: Collection[_Selected],
        autoscalers: Collection[AppAutoscaler],
    ) -> Described:
        workload, namespace = found.workload, self._meta(found.metadata.namespace)
        own, shared = scalings.get(workload), scalings.get(Workload(namespace.name, "Namespace", namespace.name))
        scaling, despite = own or shared, obstacles.waived(found.metadata, namespace)
        stated = scaling.sleeps_when_idle if scaling else None
        by_idleness = (_switch(namespace) == "true" if stated is None else stated) and workload.kind != "CronJob"
        scheduled = scaling is not None and scaling.schedule.reaches_zero

        services, routes, unwakeable = [], [], []
        to_pods = {
            each.spec.service_ref.name for each in self._bindings[namespace.name] if each.spec.target_type == "ip"
        }
        for service, route, others in selected:
            services.append(route)
            causes = list(obstacles.service_obstacles(service, others, route.service in to_pods))
            unwakeable += [why for reason, cause in causes for why in unless_waived(reason, cause, despite)]
            if route.ports and all(reason is SleepReason.NOT_TCP for reason, _ in causes):
                routes.append(route)
        if not routes:
            unwakeable.append(Why(SleepReason.NO_SERVICE, "no Service could wake it, so only a schedule applies"))
        if guarded := next(self._guards(found, namespace, routes, despite), None):
            routes, unwakeable = [], [guarded]
        for hpa in autoscalers:
            if any(each.type == "External" for each in hpa.spec.metrics):
                cause = f"HPA {hpa.metadata.name} scales it by outside work, such as a queue's, which would not wake it"
                unwakeable += unless_waived(SleepReason.OWN_WORK, cause, despite)
        app = App(
            workload=workload,
            replicas=found.replicas_awake,
            opted_in=(by_idleness or scheduled) and _switch(found.metadata) != "false",
            by_idleness=by_idleness,
            with_namespace=own is None and scheduled,
            services=tuple(services),
            routes=tuple(routes),
            pinned=next(obstacles.pins(found, autoscalers, despite), None),
            unwakeable=next(iter(unwakeable), None),
            despite=despite,
        )
        return Described(app, scaling)

    def _guards(self, found: Scalable, namespace: Meta, routes: list[Route], despite: frozenset[str]) -> Iterator[Why]:
        """The rules of access that an activator would undo, or be stopped by."""
        if not routes:
            return
        template, rules, policy = found.spec.template, self._rules(), SleepReason.NETWORK_POLICY
        if mesh := obstacles.mesh_of(template, namespace) or self.meshed.get(found.workload):
            cause = f"the activators are outside {mesh}, so its rules would not know the first clients, or refuse them"
            yield from unless_waived(SleepReason.MESH, cause, despite)
        app = Party(namespace.name, namespace.labels, template.metadata.labels)
        for port in filter(
            None, (objects.target_port(template.spec, each.target) for route in routes for each in route.ports)
        ):
            if cause := rules.shuts_out(app, port):
                way = f"admit them and annotate its namespace {obstacles.DESPITE}={policy}"
                yield Why(policy, f"{cause}; to let anyone in the cluster through them, {way}")
            if cause := rules.differs(app, port):
                yield from unless_waived(policy, cause, despite)
        for kind, store in self._other_policies.items():
            for each in (*store[namespace.name], *store[self._home], *store[""])[:1]:
                yield from unless_waived(
                    policy, f"the activators may be a way around {kind} {each.metadata.path}", despite
                )

    def _rules(self) -> NetworkRules:
        if self._network is None:
            activators = Party(self._home, self._meta(self._home).labels, self._activator_labels)
            self._network = NetworkRules(self._network_policies, activators, self._settings.of(SleepSettings).ports)
        return self._network

    def _meta(self, namespace: str) -> Meta:
        return self._namespaces.get(namespace, Object(Meta(name=namespace))).metadata


def _selections(
    workloads: Collection[Scalable], services: Collection[AppService]
) -> defaultdict[Workload, list[_Selected]]:
    """Which Services select which workloads, without comparing each with each."""
    serving = [each for each in workloads if each.KIND != "CronJob"]
    by_label, found = defaultdict(list), defaultdict(list)
    for each in serving:
        for label in each.spec.template.metadata.labels.items():
            by_label[label].append(each)
    for service in sorted(services, key=lambda each: each.metadata.name):
        if route := obstacles.to_route(service):
            labels = {each for each in route.selector.items() if each[0] not in obstacles.OF_ONE_POD}
            pod = route.selector.get("statefulset.kubernetes.io/pod-name", "").rpartition("-")[0]
            chosen = [
                each.workload
                for each in min((by_label[label] for label in labels), key=len, default=serving)
                if labels <= each.spec.template.metadata.labels.items() and pod in ("", each.metadata.name)
            ]
            for workload in chosen:
                others = [f"{each.kind} {each.name}" for each in chosen[:2] if each != workload]
                found[workload].append((service, route, others))
    return found


async def read_apps(kube: Kube, settings: Settings, namespaces: Collection[str]) -> list[App]:
    """Opted in or not, once and without a controller."""
    known = {each.metadata.name: each for each in (await list_items(kube, NAMESPACES))[0]}
    apps = Apps(kube, settings, "kube-system", known)
    await all_of([apps.load(), apps.policies.load()])
    return [each.app for name in sorted(namespaces or known) for each in apps.describe(name)]


def _switch(meta: Meta) -> str:
    return (meta.labels.get(OPT_IN) or meta.annotations.get(OPT_IN, "")).strip().lower()


def _spec(item: Any) -> object:
    return item.metadata.uid, item.metadata.annotations, item.spec


def _shape(found: Scalable) -> object:
    """All that its description rests on. Sleeping and waking change none of it."""
    meta, spec = found.metadata, found.spec
    marks = _switch(meta), meta.annotations.get(obstacles.DESPITE), meta.controller, obstacles.reverting_tool(found)
    return meta.uid, marks, spec.template, spec.persistent_volume_claim_retention_policy
