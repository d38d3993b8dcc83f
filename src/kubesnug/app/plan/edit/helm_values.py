"""The Helm values in a checkout, and the workloads that each may have made."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kubesnug.app.plan.edit.checkout import CHART, KUSTOMIZATIONS, Checkout
from kubesnug.app.plan.edit.kustomize import DeclaredResource
from kubesnug.app.plan.edit.places import Stack
from kubesnug.app.plan.edit.tree import Path, YamlNode
from kubesnug.app.plan.model import LiveWorkload

_SHARED = re.compile(r"values|(values[-_.])?(common|base|defaults?)([-_.]values)?")
_VERSION = re.compile(r"-v?[0-9]+\.[0-9]+.*")


class Values(NamedTuple):
    stack: Stack
    charts: frozenset[str] = frozenset()  # a chart's name and its dependencies', where the files state them
    release: str = ""
    namespace: str = ""
    hints: frozenset[str] = frozenset()  # otherwise: the words of its path, and its images and names
    alone: bool = False  # shared values with no override, which may be applied nowhere

    def may_have_made(self, live: LiveWorkload) -> bool:
        labels, (namespace, _, name) = live.labels, live.spec.workload
        chart = _VERSION.sub("", labels.get("helm.sh/chart") or labels.get("chart", ""))
        release = labels.get("app.kubernetes.io/instance") or labels.get("release", "")
        from_helm = bool(chart) or "Helm" in (labels.get("app.kubernetes.io/managed-by"), labels.get("heritage"))
        if self.namespace not in ("", namespace):
            return False
        if self.release:
            return release == self.release if release else from_helm and f"-{self.release}-" in f"-{name}-"
        if self.charts:
            return (
                chart in self.charts if chart else from_helm and any(f"-{each}-" in f"-{name}-" for each in self.charts)
            )
        images = (each.image.partition("@")[0].rsplit(":", 1)[0] for each in live.spec.template)
        return from_helm and (not self.hints or not self.hints.isdisjoint({chart, release, name, *images}))


def find_values(checkout: Checkout, declared: Sequence[DeclaredResource]) -> list[Values]:
    files = {
        name: file.documents[0]
        for name, file in checkout.files.items()
        if len(file.documents) == 1 and _holds_values(name, file.documents[0])
    }
    charts = {
        posixpath.dirname(name): file.documents[0]
        for name, file in checkout.files.items()
        if posixpath.basename(name) == CHART and file.documents
    }
    shared = defaultdict(list)
    for name in filter(_is_shared, files):
        shared[posixpath.dirname(name)].append(name)
    found = [values for each in declared for values in _inline(each)]
    for name, document in files.items():
        folder = posixpath.dirname(name)
        home = next((each for each in _upward(folder) if each in charts), None)
        if home is not None and posixpath.relpath(folder or ".", home or ".").partition("/")[0] in ("ci", "tests"):
            continue
        reach = [each for each in _upward(folder) if home is None or len(each) >= len(home)]
        above = (each for at in reversed(reach) for each in shared[at] if each != name)
        below = [files[each] for each in above if _overrides(document, files[each])]
        values = Values(Stack((*below, document), name), alone=_is_shared(name) and not below)
        if home is None:
            found.append(values._replace(hints=_hints(name, values.stack, checkout.folder.resolve().name)))
        elif below or values.alone:
            found.append(values._replace(charts=_chart_names(charts[home])))
    return found


def _overrides(document: YamlNode, shared: YamlNode) -> bool:
    """A repository has other YAML too, such as its CI's."""
    beside = posixpath.dirname(document.file) == posixpath.dirname(shared.file)
    if beside and _is_shared(document.file):
        return posixpath.basename(shared.file).startswith("values.")
    return (beside and "values" in document.file) or 2 * len(document.keys.keys() & shared.keys.keys()) >= len(
        document.keys
    )


def _holds_values(name: str, document: YamlNode) -> bool:
    is_object = document.get("apiVersion") and (document.get("metadata") or document.get("items"))
    return document.is_map and not is_object and posixpath.basename(name) not in (CHART, *KUSTOMIZATIONS)


def _is_shared(name: str) -> bool:
    return bool(_SHARED.fullmatch(posixpath.splitext(posixpath.basename(name))[0]))


def _upward(folder: str) -> list[str]:
    return [folder, *(_upward(posixpath.dirname(folder)) if folder else ())]


def _chart_names(chart: YamlNode) -> frozenset[str]:
    dependencies = (each.text_at(key) for each in chart.items_at("dependencies") for key in ("name", "alias"))
    return frozenset(filter(None, [chart.text_at("name"), *dependencies]))


def _hints(name: str, stack: Stack, top: str) -> frozenset[str]:
    """Empty for values*.yaml at the top of the folder, at which the user has pointed."""
    *folders, stem = posixpath.splitext(name)[0].split("/")
    if not folders and stem.startswith("values"):
        return frozenset()
    words = re.split(r"[-_.]", stem)
    runs = ("-".join(words[start:end]) for start in range(len(words)) for end in range(start + 1, len(words) + 1))
    named = (
        node.text
        for layer in stack.layers
        for node in layer.walk()
        if node.text and node.path[1:] in (("fullnameOverride",), ("image", "repository"))
    )
    return frozenset(filter(None, [top, *folders, *runs, *named]))


def _inline(declared: DeclaredResource) -> Iterator[Values]:
    """The values in a Flux HelmRelease or an Argo CD Application."""

    def text(*path: str | int) -> str:
        return next(filter(None, (each.text_at("spec", *path) for each in reversed(declared.layers))), "")

    def stack(*paths: Path) -> Stack:
        found = (layer.get("spec", *path) for path in paths for layer in declared.layers)
        return Stack(tuple(each for each in found if each and each.is_map), declared.origin)

    name = declared.names[-1]
    if declared.kind == "HelmRelease":
        target = text("targetNamespace")
        release = text("releaseName") or "-".join(filter(None, [target, name]))
        yield Values(stack(("values",)), release=release, namespace=target or declared.namespace)
    elif declared.kind == "Application":
        sources: list[Path] = [("sources", at) for at in range(len(declared.layers[0].items_at("spec", "sources")))]
        for source in sources or [("source",)]:
            # Argo CD ignores `values` where there is a `valuesObject`.
            both = (stack((*source, "helm", key)) for key in ("valuesObject", "values"))
            if found := next((each for each in both if each.layers), None):
                release = text(*source, "helm", "releaseName") or name
                yield Values(found, release=release, namespace=text("destination", "namespace"))
