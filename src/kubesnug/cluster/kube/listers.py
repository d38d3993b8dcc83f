"""The other objects that it takes to understand a pod."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from kubesnug.cluster.kube.schema import KubePod, Meta, Object, Owner, PersistentVolumeClaim, Volume
from kubesnug.cluster.kube.size_records import Seal
from kubesnug.core.objects import Workload
from kubesnug.core.offline_settings import ColocationSettings

# A ReplicaSet is named after its owner and the hash that its pods carry in this label.
HASH_LABELS = {"pod-template-hash": "Deployment", "rollouts-pod-template-hash": "Rollout"}
# Kubernetes takes any text of any length for an owner's kind and name. These go into the ledger, files and queries.
_KIND, LONGEST_NAME = re.compile("[A-Za-z][A-Za-z0-9-]{0,62}"), 253


@dataclass
class Listers:
    """Each by its `metadata.path`."""

    namespaces: dict[str, Object] = field(default_factory=dict)
    replica_sets: dict[str, Object] = field(default_factory=dict)
    jobs: dict[str, Object] = field(default_factory=dict)
    claims: dict[str, PersistentVolumeClaim] = field(default_factory=dict)
    volumes: dict[str, Volume] = field(default_factory=dict)
    colocation: ColocationSettings = field(default_factory=lambda: ColocationSettings(enabled=False))
    seal: Seal | None = None  # without it, no pod's record of its original sizes is believed

    def labels_of(self, namespace: str) -> Mapping[str, str]:
        return self.namespaces.get(namespace, Object()).metadata.labels

    def workload_of(self, pod: Meta) -> Workload:
        owner = _controller(pod)
        if owner is None or owner.kind == "Node":
            return Workload(pod.namespace, "Pod", pod.name)
        between = {"ReplicaSet": self.replica_sets, "Job": self.jobs}.get(owner.kind, {})
        if parent := between.get(f"{pod.namespace}/{owner.name}"):
            owner = _controller(parent.metadata) or owner
        elif owner.kind == "ReplicaSet":  # not seen yet, or gone before its pods
            for label, kind in HASH_LABELS.items():
                if label in pod.labels and owner.name.endswith(suffix := f"-{pod.labels[label]}"):
                    return Workload(pod.namespace, kind, owner.name.removesuffix(suffix))
        return Workload(pod.namespace, owner.kind, owner.name)

    def parents(self) -> dict[Workload, Workload]:
        """The owner of each ReplicaSet and Job that has one."""
        return {
            Workload(meta.namespace, kind, meta.name): Workload(meta.namespace, owner.kind, owner.name)
            for kind, children in {"ReplicaSet": self.replica_sets, "Job": self.jobs}.items()
            for meta in (child.metadata for child in children.values())
            if (owner := _controller(meta))
        }

    def consulted_for(self, pod: KubePod) -> set[str]:
        """The paths of the objects whose change can change what this pod is taken to be."""
        meta, claims = pod.metadata, list(claim_paths(pod))
        owners = [f"{meta.namespace}/{owner.name}" for owner in meta.owner_references]
        volumes = [self.claims[path].spec.volume_name for path in claims if path in self.claims]
        return {meta.namespace, *owners, *claims, *volumes}


def _controller(meta: Meta) -> Owner | None:
    """None also where no object could have that kind and name."""
    owner = meta.controller
    named = owner and _KIND.fullmatch(owner.kind) and len(owner.name) <= LONGEST_NAME and owner.name.isprintable()
    return owner if named else None


def claim_paths(pod: KubePod) -> Iterator[str]:
    for volume in pod.spec.volumes:
        if volume.persistent_volume_claim:
            yield f"{pod.metadata.namespace}/{volume.persistent_volume_claim.claim_name}"
        elif volume.ephemeral is not None:
            yield f"{pod.metadata.path}-{volume.name}"
