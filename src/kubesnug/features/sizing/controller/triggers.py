"""Decides which HPA targets must change, so that each HPA scales at the use that its owner meant."""

from collections.abc import Iterator, Sequence

from kubesnug.cluster.kube.hpa import Hpa
from kubesnug.cluster.kube.writes import Subject
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.sizes import SizeBlocker
from kubesnug.features.sizing.controller.pod import PodResize, SizedPod, trigger_for
from kubesnug.features.sizing.controller.state import SizingState
from kubesnug.features.sizing.decisions.live.containers import worth_it
from kubesnug.features.sizing.kube.hpa_targets import hpa_blocker, is_convertible, percentage_targets
from kubesnug.features.sizing.model.records import ResourcePolicy
from kubesnug.features.sizing.model.workloads import HpaTarget
from kubesnug.features.sizing.settings import SizingSettings


class Triggers:
    def __init__(self, state: SizingState, states: list[tuple[Subject, Why]], now: float) -> None:
        self.changes: list[tuple[Hpa, dict[HpaTarget, float]]] = []  # one with no target is to be restored
        self._state, self._states, self._now = state, states, now

    def keep(self, group: Sequence[SizedPod], planned: Sequence[PodResize], resource_policy: ResourcePolicy) -> bool:
        """Whether an HPA must change before these pods do. They are one workload's, oldest first."""
        waiting, settings = False, self._state.settings.of(SizingSettings)
        for hpa in self._state.informers.hpas[group[0].workload]:
            targets = percentage_targets(hpa)
            if resource_policy.resize and not all(each.converted for each in targets):
                self._tell_what_blocks(hpa, group[-1])
            if hpa.metrics_held:
                continue
            values = self._new_values(hpa, group, planned, resource_policy)
            absolute = [each.original for each in targets if each.converted]
            wanted = resource_policy.resize and all(is_convertible(each, settings) for each in absolute)
            needed = any(each.misleads(target, each.sizes) for each in group for target in absolute)
            if values or (absolute and not wanted and not needed):
                self.changes.append((hpa, values))
            waiting |= bool(values)
        return waiting

    def blockers(self, newest: SizedPod) -> Iterator[SizeBlocker]:
        for hpa in self._state.informers.hpas[newest.workload]:
            yield from self._blockers_of(hpa, newest)

    def _blockers_of(self, hpa: Hpa, newest: SizedPod) -> list[SizeBlocker]:
        containers, settings = newest.with_sizes(newest.asked).containers, self._state.settings.of(SizingSettings)
        percentages = (each.original for each in percentage_targets(hpa) if not each.converted)
        return [blocker for each in percentages if (blocker := hpa_blocker(each, containers, settings))]

    def _tell_what_blocks(self, hpa: Hpa, newest: SizedPod) -> None:
        if blockers := self._blockers_of(hpa, newest):
            fixes = ". Also, ".join(dict.fromkeys(each.fix for each in blockers))
            detail = f"pods keep the requests that it reads: {blockers[0].cause}. To have them sized, {fixes}"
            self._states.append((hpa.subject, Why(Reason.HPA_READS_IT, detail)))
        elif why := self._state.hpas.why_left(hpa):
            self._states.append((hpa.subject, why))

    def _new_values(
        self, hpa: Hpa, group: Sequence[SizedPod], planned: Sequence[PodResize], resource_policy: ResourcePolicy
    ) -> dict[HpaTarget, float]:
        """A trigger follows what the owner asked for."""
        newest, values = group[-1], {}
        for target in percentage_targets(hpa):
            read, trigger = target.original, trigger_for(group, target.original)
            if not trigger or trigger == target.converted or not self._state.hpas.may_convert(hpa, target, newest):
                continue
            if target.converted or (resource_policy.resize and self._misread(read, group, planned, resource_policy)):
                values[read] = trigger
        return values

    def _misread(
        self, read: HpaTarget, group: Sequence[SizedPod], planned: Sequence[PodResize], resource_policy: ResourcePolicy
    ) -> bool:
        """Whether the percentage would misread a pod as it is, as it is about to be, or the next one."""
        state, newest = self._state, group[-1]
        sized = [*((each, each.sizes) for each in group), *((each.pod, each.sizes) for each in planned)]
        if desired := state.next_sizes.of(newest.workload).desired:
            bounds = state.bounds(newest, resource_policy, converting=True)
            sizes = state.fit(newest, newest.as_new(), desired, bounds, self._now).sizes
            sized += [(newest, sizes)] * worth_it(newest.asked, sizes, [read.resource])
        return any(pod.misleads(read, sizes) for pod, sizes in sized)
