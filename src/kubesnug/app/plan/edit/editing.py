"""Decides what to change in a checkout. A workload changes only in ways that are safe without the rest."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from msgspec.structs import replace

from kubesnug.app.plan.edit.checkout import Checkout
from kubesnug.app.plan.edit.helm import HelmValues
from kubesnug.app.plan.edit.helm_values import find_values
from kubesnug.app.plan.edit.kustomize import declared_objects
from kubesnug.app.plan.edit.manifests import Manifests
from kubesnug.app.plan.edit.places import FIELDS, EditTarget, Field, UnmatchedError, Wanted
from kubesnug.app.plan.edit.rewriting import Edit, rewritten
from kubesnug.app.plan.model import LiveWorkload, PlannedWorkload
from kubesnug.core.objects import Container
from kubesnug.core.units import NOTHING, Amount
from kubesnug.features.sizing.decisions.containers.draft import admitted, as_pod
from kubesnug.features.sizing.decisions.containers.qos import qos_class
from kubesnug.features.sizing.kube.hpa_targets import one_time_patch
from kubesnug.features.sizing.model.recommendations import HpaChange, Recommendation

Changes = Mapping[str, Mapping[Field, float]]  # by container


class EditOutcome(NamedTuple):
    entry: PlannedWorkload
    changes: Changes = MappingProxyType({})  # that the files have afterwards
    hpa_changes: Sequence[HpaChange] = ()
    edits: Sequence[Edit] = ()  # none where they had them already
    freed: Amount = NOTHING
    left: Sequence[str] = ()  # why some or all of the new sizes are not written


def write_sizes(
    checkout: Checkout, entries: Sequence[PlannedWorkload], workloads: Sequence[LiveWorkload]
) -> list[EditOutcome]:
    """`workloads` are all of the cluster's, as those that are not planned may share a file with those that are."""
    editor = _Editor(checkout, entries, workloads)
    outcomes = [editor.outcome(each) for each in entries if each.sizing.standalone.patch]
    try:
        texts = _texts(checkout, outcomes)
    except UnmatchedError:
        outcomes = [_if_writable(checkout, each) for each in outcomes]
        texts = _texts(checkout, outcomes)
    checkout.replace(texts)
    return outcomes


class _Editor:
    def __init__(
        self, checkout: Checkout, entries: Sequence[PlannedWorkload], workloads: Sequence[LiveWorkload]
    ) -> None:
        advice = {
            (each.sizing.workload, one.container): one for each in entries for one in each.sizing.standalone.containers
        }
        self._wanted = {
            spec.workload: {each.name: _wanted(each, advice.get((spec.workload, each.name))) for each in spec.template}
            for spec in (live.spec for live in workloads)
        }
        declared = declared_objects(checkout)
        self._manifests = Manifests(declared, (each.spec.template_owner or each.spec.workload for each in workloads))
        self._helm = HelmValues(checkout, find_values(checkout, declared), workloads, self._wanted)

    def outcome(self, entry: PlannedWorkload) -> EditOutcome:
        try:
            if entry.live.by_hand:
                raise UnmatchedError(entry.live.by_hand)
            return self._outcome(entry)
        except UnmatchedError as error:
            return EditOutcome(entry, left=[str(error)])

    def _outcome(self, entry: PlannedWorkload) -> EditOutcome:
        workload, left = entry.sizing.workload, list[str]()
        wanted = self._wanted[workload]
        places, source = self._places(entry, left)
        changes = {name: wanted[name].changes for name in places}
        hpa_edits: dict[HpaChange, list[Edit]] = {}
        for change in entry.sizing.standalone.hpa_changes if places else ():
            target, origin = change.target, next(iter(places.values())).stack.origin
            try:
                hpa_edits[change] = _checked(source.hpa_edits(workload.namespace, change, origin))
            except UnmatchedError as error:
                left.append(
                    f"{target.resource} stays, as {error}; first {one_time_patch(target, change.average_value)}"
                )
                changes = {
                    name: {at: each[at] for at in each if at[1] != target.resource} for name, each in changes.items()
                }
        changes = {name: each for name, each in changes.items() if each}
        if not changes:
            return EditOutcome(entry, left=left)
        freed = _freed(entry, changes)
        resources = {resource for each in changes.values() for _, resource in each}
        hpa_edits = {change: each for change, each in hpa_edits.items() if change.target.resource in resources}
        edits = [each for name in changes for each in places[name].edits(changes[name], source.sharing(places[name]))]
        edits = _checked([*edits, *(one for each in hpa_edits.values() for one in each)])
        return EditOutcome(entry, changes, list(hpa_edits), edits, freed, left)

    def _places(self, entry: PlannedWorkload, left: list[str]) -> tuple[dict[str, EditTarget], HelmValues | Manifests]:
        """Of the containers that change. Values come first, as manifests beside them are rendered from them."""
        wanted, places, causes = self._wanted[entry.sizing.workload], {}, {}
        names = [name for name, each in wanted.items() if each.changes]
        for name in names:
            try:
                if place := self._helm.place(entry.live, name):
                    places[name] = place
            except UnmatchedError as error:
                causes[name] = str(error)
        source: HelmValues | Manifests = self._helm
        if not places and (found := self._manifests.places(entry.sizing.patch_target, wanted)):
            places, source, causes = (
                {name: found[name] for name in names if name in found},
                self._manifests,
                {},
            )
        for name in (name for name in names if name not in places):
            cause = causes.get(name, "no file here declares it")
            left.append(f"{name}: {cause}" if len(wanted) > 1 else cause)
        return places, source


