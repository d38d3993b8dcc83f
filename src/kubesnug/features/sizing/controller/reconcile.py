"""One round's decisions. It reads and writes no cluster, and runs on a thread of its own."""

from collections import defaultdict
from collections.abc import Sequence

from kubesnug.cluster.kube.writes import Subject
from kubesnug.core.columns import NOWHERE
from kubesnug.core.objects import Workload
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.sizes import Size
from kubesnug.core.units import RESOURCES, Amount
from kubesnug.features.placement.decisions.loans import cpu_not_lent, room_to_raise
from kubesnug.features.sizing.controller.forecast import SizeForecast
from kubesnug.features.sizing.controller.knowledge import SizingState
from kubesnug.features.sizing.controller.replica import PodResize, Replica
from kubesnug.features.sizing.controller.triggers import Triggers
from kubesnug.features.sizing.decisions.containers.draft import held_up_by_init
from kubesnug.features.sizing.decisions.containers.qos import qos_class
from kubesnug.features.sizing.decisions.live.containers import UNBOUNDED, Sizable, worth_it
from kubesnug.features.sizing.decisions.live.terms import SizingBounds, TargetRequests
from kubesnug.features.sizing.decisions.reconciler import Drift
from kubesnug.features.sizing.kube.resize import NOT_RUNNING, applied_sizes, oom_kills, oom_looping
from kubesnug.features.sizing.model.records import ResourcePolicy, SizeReason

CRASH_LOOP = Why(Reason.OOM_KILLED, "it is in a crash loop")


