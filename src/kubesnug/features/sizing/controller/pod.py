"""A pod as sizing sees it: what it has, what its owner asked for, and the record that connects the two."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import mean
from typing import NamedTuple, Self

from kubesnug.cluster.kube.convert import written_containers
from kubesnug.cluster.kube.schema import KubePod, Resources
from kubesnug.core.objects import Container, Pod, Workload
from kubesnug.core.reasons import Why
from kubesnug.core.sentences import with_unit
from kubesnug.core.sizes import ContainerRecord, Size, SizeRecord, alike, size_of
from kubesnug.core.units import RESOURCES, Amount
from kubesnug.features.sizing.decisions.containers import hpa, rounding
from kubesnug.features.sizing.decisions.containers.qos import qos_class
from kubesnug.features.sizing.decisions.live.containers import Sizable
from kubesnug.features.sizing.decisions.live.terms import TargetRequests
from kubesnug.features.sizing.kube.workloads.kept import kept_requests
from kubesnug.features.sizing.model.workloads import HpaTarget, Kept

NO_RECORD = SizeRecord(version=1, containers={}, at=0.0)


class SizedPod(NamedTuple):
    source: KubePod
    workload: Workload
    record: SizeRecord
    containers: tuple[Container, ...]
    sizes: dict[str, Size]
    asked: dict[str, Size]
    kept: Kept  # the requests whose numbers mean something, and so stay the owner's

    @classmethod
    def of(cls, source: KubePod, workload: Workload, record: SizeRecord | None) -> Self:
        record, containers = record or NO_RECORD, written_containers(source)
        sizes = {each.name: size_of(each) for each in containers}
        return cls(source, workload, record, containers, sizes, record.originals(sizes), kept_requests(source.spec))

    @property
    def lasting(self) -> list[str]:
        """The containers that run for as long as the pod does."""
        return [each.name for each in self.containers if each.role != "init"]

    @property
    def apps(self) -> list[str]:
        return [each.name for each in self.containers if each.role == "app"]

    @property
    def changed(self) -> bool:
        return not all(alike(self.sizes[name], self.asked[name]) for name in self.lasting)

    @property
    def lent(self) -> Amount:
        """What it requests beyond its owner's requests."""
        return self._replace(sizes=self.asked).growth(self.sizes)

    @property
    def ours(self) -> bool:
        """Its present sizes are the ones that kubesnug asked for."""
        return self.record is not NO_RECORD and self.finished_resize

    @property
    def sized_as_whole(self) -> bool:
        """It has pod-level resources, which kube-scheduler and HPAs read in place of its containers'."""
        return self.source.spec.resources != Resources()

    @property
    def kept_until(self) -> float:
        """An owner's edit stands for a running pod. One that waits for room has to give way sooner."""
        return self.record.kept_until if self.source.spec.node_name else 0.0

    @property
    def unschedulable(self) -> bool:
        conditions = self.source.status.conditions
        return not self.source.spec.node_name and any(each.reason == "Unschedulable" for each in conditions)

    @property
    def finished_resize(self) -> bool:
        """False where the controller stopped between the record and the resize."""
        return all(alike(each.given, self.sizes.get(name, each.given)) for name, each in self.record.containers.items())

    def with_sizes(self, sizes: Mapping[str, Size]) -> Pod:
        containers = (
            Container(each.name, "", each.role, sizes[each.name].requests, sizes[each.name].limits)
            for each in self.containers
        )
        return Pod(uid="", name="", workload=self.workload, containers=tuple(containers))

    def as_new(self) -> Sizable:
        """The pod as its template would make it again."""
        return Sizable(self.with_sizes(self.asked).containers, self.asked)

    def running_requests(self, sizes: Mapping[str, Size]) -> Amount:
        running = [sizes[name].requests for name in self.lasting]
        return Amount(*(sum(each.get(resource, 0.0) for each in running) for resource in RESOURCES))

    def is_larger_than(self, node: Amount) -> bool:
        return any(asked > room for asked, room in zip(self.running_requests(self.asked), node, strict=True))

    def growth(self, sizes: Mapping[str, Size]) -> Amount:
        old, new = self.running_requests(self.sizes), self.running_requests(sizes)
        return Amount(*(max(after - before, 0.0) for before, after in zip(old, new, strict=True)))

    def changes_class(self, sizes: Mapping[str, Size]) -> bool:
        return qos_class(self.with_sizes(sizes).containers) != qos_class(self.containers)

    def misleads(self, target: HpaTarget, sizes: Mapping[str, Size]) -> bool:
        """Whether this percentage would not mean what the owner meant."""
        return any(
            sizes[name].requests.get(target.resource) != self.asked[name].requests.get(target.resource)
            for name in self.lasting
            if target.container in ("", name)
        )

    def trigger(self, target: HpaTarget) -> float | None:
        """The use for each pod that this percentage of the owner's requests stands for; None if one is missing."""
        return None if self.sized_as_whole else hpa.trigger_of(target, self.with_sizes(self.asked).containers)

    def record_of(
        self,
        sizes: Mapping[str, Size],
        desired: TargetRequests | None,
        now: float,
        kept_until: float = 0.0,
        *,
        new: bool = False,
        whys: Iterable[Why] = (),
    ) -> SizeRecord:
        old, overruled = self.record, self.record.overruled(self.sizes)
        entries = {
            name: old.containers[name]
            if name in overruled
            else ContainerRecord(self.asked[name], size if new else self.sizes[name], size)
            for name, size in sizes.items()
        }
        settled, assumed = (desired.settled, desired.assumed) if desired else (old.settled, old.assumed)
        return SizeRecord(
            version=1,
            containers=entries,
            at=now,
            settled=settled,
            kept_until=kept_until,
            assumed=assumed,
            reasons={why.reason.value: why.sentence() for why in whys},
        )


class PodResize(NamedTuple):
    pod: SizedPod
    sizes: Mapping[str, Size]
    desired: TargetRequests | None
    why: Why

    @property
    def detail(self) -> str:
        return ": ".join(filter(None, [self.why.detail, describe(self.pod.sizes, self.sizes)]))


def describe(before: Mapping[str, Size], after: Mapping[str, Size]) -> str:
    return ", ".join(
        f"{'CPU' if resource == 'cpu' else resource} {side} of {name} from "
        + " to ".join(with_unit(resource, float(each[resource])) if resource in each else "none" for each in (old, new))
        for name, size in after.items()
        for side, old, new in (
            ("request", before[name].requests, size.requests),
            ("limit", before[name].limits, size.limits),
        )
        for resource in RESOURCES
        if new.get(resource) != old.get(resource)
    )


def trigger_for(group: Sequence[SizedPod], target: HpaTarget) -> float | None:
    """An HPA reads its Ready pods alone, so a release counts as far as it has come. `group` has the oldest first."""
    triggers = [trigger for each in group if each.source.ready and (trigger := each.trigger(target))]
    return rounding.up(target.resource, mean(triggers)) if triggers else group[-1].trigger(target)
