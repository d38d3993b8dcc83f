"""Whose pod a name is, by the rules with which Kubernetes' controllers make names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from kubesnug.core.objects import Pod, Workload

LONGEST_BASE = 58  # a longer one is cut before the five random characters are added

_RANDOM = "[bcdfghjklmnpqrstvwxz2456789]{5}"
_ANY = "[a-z0-9]{5}"  # enough where a hash or a time has shown whose pod it is
_HASH = "[456789bcdf]"  # a template's hash is a 32-bit decimal number with each digit mapped to one of these
_INDEX = "(?:0|[1-9][0-9]{0,5})"
# What follows the workload's name and a dash in the name of its ReplicaSet or Job.
_CHILD = {"Deployment": _HASH + "{6,10}", "Rollout": _HASH + "{6,10}", "CronJob": "[0-9]{8,10}"}
_POD = {
    "Deployment": f"{_CHILD['Deployment']}-{_ANY}",
    "Rollout": f"{_CHILD['Rollout']}-{_ANY}",
    "CronJob": f"{_CHILD['CronJob']}(?:-{_INDEX})?-{_ANY}",
    "Job": f"(?:{_INDEX}-)?{_RANDOM}",
    "StatefulSet": _INDEX,
    "StrimziPodSet": _INDEX,
    "DaemonSet": _RANDOM,
    "ReplicaSet": _RANDOM,
    "ReplicationController": _RANDOM,
    "DeploymentConfig": f"{_INDEX}-{_RANDOM}",
}
# The same when the base was cut inside the part that the controller added.
_CUT = {"Deployment": _HASH + "{0,10}", "Rollout": _HASH + "{0,10}", "CronJob": "[0-9]{0,10}"}
_CHILD_KIND = {"Deployment": "ReplicaSet", "Rollout": "ReplicaSet", "CronJob": "Job"}


class PodNames:
    """A name that two of the known workloads could have made is given to neither."""

    def __init__(self, workloads: Iterable[Workload], pods: Iterable[Pod] = ()) -> None:
        self._siblings: defaultdict[tuple[str, str, str], set[Workload]] = defaultdict(set)
        for pod in pods:
            if pod.workload.kind != "Pod":
                self._siblings[_family(pod.namespace, pod.name)].add(pod.workload)
        self._named: defaultdict[tuple[str, str], set[Workload]] = defaultdict(set)
        self._cut: defaultdict[tuple[str, str], set[Workload]] = defaultdict(set)
        for workload in workloads:
            self._named[workload.namespace, workload.name].add(workload)
            if len(workload.name) >= LONGEST_BASE and workload.kind in _POD:
                self._cut[workload.namespace, workload.name[:LONGEST_BASE]].add(workload)

    def of_pod(self, namespace: str, name: str) -> Workload | None:
        found = {each for each, rest in self._prefixes(namespace, name) if _fits(_POD, each, rest)}
        found |= {each for each in self._named.get((namespace, name), ()) if each.kind == "Pod"}
        base, random = name[:LONGEST_BASE], name[LONGEST_BASE:]
        if re.fullmatch(_RANDOM, random):
            found |= {each for each, rest in self._prefixes(namespace, base) if _fits(_CUT, each, rest)}
            found |= self._cut.get((namespace, base), set())
        # Any controller names its pods alike, also one whose rules are not known here.
        return _only(found or self._siblings.get(_family(namespace, name), set()))

    def of_child(self, child: Workload) -> Workload | None:
        """The owner of a ReplicaSet or a Job."""
        return _only(
            {
                each
                for each, rest in self._prefixes(child.namespace, child.name)
                if _CHILD_KIND.get(each.kind) == child.kind and _fits(_CHILD, each, rest)
            }
        )

    def _prefixes(self, namespace: str, name: str) -> Iterator[tuple[Workload, str]]:
        for dash in re.finditer("-", name):
            for workload in self._named.get((namespace, name[: dash.start()]), ()):
                yield workload, name[dash.end() :]


def _family(namespace: str, name: str) -> tuple[str, str, str]:
    """The name without its last part, and that part's form."""
    stem, _, last = name.rpartition("-")
    forms = (form for form in (_RANDOM, _INDEX) if stem and re.fullmatch(form, last))
    return namespace, stem, next(forms, last)


def _fits(rules: dict[str, str], workload: Workload, rest: str) -> bool:
    return workload.kind in rules and re.fullmatch(rules[workload.kind], rest) is not None


def _only(found: set[Workload]) -> Workload | None:
    return next(iter(found)) if len(found) == 1 else None
