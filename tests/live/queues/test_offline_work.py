from kubesnug.core.units import GIB, MIB
from tests.support import manifests
from tests.support.processes import wait_for
from tests.support.shared_fake_cluster import SharedFakeCluster


def test_only_a_queue_that_may_buy_nodes_has_its_offline_pods_shown_to_the_autoscaler(api, queues, run):
    api.node("a", cpu="8")
    teams = {"payer": queues.for_team("payer", buyNodes=True), "thrifty": queues.for_team("thrifty")}
    profile = {"qosClass": "offline", "namespaces": list(teams.values())}
    controller = run(
        settings={"releaseAfter": "1s", "queues": {"interval": "100ms"}, "colocation": {"profiles": [profile]}}
    )
    controller.wait_for(lambda: queues.status("payer"), "the first round")

    queues.job(teams["thrifty"], "first", nodeSelector={"pool": "new"})
    [held] = wait_for(lambda: api.list("Pod", teams["thrifty"]), "its pod")
    queues.job(teams["payer"], "second", nodeSelector={"pool": "new"})
    wait_for(lambda: any(map(manifests.unschedulable, api.list("Pod", teams["payer"]))), "an Unschedulable pod")
    queues.wait_for_event(held, "NoRoomLeft")
    assert manifests.gates(api.get(held)) == [manifests.GATE["name"]]


def test_an_offline_gang_starts_whole_in_spare_room_and_gives_it_back_whole(api, metrics_api, queues, run):
    team = queues.for_team("team")
    with SharedFakeCluster(api, metrics_api, team) as fake_cluster:
        for node in "ab":
            fake_cluster.node(node, cpu="8", memory="16Gi")
            fake_cluster.deploy(
                f"web-{node}", node, (0.1, 128 * MIB), metadata={"annotations": {"kubesnug.io/resize": "false"}}
            )
        fake_cluster.base["b"] = 0, 12 * GIB
        colocation = {"interval": "0.1s", "profiles": [{"qosClass": "BE", "podLabels": {"app": "batch"}}]}
        controller = run(settings={"queues": {"interval": "100ms"}, "colocation": colocation})
        controller.wait_for(lambda: queues.status("team"), "the first round")
        fake_cluster.await_readings(2)

        def gang(name, pods):
            job = manifests.job(name, metadata={"annotations": {"kubesnug.io/gang": "true"}}, memory="4Gi")
            job["spec"]["parallelism"], job["spec"]["template"]["metadata"] = pods, {"labels": {"app": "batch"}}
            return api.create(job, team)

        # By requests, both nodes could take three of its pods.
        queues.wait_for_event(gang("large", 5), "NoPlacement")
        assert not fake_cluster.pods("batch")
        small = gang("small", 2)
        wait_for(lambda: fake_cluster.nodes_of("batch") == ["a", "a"], "the gang that fits")

        fake_cluster.base["a"] = 0, 7 * GIB
        assert "were evicted" in queues.wait_for_event(small, "GangUndone")
        wait_for(lambda: not fake_cluster.pods("batch"), "the rest of it to go")
        assert api.get(small)["spec"]["suspend"]
