"""Finds a workload and its HPA among plain manifests and Kustomize's objects, by kind, namespace and name."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from kubesnug.app.plan.edit.kustomize import DeclaredResource
from kubesnug.app.plan.edit.places import EditTarget, Stack, UnmatchedError, Wanted, amount_of, is_same, the_one
from kubesnug.app.plan.edit.rewriting import Edit
from kubesnug.app.plan.edit.tree import YamlNode
from kubesnug.cluster.kube.writes import quantity
from kubesnug.core.objects import Container, Workload
from kubesnug.features.sizing.model.recommendations import HpaChange

HPA = "HorizontalPodAutoscaler"


class Manifests:
    def __init__(self, declared: Sequence[DeclaredResource], templates: Iterable[Workload]) -> None:
        """`templates` are all in the cluster that hold a pod template."""
        self._by_name: defaultdict[tuple[str, str], list[DeclaredResource]] = defaultdict(list)
        self._by_layer: defaultdict[YamlNode, list[Stack]] = defaultdict(list)
        for each in declared:
            self._by_name[each.kind, each.names[-1]].append(each)
            for layer in each.layers:
                self._by_layer[layer].append(_stack(each))
        self._namesakes = Counter((each.kind, each.name) for each in templates)

    def places(self, workload: Workload, wanted: Mapping[str, Wanted]) -> dict[str, EditTarget]:
        """For each container of its template that the files have. Empty if they do not have the workload."""
        if not (candidates := self._named(workload)):
            return {}
        if not candidates[0].namespace and self._namesakes[workload.kind, workload.name] > 1:
            raise UnmatchedError(f"{candidates[0].origin} names no namespace, and several have a workload of this name")
        agreeing = [found for each in candidates if (found := _agreeing(each, wanted))]
        if not agreeing:
            raise UnmatchedError(f"{candidates[0].origin} gives it other containers or sizes than the cluster has")
        the_one([next(iter(each.values())) for each in agreeing])
        return agreeing[0]

    def sharing(self, place: EditTarget) -> list[Stack]:
        return self._by_layer[place.layer]

    def hpa_edits(self, namespace: str, change: HpaChange, origin: str) -> list[Edit]:
        """`origin` is the workload's."""
        target = change.target
        candidates = self._named(Workload(namespace, HPA, target.hpa))
        candidates = [each for each in candidates if each.origin == origin] or candidates
        if len(candidates) != 1:
            raise UnmatchedError(f"HPA {target.hpa} is declared {'more than once' if candidates else 'in no manifest'}")
        layer = _with_metrics(candidates[0].layers)
        source = "containerResource" if target.container else "resource"
        written = [
            node
            for metric in (layer.items_at("spec", "metrics") if layer else ())
            if (metric.text_at(source, "name"), metric.text_at(source, "container"))
            == (target.resource, target.container)
            and (node := metric.get(source, "target"))
        ]
        if len(written) == 1 and is_same(amount_of(written[0].get("averageValue")), change.average_value):
            return []
        if (
            not layer
            or len(written) != 1
            or not is_same(amount_of(written[0].get("averageUtilization")), target.utilization)
        ):
            raise UnmatchedError(f"{candidates[0].origin} does not give HPA {target.hpa} this target as autoscaling/v2")
        if sum(_with_metrics(each.layers) is layer for each in self._by_layer[layer]) > 1:
            raise UnmatchedError(f"{layer.file} also sets the target of another HPA than {target.hpa}")
        value = quantity(target.resource, change.average_value)
        return [
            Edit(written[0], ("type",), "AverageValue"),
            Edit(written[0], ("averageUtilization",), value, "averageValue"),
        ]

    def _named(self, thing: Workload) -> list[DeclaredResource]:
        """Those that state its namespace, or else those that state none."""
        found = self._by_name[thing.kind, thing.name]
        return [each for each in found if each.namespace == thing.namespace] or [
            each for each in found if not each.namespace
        ]


def _stack(declared: DeclaredResource) -> Stack:
    return Stack(declared.layers, declared.origin)


def _agreeing(declared: DeclaredResource, wanted: Mapping[str, Wanted]) -> dict[str, EditTarget]:
    places = {name: EditTarget(_stack(declared), partial(_container, each.container)) for name, each in wanted.items()}
    places = {name: place for name, place in places.items() if any(map(place.holder, declared.layers))}
    if declared.partial:  # a patch may name a container for its image alone
        places = {
            name: place for name, place in places.items() if (place.holder(place.layer) or place.layer).get("resources")
        }
    return places if all(each.agrees(wanted[name], whole=not declared.partial) for name, each in places.items()) else {}


def _container(container: Container, layer: YamlNode) -> YamlNode | None:
    pod = layer.get("spec", "template", "spec") or layer.get("spec", "jobTemplate", "spec", "template", "spec")
    listed = pod.items_at("containers" if container.role == "app" else "initContainers") if pod else []
    return next((each for each in listed if each.text_at("name") == container.name), None)


def _with_metrics(layers: Sequence[YamlNode]) -> YamlNode | None:
    """A patch replaces the whole list."""
    return next((each for each in reversed(layers) if each.get("spec", "metrics")), None)
