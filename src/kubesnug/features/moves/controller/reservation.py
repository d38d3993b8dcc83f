"""The placeholder pod that holds a move's room on its destination."""

import logging

from msgspec.structs import replace

from kubesnug.cluster.kube import moves
from kubesnug.cluster.kube.client import is_gone
from kubesnug.cluster.kube.schema import KubePod
from kubesnug.core.actions import Move
from kubesnug.core.errors import KubesnugError
from kubesnug.core.settings import PlaceholderSettings
from kubesnug.core.units import RESOURCES, Amount
from kubesnug.features.context import Context
from kubesnug.features.placement.decisions.offline_pods import are_in_the_way
from kubesnug.features.placement.decisions.placer import Placer
from kubesnug.features.placement.decisions.reconciler import ReservedRoom, obstacle

log = logging.getLogger(__name__)


class Reservation:
    def __init__(self, context: Context, move: Move, requests: Amount) -> None:
        self.placeholder = moves.placeholder_for(move.pod, context.home)
        self.reserved = ReservedRoom(move.node, release=self.release)
        self.made = False  # the placeholder may exist
        self._context, self._cache, self._move = context, context.cache, move
        pods = self._cache.cluster.pods
        sizes = dict(zip(RESOURCES, requests, strict=True))
        self._likeness = replace(pods[pods.rows[move.pod]], pod_requests=sizes, overhead={})
        self._priority_class = self._cache.pods[move.pod].spec.priority_class_name

    def notice(self, pod: KubePod) -> None:
        if pod.metadata.path == self.placeholder.path and pod.status.nominated_node_name == self._move.node:
            self.reserved.placeholder = pod.metadata.uid

    async def make(self, record: moves.MoveRecord) -> bool:
        """False in a pause."""
        changes, image = self._context.changes, self._context.settings.of(PlaceholderSettings).placeholder_image
        self._cache.stand_ins[self.placeholder.path], self.made = self._likeness, True
        created = await changes.write(
            moves.reserve(
                self.placeholder, self._likeness, self._priority_class, image, record, self._context.clock.now()
            )
        )
        return bool(created and await changes.write(moves.nominate(self.placeholder, self._move.node)))

    def is_clear_of_offline_pods(self) -> bool:
        cluster = self._cache.cluster
        node = cluster.nodes.rows.get(self._move.node)
        return node is None or not are_in_the_way(cluster, node, self._context.settings, self._context.clock.now())

    def flaw(self, *, old_pod_gone: bool) -> str:
        """Why the replacement could not have the room, if so. The hold is soft."""
        cluster, move = self._cache.cluster, self._move
        held = self._cache.pods.get(self.reserved.placeholder)
        if not held or held.status.nominated_node_name != move.node:
            return "its reservation is gone"
        placer = Placer(self._context.observer.snapshot(), self._context.clock.now())
        rows = cluster.pods.rows
        refusal = obstacle(placer, rows[held.metadata.uid], move.node, rows[move.pod] if old_pod_gone else None)
        return f"{move.node} cannot take it: {refusal}" if refusal else ""

    async def release(self) -> None:
        """It does not fail: the replacement must not wait for that. What stays is removed as a leftover."""
        try:
            if self.made:
                await self._context.changes.write(moves.release(self.placeholder), even_paused=True)
        except KubesnugError as error:
            if not is_gone(error):
                log.warning("cannot remove %s, and will try again: %s", self.placeholder.path, error)
                return
        self.made = False

    def forget(self) -> None:
        self._cache.stand_ins.pop(self.placeholder.path, None)
