"""Finds the block of Helm values that sets a container's sizes.

No chart is rendered. A block is a container's if it holds the container's sizes, its keys name the container, and
every other container of those values that has these sizes has a block of its own.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

from kubesnug.app.plan.edit.checkout import Checkout
from kubesnug.app.plan.edit.helm_values import Values
from kubesnug.app.plan.edit.places import EditTarget, Stack, UnmatchedError, Wanted, the_one
from kubesnug.app.plan.edit.rewriting import Edit
from kubesnug.app.plan.edit.tree import Path, YamlNode
from kubesnug.app.plan.model import LiveWorkload
from kubesnug.core.objects import Workload
from kubesnug.features.sizing.model.recommendations import HpaChange

_SAY_NOTHING = re.compile(r"resources|containers?|deployment|statefulset|daemonset|pod|spec|main|app|internal")
_WORD = re.compile(r"[A-Z]?[a-z0-9]{4,}")
_ANY_JOB = re.compile(r"^kind: *Job\b", re.MULTILINE)


class _Member(NamedTuple):
    live: LiveWorkload
    wanted: Wanted

    @property
    def key(self) -> tuple[Workload, str]:
        return self.live.spec.workload, self.wanted.container.name


class _Block(NamedTuple):
    path: Path
    words: tuple[str, ...]  # the keys on the way to it that may name something
    place: EditTarget


class HelmValues:
    def __init__(
        self,
        checkout: Checkout,
        values: Sequence[Values],
        workloads: Sequence[LiveWorkload],
        wanted: Mapping[Workload, Mapping[str, Wanted]],
    ) -> None:
        self._values, self._workloads, self._wanted = values, workloads, wanted
        self._jobs = {name: text for name, text in checkout.templates.items() if _ANY_JOB.search(text)}
        self._matched = cache(self._match)

    def place(self, live: LiveWorkload, container: str) -> EditTarget | None:
        """None if no values may have made the workload."""
        if not (candidates := [each for each in self._values if each.may_have_made(live)]):
            return None
        outcomes = [(each, self._matched(each).get((live.spec.workload, container))) for each in candidates]
        found = [(each, outcome) for each, outcome in outcomes if outcome]
        found = [pair for pair in found if not pair[0].alone] or found
        if not found:
            raise UnmatchedError(f"no block of {candidates[0].stack.origin} has both its sizes and its name")
        if cause := next((outcome for _, outcome in found if isinstance(outcome, str)), ""):
            raise UnmatchedError(cause)
        return the_one([outcome for _, outcome in found if isinstance(outcome, EditTarget)])

    def sharing(self, _: EditTarget) -> list[Stack]:
        return [each.stack for each in self._values if not each.alone]

    def hpa_edits(self, namespace: str, change: HpaChange, origin: str) -> list[Edit]:
        """A chart's values have a percentage. A higher one would misread each pod that still has the old size."""
        raise UnmatchedError(f"HPA {change.target.hpa} reads it, and Helm values give no absolute target")

    def _match(self, values: Values) -> dict[tuple[Workload, str], EditTarget | str]:
        """A place, or why the likely one is in doubt."""
        made = (live for live in self._workloads if values.may_have_made(live))
        members = [_Member(live, each) for live in made for each in self._wanted[live.spec.workload].values()]
        blocks = list(_blocks(values.stack))
        agreeing = [
            (block, each) for block in blocks for each in members if block.place.agrees(each.wanted, whole=False)
        ]
        left = {(block.path, each.key): score for block, each in agreeing if (score := _likeness(block.words, each))}
        likely, paths = {key for _, key in left}, {}
        # A pair counts only if it is better than any other for the block, and for the container.
        for (path, key), score in sorted(left.items(), key=lambda pair: -pair[1]):
            rivals = (each for other, each in left.items() if (other[0] == path) != (other[1] == key))
            if (path, key) in left and score > max(rivals, default=0):
                paths[key] = path
                left = {other: each for other, each in left.items() if other[0] != path and other[1] != key}
        found: dict[tuple[Workload, str], EditTarget | str] = dict.fromkeys(
            likely, f"{values.stack.origin} has its sizes, but its keys do not tell it from another container"
        )
        for block, member in (pair for pair in agreeing if paths.get(pair[1].key) == pair[0].path):
            others = [each.key for other, each in agreeing if other is block and each.key not in paths]
            where = f"{'.'.join(map(str, block.path))} in {block.place.layer.file}"
            if others:
                found[member.key] = f"{where} may also size {others[0][1]} of {others[0][0].name}"
            elif job := self._job_that_reads(block):
                found[member.key] = f"{where} also sizes the Job in {job}"
            else:
                found[member.key] = block.place
        return found

    def _job_that_reads(self, block: _Block) -> str:
        """A hook's pods are gone, so only its template tells of it."""
        home = block.place.stack.layers[0].file.rpartition("/")[0]
        reads = re.compile(rf"\.Values\.{re.escape('.'.join(map(str, block.path)))}\b(?!\.)")
        own = f"{home}/templates/".lstrip("/")
        return next((name for name, text in self._jobs.items() if name.startswith(own) and reads.search(text)), "")


def _blocks(stack: Stack) -> Iterator[_Block]:
    found: dict[Path, tuple[str, ...]] = {}
    for layer in stack.layers:
        for holder in layer.walk():
            for key, node in holder.entries.items():
                path = (*holder.path[len(layer.path) :], key)
                is_sizes = node.get("requests") or node.get("limits") or (key == "resources" and _is_empty(node))
                if is_sizes and any("resources" in str(step).lower() for step in path):
                    # An item of a list goes by its name.
                    steps = (
                        layer.text_at(*path[: at + 1], "name") if isinstance(step, int) else step
                        for at, step in enumerate(path)
                    )
                    names = (re.sub("Resources$", "", each) for each in steps)
                    found[path] = tuple(each for each in names if each and not _SAY_NOTHING.fullmatch(each.lower()))
    for path, words in found.items():
        yield _Block(path, words, EditTarget(stack, partial(_below, path[:-1]), str(path[-1])))


def _is_empty(node: YamlNode) -> bool:
    return not (node.entries or node.items or node.text) and (node.is_map or not node.style)


def _below(path: Path, layer: YamlNode) -> YamlNode | None:
    return layer.get(*path)


def _likeness(words: Sequence[str], member: _Member) -> float:
    """How surely these keys name the container. A workload's names stand for its first container."""
    spec, container = member.live.spec, member.wanted.container
    is_first = container is next(each for each in spec.template if each.role == "app")
    if not words:
        return float(is_first)
    own, last = _plain(container.name), _plain(words[-1])
    names = [_plain(each) for each in (spec.workload.name, member.live.labels.get("app.kubernetes.io/component", ""))]
    context = sum(any(_plain(word) in name for name in names) for word in words[:-1]) / len(words)
    if last and own.endswith(last):
        return 4 + context + (own == last)
    if last and is_first and any(name.endswith(last) for name in names):
        return 3 + context
    parts = [each.lower() for each in _WORD.findall(words[-1])]
    return (
        2 + context if parts and all(any(part in name for name in (own, *names * is_first)) for part in parts) else 0.0
    )


def _plain(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())
