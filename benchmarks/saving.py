"""What enrolment saves on a real control plane, beside what `plan` promised. No setting or timing is changed.

Usage: python -m benchmarks.saving SEED [--other-shape] [--both-settings] [--minutes N]

The seed gives the typical cluster's layout, or with --other-shape its apps and nodes too. The kubelets, metrics-server
and the node autoscaler are stand-ins, and the autoscaler has no delay. With --minutes it runs at least that long, so
that moved pods end their cool-down and kubesnug searches again.
"""

import argparse
import json
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from kubesnug.core.units import MINUTE
from tests.support.chart import chart_account
from tests.support.control_plane import ControlPlane
from tests.support.controller import Controller, kubesnug
from tests.support.metrics_api import MetricsApi
from tests.support.prometheus import running_prometheus
from tests.support.savings import BOTH_SETTINGS, Witness, ZonalAutoscaler
from tests.support.typical_cluster import WORKERS, TypicalCluster, other_shape, shuffled

POD_START, DEADLINE, AT_REST = 10, 15 * MINUTE, 2.5 * MINUTE


def measure(apps, workers, moves, minutes, folder):
    with ExitStack() as running:
        start = running.enter_context
        plane = start(ControlPlane(folder))
        api, settings = plane.api, {"moves": moves}
        cluster = start(TypicalCluster(api, enrolled=True, apps=apps, workers=workers))
        prometheus = start(running_prometheus(folder / "prometheus"))
        prometheus.write(cluster.history(every=5 * MINUTE))
        (file := folder / "settings.yaml").write_text(json.dumps(settings))
        planned = kubesnug(plane.kubeconfig, "plan", "-o", "json", "--prometheus", prometheus.url, "--settings", file)
        plan = json.loads(planned.stdout)["cost"]
        witness = start(Witness(api, start(MetricsApi(api)), cluster, POD_START, every=2))
        autoscaler, before = start(ZonalAutoscaler(api, every=3)), witness.bill()
        options = "--prometheus", prometheus.url, "--metrics-interval", "15s"
        run = start(Controller(chart_account(plane, "kube-system"), folder, *options, settings=settings))
        run.wait_until_ready(api)
        enrolled_at = began = time.monotonic()

        def wait_for_rest(least):
            while (now := time.monotonic()) < began + DEADLINE and now < max(least, witness.changed_at + AT_REST):
                time.sleep(2)

        wait_for_rest(began + 5 * MINUTE)
        moved_by, emptied, twice = witness.changed_at, witness.bill(), len(witness.moved_again)
        outages, moved = witness.outages(), len(witness.moved)
        # The stand-in reads no volumes or spread, so it drains only once kubesnug has done its part.
        autoscaler.drains, began = True, time.monotonic()
        wait_for_rest(began + MINUTE)
        drained, nodes = witness.bill(), len(api.list("Node"))
        time.sleep(max(enrolled_at + minutes * MINUTE - time.monotonic(), 0))
        return {
            "nodes before": workers + 1,
            "nodes after": nodes,
            "nodes at the end": len(api.list("Node")),
            "nodes in the plan": plan["proposal"]["nodes"],
            "saved by emptied nodes": round(1 - emptied / before, 3),
            "saved with the autoscaler's drains": round(1 - drained / before, 3),
            "saved at the end": round(1 - witness.bill() / before, 3),
            "seconds to the last change": round(witness.changed_at - enrolled_at),
            "seconds to the last move": round(moved_by - enrolled_at),
            "pods moved": moved,
            "pods moved twice": twice,
            "moves undone": run.output().count("MoveUndone") + run.output().count("MoveFailed"),
            "apps that lacked a second replica or all": outages,
            "all Ready at the end": witness.all_ready(),
            "blockers": [(each["detail"], each["monthly"]) for each in plan["blockers"]],
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("seed", type=int)
    parser.add_argument("--other-shape", action="store_true")
    parser.add_argument("--both-settings", action="store_true")
    parser.add_argument("--minutes", type=float, default=0)
    given = parser.parse_args()
    shape = other_shape(given.seed) if given.other_shape else (shuffled(given.seed), WORKERS)
    with tempfile.TemporaryDirectory() as scratch:
        moves = BOTH_SETTINGS if given.both_settings else {}
        print(json.dumps(measure(*shape, moves, given.minutes, Path(scratch)), indent=1))
