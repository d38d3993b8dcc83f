"""What enrolment saves on the typical cluster, with no annotations. Only the waits for readings are shortened."""

import re
import time

import pytest
import requests

from tests.support.control_plane import needs_resize
from tests.support.processes import wait_for
from tests.support.savings import BOTH_SETTINGS, Witness, ZonalAutoscaler
from tests.support.twins import store_history
from tests.support.typical_cluster import TypicalCluster, shuffled
from tests.support.variants import one_then_more

DASHBOARD = {"dashboard": {"listen": "127.0.0.1:0", "metricsListen": "127.0.0.1:0", "refresh": "1s"}}


@needs_resize
@pytest.mark.parametrize(
    ("settings", "saving"), one_then_more(({}, 0.40), (BOTH_SETTINGS, 0.55), ids=["defaults", "both"])
)
def test_the_bill_falls_and_no_pod_is_moved_twice(api, run, metrics_api, tmp_path, settings, saving):
    cluster = TypicalCluster(api, f"s{len(settings)}-", enrolled=True, apps=shuffled(1))
    with (
        cluster,
        Witness(api, metrics_api, cluster, pod_start=0.5) as witness,
        ZonalAutoscaler(api) as autoscaler,
    ):
        before = witness.bill()
        store_history(api, tmp_path / "state", cluster.mean_use())
        kubesnug = run("--metrics-interval", "2s", settings={"moves": {"settle": "4s", **settings}, **DASHBOARD})

        def has_come_to_rest():
            return len(autoscaler.removed) > 1 and witness.all_ready() and time.monotonic() - witness.changed_at > 12

        wait_for(lambda: witness.bill() <= (1 - saving) * before or has_come_to_rest(), "the moves", timeout=240)
        wait_for(witness.all_ready, "every replica to be Ready")
        may_stop = {app.name for app in cluster.apps.values() if settings and app.replicas == 1 and app.has("volume")}
        assert (set(witness.outages()) - may_stop, witness.moved_again, witness.on_one_node()) == (set(), set(), [])
        assert not any(word in kubesnug.output() for word in ("MoveUndone", "MoveFailed"))

        dashboard = re.search(r"the dashboard is at (\S+)", kubesnug.output())[1]

        def priced_blockers():
            """By now no more nodes may be left to save."""
            text = requests.get(dashboard).text
            return "Argo CD" in text and re.search("That costs|would save nothing", text) and text

        page = wait_for(priced_blockers, "the blockers with their money", timeout=90, every=1)
        assert ("set moves.kubeSystem to true" in page) == (not settings)

        # What kubesnug may not touch is left to the autoscaler. With both settings on, nothing is.
        autoscaler.drains = not settings
        wait_for(lambda: witness.bill() <= (1 - saving) * before, "the bill to fall", timeout=60)
        wait_for(witness.all_ready, "every replica to be Ready")
