"""Decides which HPA targets must change, so that each HPA scales at the use that its owner meant."""

from collections.abc import Sequence
from itertools import filterfalse

from kubesnug.cluster.kube.hpa import Hpa
from kubesnug.cluster.kube.writes import Subject
from kubesnug.core.reasons import Why
from kubesnug.features.sizing.controller.knowledge import SizingState
from kubesnug.features.sizing.controller.replica import PodResize, Replica
from kubesnug.features.sizing.controller.rules import policy_sets_targets
from kubesnug.features.sizing.decisions.live.containers import worth_it
from kubesnug.features.sizing.kube.hpa_targets import (
    percentage_targets,
)
from kubesnug.features.sizing.model.records import ResourcePolicy, SizeReason
from kubesnug.features.sizing.model.workloads import HpaTarget


class Triggers:
    def __init__(self, knowledge: SizingState, states: list[tuple[Subject, Why]], now: float) -> None:
        self.changes: list[tuple[Hpa, dict[HpaTarget, float]]] = []  # one with no target is to be restored
        self._knowledge, self._states, self._now = knowledge, states, now

    def keep(self, group: Sequence[Replica], planned: Sequence[PodResize], resource_policy: ResourcePolicy) -> bool:
        """Whether an HPA must change before these pods do. They are one workload's, oldest first."""
        waiting = False
        for hpa in filterfalse(policy_sets_targets, self._knowledge.rules.hpas[group[0].workload]):
            values = self._new_values(hpa, group, planned, resource_policy)
            converted = any(target.converted is not None for target in percentage_targets(hpa))
            if values or (converted and not resource_policy.resize and not any(each.changed for each in group)):
                self.changes.append((hpa, values))
            waiting |= bool(values)
        return waiting

    def _new_values(
        self, hpa: Hpa, group: Sequence[Replica], planned: Sequence[PodResize], resource_policy: ResourcePolicy
    ) -> dict[HpaTarget, float]:
        """A trigger follows what the owner asked for in the newest pod."""
        newest, values = group[-1], {}
        for target in percentage_targets(hpa):
            read, trigger = target.original, newest.trigger(target.original)
            if target.reverted or hpa.metadata.uid in self._knowledge.hpas_to_leave:
                detail = "its target does not stay absolute, so the requests that it reads are left to their owner"
                self._states.append((hpa.subject, Why(SizeReason.HPA_REVERTED, detail)))
                continue
            due = trigger != target.converted and self._knowledge.may_convert(hpa, target, newest)
            if (
                trigger
                and due
                and (
                    target.converted
                    or (resource_policy.resize and self._misread(read, group, planned, resource_policy))
                )
            ):
                values[read] = trigger
        return values

    def _misread(
        self, read: HpaTarget, group: Sequence[Replica], planned: Sequence[PodResize], resource_policy: ResourcePolicy
    ) -> bool:
        """Whether the percentage would misread a pod as it is, as it is about to be, or the next one."""
        knowledge, newest = self._knowledge, group[-1]
        sized = [*((each, each.sizes) for each in group), *((each.replica, each.sizes) for each in planned)]
        if aim := knowledge.offers.of(newest.workload).aim:
            terms = knowledge.terms(newest, resource_policy, converting=True)
            sizes = knowledge.fit(newest, newest.as_new(), aim, terms, self._now).sizes
            sized += [(newest, sizes)] * worth_it(newest.asked, sizes, [read.resource])
        return any(replica.misleads(read, sizes) for replica, sizes in sized)
