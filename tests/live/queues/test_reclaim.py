"""A borrower cannot keep a share, and a pod group stops whole."""

import pytest

from tests.support.other_webhook import OtherWebhook
from tests.support.processes import wait_for

RING = {"kubesnug.io/pod-group": "ring", "kubesnug.io/pod-group-size": "3"}
LARGEST_ANNOTATIONS = 256 * 1024


@pytest.fixture
def teams(api, kubelet, queues):
    api.node("node", cpu="6")
    return queues.for_team("borrower"), queues.for_team("owner", reserved={"cpu": 6})


def start_ring(api, queues, namespace):
    pods = [api.pod(namespace, f"ring-{n}", labels=RING | {"member": str(n)}, cpu="1") for n in range(3)]
    queues.wait_for_pods({namespace: 3})
    return pods


def protect(api, namespace, name, **labels):
    spec = {"minAvailable": 9, "selector": {"matchLabels": labels}}
    made = api.create({"kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec}, namespace)
    wait_for(lambda: api.get(made)["status"].get("currentHealthy"), "the budget's status")


def test_neither_budgets_nor_full_annotations_keep_a_share(api, queues, run_queues, teams):
    borrower, owner = teams
    run_queues("owner", grace="2s")
    ring = start_ring(api, queues, borrower)
    protect(api, borrower, "first", member="1")
    protect(api, borrower, "second", member="1")
    job = queues.job(borrower, "padded", 3)
    queues.wait_for_pods({borrower: 6})
    marks = api.get(job)["metadata"]["annotations"]
    padding = "x" * (LARGEST_ANNOTATIONS - sum(map(len, [*marks, *marks.values(), "pad"])))
    api.patch(job, {"metadata": {"annotations": {"pad": padding}}})

    queues.job(owner, "first", 1)
    queues.wait_for_pods({borrower: 5, owner: 1})
    queues.job(owner, "second", 5)
    queues.wait_for_event(ring[2], "ReclaimNotice")
    protect(api, borrower, "late", member="2")
    queues.wait_for_pods({borrower: 0, owner: 6})


def test_a_borrower_that_keeps_resuming_its_job_loses_the_share_all_the_same(api, queues, run_queues, teams):
    borrower, owner = teams
    run_queues("owner")
    job = queues.job(borrower, "stubborn", 6)
    queues.wait_for_pods({borrower: 6})
    queues.job(owner, "claimant", 6)

    def claimant_runs():
        api.patch(job, {"spec": {"suspend": False, "parallelism": 6}})  # as a GitOps tool would
        return len(queues.running(owner)) == 6

    wait_for(claimant_runs, "the claimant's pods", every=0.5, timeout=60)


def test_a_group_is_left_whole_if_a_member_cannot_go_and_a_stop_is_finished_after_a_restart(
    api, queues, run_queues, teams
):
    borrower, owner = teams
    refused = {"dry runs": True, "evictions": True}

    def judge(request):
        return None if request["name"] == "ring-1" and refused["dry runs" if request["dryRun"] else "evictions"] else []

    with OtherWebhook(api, "pods/eviction", judge):
        first = run_queues("owner")
        start_ring(api, queues, borrower)
        claimant = queues.job(owner, "claimant", 6, marks={"kubesnug.io/gang": "true"})
        first.wait_for_log(f"over stopping pod group {borrower}/ring")
        assert len(queues.running(borrower)) == 3

        refused["dry runs"] = False
        queues.wait_for_pods({borrower: 2})
        first.kill()
        api.delete(claimant)
        refused["evictions"] = False
        run_queues("owner")
        queues.wait_for_pods({borrower: 0})
