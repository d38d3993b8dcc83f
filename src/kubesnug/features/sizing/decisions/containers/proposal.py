"""One workload's sizes: each container's needs, then what the pod and its namespace allow."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from kubesnug.core.objects import Pod
from kubesnug.core.reasons import Reason, Why
from kubesnug.core.settings import Settings
from kubesnug.core.sizes import Size
from kubesnug.core.units import MIB, NOTHING, RESOURCES, Amount
from kubesnug.features.sizing.decisions.containers import budgets, hpa, limit_ranges, qos, room
from kubesnug.features.sizing.decisions.containers.draft import Draft, admitted, as_pod, held_up_by_init
from kubesnug.features.sizing.decisions.containers.needs import ContainerNeeds
from kubesnug.features.sizing.decisions.containers.observed import Observed
from kubesnug.features.sizing.decisions.containers.page_cache import cache_floor
from kubesnug.features.sizing.model.recommendations import Grounds, HpaChange, Proposal, Qos, Recommendation
from kubesnug.features.sizing.model.workloads import Kept, Process, WorkloadSpec
from kubesnug.features.sizing.settings import SizingSettings

# Notes that may stand as a container's main reason, the most telling first.
_TELLING = (
    Reason.OOM_CEILING,
    Reason.HPA_DEAD,
    Reason.LIMIT_RANGE_MAX,
    Reason.OOM_KILLED,
    Reason.THROTTLED,
    Reason.HEADROOM,
    Reason.SIZES_MACHINE,
    Reason.DOWNWARD_API,
    Reason.NEAR_LIMIT,
    Reason.LIMIT_RANGE_RATIO,
    Reason.LIMIT_RANGE_MIN,
    Reason.NO_DATA,
    Reason.NOT_ENOUGH_DATA,
    Reason.PARTIAL_DATA,
    Reason.HPA_CONVERTED,
    Reason.HPA_READS_IT,
    Reason.QOS_KEPT,
    Reason.WHOLE_CORES,
    Reason.SHORT_HISTORY,
    Reason.GROWING,
    Reason.START_UP,
    Reason.JVM_HEAP,
    Reason.MEMORY_BUDGET,
    Reason.UNSEEN_SETTINGS,
)
_POD_LEVEL = Why(Reason.POD_LEVEL_RESOURCES, "the pod is sized as a whole, which its containers' sizes do not change")
_INJECTED = Why(Reason.INJECTED, "not in the template; set this size where it is injected")
_IDLE = Why(Reason.HEADROOM, "the pod has a negative priority and does no work, so its requests hold room for others")
_IDLE_USE = {"cpu": 0.002, "memory": 16 * MIB}
_PLAIN = Process()


def propose(spec: WorkloadSpec, observed: Mapping[str, Observed], settings: Settings, quotas: room.Quotas) -> Proposal:
    drafts = [Draft.of(*each) for each in admitted(spec)]
    qos_before = qos.qos_class([draft.current for draft in drafts])
    free = spec.allow_qos_change or settings.of(SizingSettings).allow_qos_change
    kept = None if free else qos_before
    requests = qos.still_kept({**_as_headroom(spec, observed), **spec.kept_requests}, may_change_class=free)
    needed = []
    for draft in drafts:
        name, process = draft.current.name, spec.processes.get(draft.current.name, _PLAIN)
        own = _of(name, requests), _of(name, spec.kept_limits), cache_floor(spec, draft.current, observed)
        ContainerNeeds(draft, observed[name], process, settings, kept == "Guaranteed", *own).apply()
        needed.append(draft.size if draft.open else None)
        if draft.injected:
            draft.undo()
    _bound(spec, drafts, settings, kept)
    if kept == "Guaranteed":  # its requests can only have risen with a limit that had to
        requests = {}

    changes = tuple(change for target in spec.hpa_targets if (change := hpa.change(target, drafts)))
    changed = any(draft.changed for draft in drafts)
    before = as_pod(spec, spec.running or (draft.current for draft in drafts))
    after = as_pod(spec, (draft.container for draft in drafts)) if changed else before
    qos_after = qos.qos_class([draft.container for draft in drafts])
    grounds = [_grounds(spec, draft, observed[draft.current.name].grounds) for draft in drafts]
    proposal = Proposal(
        containers=tuple(map(_recommendation, drafts, needed, grounds)),
        hpa_changes=changes,
        qos_before=qos_before,
        qos_after=qos_after,
        pod_before=before.requests,
        pod_after=after.requests,
        freed=Amount(*(spec.replicas * (old - new) for old, new in zip(before.requests, after.requests, strict=True))),
        blocked=None,
        notes=tuple(_pod_notes(spec, after, qos_before, qos_after)) if changed else (),
    )
    if not changed:
        return proposal
    why = _refusal(spec, drafts, changes, settings) or _unkept(drafts, requests)
    why = why or (_new_class(qos_before, qos_after) if kept else None)
    why = why or room.misfit(spec, before, after) or quotas.claim(spec, before, after)
    return block(proposal, why) if why else proposal


def block(proposal: Proposal, why: Why) -> Proposal:
    containers = tuple(
        each if each.injected or each.needed is None else replace(each, recommended=None, why=why)
        for each in proposal.containers
    )
    unchanged = {"qos_after": proposal.qos_before, "pod_after": proposal.pod_before, "freed": NOTHING}
    return replace(proposal, containers=containers, hpa_changes=(), blocked=why, notes=(), **unchanged)


def _as_headroom(spec: WorkloadSpec, observed: Mapping[str, Observed]) -> Kept:
    """Whatever its image is called."""
    peaks = (observed[each.name].grounds.peak for each in spec.template if each.role == "app")
    idle = spec.priority < 0 and all(
        peak and all(amount <= _IDLE_USE[resource] for resource, amount in peak.items()) for peak in peaks
    )
    return {(name, resource): _IDLE for name in observed for resource in RESOURCES} if idle else {}


def _of(container: str, kept: Kept) -> dict[str, Why]:
    return {resource: kept[container, resource] for resource in RESOURCES if (container, resource) in kept}


def _unkept(drafts: Sequence[Draft], requests: Kept) -> Why | None:
    """A bound may have moved a request that had to stay."""
    for draft in drafts:
        for resource, why in _of(draft.current.name, requests).items():
            if draft.requests.get(resource) != draft.current.requests.get(resource):
                return why
    return None


def _new_class(before: Qos, after: Qos) -> Why | None:
    detail = f"the pod would change from {before} to {after}, which takes --allow-qos-change"
    return Why(Reason.QOS_KEPT, detail) if before != after else None


def _grounds(spec: WorkloadSpec, draft: Draft, grounds: Grounds) -> Grounds:
    if draft.limit_falls and budgets.hides_settings(spec.processes.get(draft.current.name, _PLAIN)):
        draft.note(Reason.UNSEEN_SETTINGS, "check that no ConfigMap or Secret lets it use more than the lower limit")
        return replace(grounds, confidence="medium") if grounds.confidence == "high" else grounds
    return grounds


def _bound(spec: WorkloadSpec, drafts: Sequence[Draft], settings: Settings, kept: Qos | None) -> None:
    for target in spec.hpa_targets:
        hpa.protect(target, drafts, settings.of(SizingSettings), guaranteed=kept == "Guaranteed")
    if kept == "Guaranteed":
        qos.keep_guaranteed(drafts)
    if spec.limit_ranges:
        limit_ranges.fit(spec, drafts)
    if kept == "Burstable":
        qos.keep_burstable(drafts)


def _refusal(
    spec: WorkloadSpec, drafts: Sequence[Draft], changes: Sequence[HpaChange], settings: Settings
) -> Why | None:
    if spec.left_alone:
        return spec.left_alone
    if spec.pod_level_resources:
        return _POD_LEVEL
    if spec.rolling_out:
        return Why(Reason.ROLLOUT_IN_PROGRESS, "wait until the release ends")
    for change in changes:
        if not (change.target.editable and settings.of(SizingSettings).convert_hpas):
            return Why(Reason.HPA_READS_IT, f"the change needs a request that HPA {change.target.hpa} reads")
    lowered = None if settings.of(SizingSettings).limits else limit_ranges.lowered_limit(drafts)
    return lowered or limit_ranges.violation(spec, drafts)


def _pod_notes(spec: WorkloadSpec, after: Pod, qos_before: Qos, qos_after: Qos) -> list[Why]:
    notes = [Why(Reason.QOS_CHANGED, f"from {qos_before} to {qos_after}")] if qos_before != qos_after else []
    for resource in RESOURCES:
        if held_up_by_init(after, [resource]):
            detail = f"an init container sets the pod's {resource} request, so cutting the others frees no more"
            notes.append(Why(Reason.INIT_DOMINATES, detail, {f"pod_{resource}": after.request(resource)}))
    if spec.batch:
        notes.append(Why(Reason.NEXT_RUN, "running Jobs keep their sizes; the next run gets these"))
    return notes


def _recommendation(draft: Draft, needed: Size | None, grounds: Grounds) -> Recommendation:
    telling = [note for note in draft.notes if note.reason in _TELLING]
    why = min(telling, key=lambda note: _TELLING.index(note.reason), default=None)
    recommended = draft.size if draft.open else None
    if draft.injected and needed is not None:
        why, recommended = _INJECTED, needed
    return Recommendation(
        container=draft.current.name,
        role=draft.current.role,
        injected=draft.injected,
        current=Size(draft.current.requests, draft.current.limits),
        needed=needed,
        recommended=recommended,
        why=why or Why(Reason.FOLLOWS_USE if draft.changed else Reason.RIGHT_SIZED),
        notes=tuple(draft.notes),
        grounds=grounds,
    )