def _checked(edits: list[Edit]) -> list[Edit]:
    for each in edits:
        node, _ = each.deepest
        if cause := node.why_fixed:
            raise UnmatchedError(f"in {node.file}, {cause}")
    return edits


def _wanted(container: Container, advice: Recommendation | None) -> Wanted:
    if advice is None or advice.recommended is None:
        return Wanted(container, {})
    old, new = (
        {(side, name): getattr(size, side).get(name) for side, name in FIELDS}
        for size in (advice.current, advice.recommended)
    )
    changed = [field for field in FIELDS if new[field] != old[field]]
    # A request that is not written would follow a new limit.
    changed += [("requests", name) for side, name in changed if side == "limits" and name not in container.requests]
    return Wanted(container, {field: new[field] for field in FIELDS if field in changed and new[field] is not None})


def _freed(entry: PlannedWorkload, changes: Changes) -> Amount:
    """The plan has checked only the whole change against QoS classes, quotas and nodes."""
    spec, proposal = entry.live.spec, entry.sizing.standalone
    before = [each for each, _ in admitted(spec)]
    after = [_changed(each, changes.get(each.name, {})) for each in before]
    old, new = (as_pod(spec, each).requests for each in (before, after))
    larger = any(
        size > max(was, planned) * (1 + 1e-9) for size, was, planned in zip(new, old, proposal.pod_after, strict=True)
    )
    if larger or qos_class(after) not in (proposal.qos_before, proposal.qos_after):
        raise UnmatchedError("only a part of its new sizes can be written here, and that part is not safe alone")
    return Amount(*(spec.replicas * (was - size) for was, size in zip(old, new, strict=True)))


def _changed(container: Container, changes: Mapping[Field, float]) -> Container:
    requests, limits = (
        {name: value for (at, name), value in changes.items() if at == side} for side in ("requests", "limits")
    )
    return replace(container, requests={**container.requests, **requests}, limits={**container.limits, **limits})


def _if_writable(checkout: Checkout, outcome: EditOutcome) -> EditOutcome:
    try:
        _texts(checkout, [outcome])
    except UnmatchedError as error:
        return EditOutcome(outcome.entry, left=[str(error)])
    return outcome


def _texts(checkout: Checkout, outcomes: Iterable[EditOutcome]) -> dict[str, str]:
    by_file: defaultdict[str, list[Edit]] = defaultdict(list)
    for each in (one for outcome in outcomes for one in outcome.edits):
        by_file[each.below.file].append(each)
    texts = {}
    for name, own in by_file.items():
        try:
            texts[name] = rewritten(name, checkout.files[name].text, checkout.files[name].documents, own)
        except ValueError:
            raise UnmatchedError(f"the layout of {name} cannot be changed safely there") from None
    return texts