class SizingReconcile:
    def __init__(self, knowledge: SizingState, forecast: SizeForecast, replicas: Sequence[Replica], now: float) -> None:
        self.forecast = forecast
        self.replicas: defaultdict[Workload, list[Replica]] = defaultdict(list)
        self.changes: list[PodResize] = []
        self.restarts: list[PodResize] = []
        self.states: list[tuple[Subject, Why]] = []  # why something is not as it would be
        self.triggers = Triggers(knowledge, self.states, now)
        self._knowledge, self._now = knowledge, now
        self._not_lent = cpu_not_lent(forecast.cluster)
        self._free = forecast.cluster.nodes.advertised - forecast.cluster.nodes.requested
        for replica in sorted(replicas, key=lambda each: each.source.metadata.created):
            self.replicas[replica.workload].append(replica)

    def decide(self) -> None:
        self._knowledge.offers = self.forecast.work_out(self.replicas, self._knowledge.offers)
        for workload, group in self.replicas.items():
            self._knowledge.guard.call("/".join(workload), self._size_workload, group)

    def _size_workload(self, group: Sequence[Replica]) -> None:
        first, first_restart = len(self.changes), len(self.restarts)
        try:
            wished = [(each, resource_policy) for each in group if (resource_policy := self._resource_policy(each))]
            for replica, resource_policy in wished:
                if resource_policy.resize or replica.changed:
                    self._size(replica, resource_policy)
                elif replica.sized_as_whole:
                    self._tell(replica, Why(Reason.POD_LEVEL_RESOURCES, "it sets spec.resources, so it is not sized"))
        finally:  # after a fault, no pod may change without its HPA
            changes, restarts = self.changes[first:], self.restarts[first_restart:]
            del self.changes[first:], self.restarts[first_restart:]
        if not (wished and self.triggers.keep(group, [*changes, *restarts], wished[-1][1])):  # else the HPA goes first
            self.changes += changes
            self.restarts += restarts

    def _resource_policy(self, replica: Replica) -> ResourcePolicy | None:
        try:
            return self._knowledge.resource_policy(replica)
        except ValueError as error:
            self._tell(replica, Why(SizeReason.BAD_ANNOTATION, f"its size is left alone: {error}"))
            return None

    def _size(self, replica: Replica, resource_policy: ResourcePolicy) -> None:
        source, knowledge = replica.source, self._knowledge
        if (pending := source.status.pending_resize).reason == "Infeasible" and replica.ours:
            why = Why(SizeReason.INFEASIBLE, f"its node cannot apply the size ({pending.message or 'no cause given'})")
            if (applied := self._taken_back(replica)) != replica.sizes:
                self.changes.append(PodResize(replica, applied, None, why))
                return
        drift = self.forecast.drift(replica, knowledge.gauges.with_cache.get(replica.workload, 0.0))
        terms = knowledge.terms(replica, resource_policy, converting=True)
        owed = (terms.quotas and any(replica.lent)) or (replica.kept and replica.changed)
        if drift is None and terms.plain and not owed:
            return
        overruled = replica.record.overruled(replica.sizes)
        if not overruled and self._replace_if_starved(replica, resource_policy):
            return
        frozen = {*knowledge.obstacles(replica), *((name, resource) for name in overruled for resource in RESOURCES)}
        node = self.forecast.cluster.pods.node[self.forecast.row(replica)]
        if node != NOWHERE and not source.spec.node_name:  # placed at its present size, and about to be bound
            return
        room = UNBOUNDED if node == NOWHERE else self._room(replica, node)
        change, held = self._in_place(
            Sizable(replica.containers, replica.asked, True, frozen, room), replica, drift, terms
        )
        if change:
            self.changes.append(change)
            if node != NOWHERE:
                self._free[node] -= replica.growth(change.sizes)
        if overruled and not change:
            names = ", ".join(sorted(overruled))
            self._tell(replica, Why(SizeReason.CHANGED_BY_OTHERS, f"somebody else has sized {names}, and that stands"))
        elif rest := self._only_when_new(
            replica._replace(sizes=dict(change.sizes)) if change else replica, drift, terms
        ):
            self._tell(replica, rest.why)
            if resource_policy.allow_restart and not change:
                self.restarts.append(rest)
        elif held:
            self._tell(replica, held)

    def _room(self, replica: Replica, node: int) -> Amount:
        cpu, memory = self._free[node].tolist()
        return Amount(room_to_raise(cpu, self._not_lent[node], replica.growth(replica.asked).cpu), memory)

    def _taken_back(self, replica: Replica) -> dict[str, Size]:
        """Only requests can be too large for a node, so a limit stays where the API server would not lower it."""
        applied = replica.sizes | applied_sizes(replica.source)
        kept = {name: Size(size.requests, replica.sizes[name].limits) for name, size in applied.items()}
        return applied if self._knowledge.rules.support.lower_memory_limits or replica.changes_class(kept) else kept

    def _replace_if_starved(self, replica: Replica, resource_policy: ResourcePolicy) -> bool:
        """For a pod that is killed for want of memory that only a new one can get. Whether it is in a crash loop."""
        knowledge, source = self._knowledge, replica.source
        names = looping = oom_looping(source, self._now)
        if in_vain := source.metadata.uid in knowledge.lessons.raised_in_vain:
            names = looping or [name for name, time in oom_kills(source) if time > replica.record.at]
        if not names:
            return False
        aim, terms = self._next_size(replica), knowledge.terms(replica, resource_policy)
        sizes = knowledge.fit(replica, replica.as_new(), aim, terms, self._now).sizes
        had = replica.asked if in_vain else replica.sizes
        if all(sizes[name].limits.get("memory", 0) <= had[name].limits.get("memory", 0) for name in names):
            return False
        why = Why(SizeReason.NOT_IN_PLACE, f"{NOT_RUNNING}, so its successor gets the higher memory limit")
        self._tell(replica, why)
        if knowledge.resource_policy(replica, down=bool(looping)).allow_restart:
            self.restarts.append(PodResize(replica, sizes, aim, CRASH_LOOP if looping else why))
        return bool(looping)

    def _in_place(
        self, pod: Sizable, replica: Replica, drift: Drift | None, terms: SizingBounds
    ) -> tuple[PodResize | None, Why | None]:
        """The change, if there is one, and else what holds the pod at its size."""
        bound = self._knowledge.fit(replica, pod, None, terms, self._now)
        aimed = self._knowledge.fit(replica, pod, drift.aim, terms, self._now) if drift else bound
        forced = bound.notes[0] if bound.notes else Why(SizeReason.OWNERS_SIZE, "its annotations bound it")
        if drift and worth_it(bound.sizes, aimed.sizes, drift.resources):
            why = drift.aim.why if bound.sizes == replica.sizes else forced
            return PodResize(replica, aimed.sizes, drift.aim, why), None
        if bound.sizes != replica.sizes:
            return PodResize(replica, bound.sizes, None, forced), None
        return None, next(iter(aimed.notes), None)

    def _only_when_new(self, replica: Replica, drift: Drift | None, terms: SizingBounds) -> PodResize | None:
        """The size that a replacement would get and this pod cannot."""
        obstacles = {
            (name, resource): cause
            for (name, resource), cause in self._knowledge.obstacles(replica).items()
            if cause != NOT_RUNNING and (name in replica.lasting or held_up_by_init(replica.with_sizes(replica.sizes)))
        }
        if not obstacles and qos_class(replica.containers) == "Burstable" and terms.resource_policy.resize:
            return None
        aim = self._next_size(replica) if drift else None
        start = (
            replica.as_new() if aim or not terms.resource_policy.resize else Sizable(replica.containers, replica.asked)
        )
        old, new = replica.sizes, self._knowledge.fit(replica, start, aim, terms, self._now).sizes
        causes = (
            cause for (name, resource), cause in obstacles.items() if old[name].of(resource) != new[name].of(resource)
        )
        cause = next(causes, "its QoS class would change" if replica.changes_class(new) else "")
        if not cause or not worth_it(old, new, drift.resources if drift else RESOURCES):
            return None
        fallback = "it will be restarted" if terms.resource_policy.allow_restart else "its successor gets the new size"
        return PodResize(replica, new, aim, Why(SizeReason.NOT_IN_PLACE, f"{cause}, so {fallback}"))

    def _next_size(self, replica: Replica) -> TargetRequests | None:
        offers = self.forecast.offers
        aim = offers.of(replica.workload).aim
        return aim and offers.for_new_pod(replica.workload, aim, replica.running_requests(replica.asked))

    def _tell(self, replica: Replica, why: Why) -> None:
        self.states.append((Subject(replica.source.metadata), why))
