"""Everything that kubesnug may be holding, let go of at once: gates, moves, queued work and requests for nodes."""

from kubesnug.app.undo.sweep import Sweeper
from kubesnug.cluster.kube.client import Kube
from kubesnug.cluster.kube.writes import Swept
from kubesnug.core.settings import Settings
from kubesnug.features.nodes.settings import FleetSettings
from kubesnug.features.queues.controller.release import release_queued
from kubesnug.features.queues.settings import QueueSettings


async def clean_up(
    kube: Kube, abandoned: Settings | None, *, dry_run: bool = False, keep_nodes_marked: bool = False
) -> Swept:
    """With a controller's settings, only what it would have dealt with by now. With None, all of it.

    `keep_marks` leaves busy nodes marked, so that no autoscaler drains them while a controller restarts.
    """
    sweeper = Sweeper(kube, dry_run=dry_run)
    # Moves go before gates, so that their room is free again.
    if abandoned:
        before = kube.clock.now() - abandoned.release_after
        await sweeper.undo_moves(before)
        await sweeper.lift_overdue_gates(abandoned)
        if abandoned.of(QueueSettings).enabled:
            sweeper.add(await release_queued(kube, abandoned.release_after, dry_run=dry_run))
        await sweeper.withdraw_node_requests(before - abandoned.of(FleetSettings).longest_wait)
    else:
        await sweeper.undo_moves()
        await sweeper.lift_all_gates()
        sweeper.add(await release_queued(kube, dry_run=dry_run))
        await sweeper.withdraw_node_requests()
        if not keep_nodes_marked:
            await sweeper.remove_priority_class()
            await sweeper.unmark_nodes()
    return sweeper.swept
