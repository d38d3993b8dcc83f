"""Which pods a term selects, and which pods' terms select a pod."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from kubesnug.core.arrays import Ints, Mask
from kubesnug.core.cluster import Cluster
from kubesnug.core.columns import Profile, Profiles
from kubesnug.core.constraints import PodTerm, selects
from kubesnug.core.kernel import kernel
from kubesnug.core.objects import Pod
from kubesnug.features.placement.decisions.constraints.labels import MISSING, code_of, profiles_with_labels
from kubesnug.features.placement.decisions.memo import memo

TermsOf = Callable[[Profile], tuple[PodTerm, ...]]
# A namespace and a label that a pod must have; either may be left open.
Clue = tuple[str, tuple[str, ...]]


def term_selects(cluster: Cluster, term: PodTerm, pod: Pod) -> bool:
    return selects(term.selector, pod.labels) and _covers(cluster, term, pod.namespace)


def selected_profiles(cluster: Cluster, term: PodTerm) -> Mask:
    profiles = cluster.profiles
    selected = profiles_with_labels(profiles, term.selector)
    if term.namespace_selector == ():
        return selected
    codes = profiles.derived("namespace", lambda profile: code_of(profile.namespace), np.int64)
    names = term.namespaces
    if term.namespace_selector is not None:
        rows = np.flatnonzero(selected)
        seen = (profiles[row].namespace for row in rows[np.unique(codes[rows], return_index=True)[1]])
        names = tuple(name for name in seen if _covers(cluster, term, name))
    selected &= codes == code_of(names[0]) if len(names) == 1 else np.isin(codes, [code_of(name) for name in names])
    return selected


def anyone_has(profiles: Profiles, terms_of: TermsOf) -> bool:
    return len(memo(_index, profiles, terms_of)[0]) > 0


def watchers(cluster: Cluster, pod: Pod, terms_of: TermsOf) -> Iterator[tuple[Profile, Ints]]:
    """Groups of like profiles, as one of them and all their rows, whose terms may select this pod."""
    profiles = cluster.profiles
    rows, clues = memo(_index, profiles, terms_of)
    if len(rows):
        own = np.array([code_of(clue) for clue in _clues(pod.namespace, pod.labels.items())])
        yield from alike(profiles, rows[_among(clues, own)])


def alike(profiles: Profiles, rows: Ints) -> Iterator[tuple[Profile, Ints]]:
    """Group rows by namespace and constraints. A StatefulSet's pods differ in labels, but not in terms."""
    if len(rows) == 1:
        yield profiles[rows[0]], rows
    elif len(rows):
        codes = profiles.derived("alike", lambda each: hash((each.namespace, each.constraints)), np.int64)[rows]
        order = np.argsort(codes, kind="stable")
        groups = np.split(rows[order], np.flatnonzero(np.diff(codes[order])) + 1)
        for group in sorted(groups, key=lambda group: group[0]):
            yield profiles[group[0]], group


def weights_by_key(
    cluster: Cluster, pod: Pod, own: Iterable[PodTerm], others: TermsOf, weigh: Callable[[PodTerm], int]
) -> dict[str, Ints]:
    """By topology key and profile, the weight of the pod's terms that select it and of its that select the pod."""
    matches: list[tuple[PodTerm, Ints | Mask]] = [(term, selected_profiles(cluster, term)) for term in own]
    for profile, rows in watchers(cluster, pod, others):
        matches += [(term, rows) for term in others(profile) if term_selects(cluster, term, pod)]
    weights: dict[str, Ints] = {}
    for term, which in matches:
        weights.setdefault(term.topology_key, np.zeros(len(cluster.profiles.live), np.int32))[which] += weigh(term)
    return weights


def _covers(cluster: Cluster, term: PodTerm, namespace: str) -> bool:
    return namespace in term.namespaces or selects(term.namespace_selector, cluster.namespaces.get(namespace, {}))


def _clues(namespace: str, labels: Iterable[tuple[str, ...]]) -> set[Clue]:
    return {(scope, label) for label in ((), *labels) for scope in ("", namespace)}


def _best_clue(terms_of: TermsOf, profile: Profile) -> int:
    """The most telling fact about every pod that any of the profile's terms selects."""
    clues = [
        _clues(
            term.namespaces[0] if len(term.namespaces) == 1 and term.namespace_selector is None else "",
            ((each.key, *each.values) for each in term.selector if each.operator == "In" and len(each.values) == 1),
        )
        for term in terms_of(profile)
        if term.selector is not None
    ]
    return code_of(max(set.intersection(*clues))) if clues else MISSING


def _index(profiles: Profiles, terms_of: TermsOf) -> tuple[Ints, Ints]:
    clues = profiles.derived(terms_of, partial(_best_clue, terms_of), np.int64)
    rows = np.flatnonzero(profiles.live & (clues != MISSING))
    return rows, clues[rows]


@kernel
def _among(codes: Ints, wanted: Ints) -> Mask:
    found = np.zeros(len(codes), np.bool_)
    for code in wanted:
        for row in range(len(codes)):
            found[row] |= codes[row] == code
    return found
