"""The objects that a checkout declares, with the names that Kustomize gives them and the patches that it merges in.

Only strategic merge patches are followed. What any other patch sets makes the files differ from the cluster.
"""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from kubesnug.app.plan.edit.checkout import KUSTOMIZATIONS, Checkout
from kubesnug.app.plan.edit.tree import YamlNode
from kubesnug.core.errors import InputError

MOST_BUILDS, DEEPEST = 20_000, 50


class DeclaredResource(NamedTuple):
    kind: str
    names: tuple[str, ...]  # the last is the one in the cluster
    namespace: str  # empty where no file states it
    layers: tuple[YamlNode, ...]  # the object, and then each patch
    origin: str  # the kustomization that is applied, or the file
    partial: bool = False  # the object itself is outside the checkout


def declared_objects(checkout: Checkout) -> list[DeclaredResource]:
    return _Builder(checkout).everything()


class _Builder:
    def __init__(self, checkout: Checkout) -> None:
        self._checkout, self._builds = checkout, 0
        self._kustomizations = {
            posixpath.dirname(name) or ".": file.documents[0]
            for name, file in checkout.files.items()
            if posixpath.basename(name) in KUSTOMIZATIONS and file.documents
        }
        self._used: set[str] = set()

    def everything(self) -> list[DeclaredResource]:
        built = {folder: self._build(folder, [], ()) for folder in self._kustomizations}
        applied = [
            each._replace(origin=kustomization.file)
            for folder, kustomization in self._kustomizations.items()
            if folder not in self._used and kustomization.text_at("kind") != "Component"
            for each in built[folder]
        ]
        return [
            *applied,
            *(each for name in self._checkout.files if name not in self._used for each in self._read(name)),
        ]

    def _build(self, folder: str, objects: list[DeclaredResource], trail: tuple[str, ...]) -> list[DeclaredResource]:
        """A component is given the objects of the kustomization that includes it."""
        kustomization, trail, incomplete = self._kustomizations[folder], (*trail, folder), False
        self._builds += 1
        if self._builds > MOST_BUILDS or len(trail) > DEEPEST:
            raise InputError(self._checkout.folder / kustomization.file, "includes too many kustomizations, or itself")
        for key in ("resources", "bases", "components"):
            for path in (self._use(folder, each.text or "") for each in kustomization.items_at(key)):
                if path in self._kustomizations:
                    given = objects if key == "components" else []
                    objects = [*([] if given else objects), *self._build(path, given, trail)]
                else:
                    objects, incomplete = [*objects, *self._read(path)], incomplete or path not in self._checkout.files
        for patch, target in self._patches(folder, kustomization):
            hits = [each for each in objects if _selects(target, patch, each)]
            objects = [each._replace(layers=(*each.layers, patch)) if each in hits else each for each in objects]
            if incomplete and not hits:
                objects += [each._replace(partial=True) for each in _declared(patch)]
        prefix, suffix, namespace = map(kustomization.text_at, ("namePrefix", "nameSuffix", "namespace"))
        return [
            each._replace(names=(*each.names, prefix + each.names[-1] + suffix), namespace=namespace or each.namespace)
            for each in objects
        ]

    def _patches(self, folder: str, kustomization: YamlNode) -> Iterator[tuple[YamlNode, YamlNode | None]]:
        for entry in (*kustomization.items_at("patchesStrategicMerge"), *kustomization.items_at("patches")):
            file = self._checkout.files.get(self._use(folder, entry.text or entry.text_at("path")))
            patches = file.documents if file else [entry.get("patch")]
            yield from ((each, entry.get("target")) for each in patches if each and each.is_map)

    def _use(self, folder: str, reference: str) -> str:
        self._used.add(path := posixpath.normpath(posixpath.join(folder, reference)) if reference else "")
        return path

    def _read(self, name: str) -> list[DeclaredResource]:
        file = self._checkout.files.get(name)
        return [each for document in (file.documents if file else ()) for each in _declared(document)]


def _declared(document: YamlNode) -> Iterator[DeclaredResource]:
    for each in document.items_at("items") if document.text_at("kind").endswith("List") else [document]:
        if (kind := each.text_at("kind")) and (name := each.text_at("metadata", "name")):
            yield DeclaredResource(kind, (name,), each.text_at("metadata", "namespace"), (each,), each.file)


def _selects(target: YamlNode | None, patch: YamlNode, declared: DeclaredResource) -> bool:
    """A pattern or a selector is taken to select all of its kind. A patch that several share is not changed."""
    kind = (target or patch).text_at("kind")
    name = target.text_at("name") if target else patch.text_at("metadata", "name")
    return kind in ("", declared.kind) and (name in declared.names or not re.fullmatch(r"[\w.-]+", name))
