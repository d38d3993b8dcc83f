import subprocess
import sys

import pytest

from kubesnug.app.settings import AllSettings
from kubesnug.core.reasons import Reason
from kubesnug.core.units import GIB, MIB, Amount
from kubesnug.features.sizing.decisions.containers.workloads import size_workloads
from kubesnug.features.sizing.model.workloads import Quota
from kubesnug.features.sizing.settings import Rule, SizingSettings
from tests.support.sizing import make_container, make_evidence, make_history, make_spec


def plan(specs, histories, settings=None, **options):
    evidence = make_evidence({(spec.workload, "app"): each for spec, each in zip(specs, histories, strict=False)})
    return size_workloads(specs, evidence, settings or AllSettings(), **options)


def test_a_plan_that_outgrows_the_nodes_is_refused():
    specs = [make_spec(make_container((0.01, 32)), name=f"w{number}", replicas=100) for number in range(20)]
    histories = [make_history(0.002, 20)] * 20
    floors = AllSettings(min_requests=Amount(0.025, 250 * MIB))
    assert plan(specs, histories).freed == pytest.approx((14, 0))
    assert plan(specs, histories, floors).freed.memory < -400 * GIB
    refused = plan(specs, histories, floors, unrequested=Amount(100, 100 * GIB))
    assert {each.standalone.blocked.reason for each in refused.workloads} == {Reason.CLUSTER_FULL}
    assert refused.freed == (0, 0)


def test_a_memory_floor_above_the_limit_takes_the_limit_along():
    sizing = plan(
        [make_spec()],
        [make_history(memory=20)],
        AllSettings(min_requests=Amount(0.001, 250 * MIB), sizing=SizingSettings(limits=True)),
    )
    new = sizing.workloads[0].standalone.patch["app"]
    assert new.requests["memory"] == new.limits["memory"] == 250 * MIB


def test_workloads_share_a_quota_in_an_order_that_does_not_depend_on_the_input():
    specs = [make_spec(name=name, quotas=(Quota("team", {"cpu": 4}, {"cpu": 2}),)) for name in "ba"]
    a, b = plan(specs, [make_history(2)] * 2).workloads
    assert (a.workload.name, a.standalone.blocked, b.standalone.blocked.reason) == ("a", None, Reason.QUOTA_EXCEEDED)


def test_a_rollouts_patch_goes_to_the_deployment_that_holds_its_template():
    deployment = make_spec(replicas=0)
    rollout = make_spec(kind="Rollout", replicas=4, template_owner=deployment.workload)
    (only,) = plan([rollout], [make_history()]).workloads
    assert (only.workload, only.patch_target) == (rollout.workload, deployment.workload)
    assert only.standalone.freed.cpu == pytest.approx(4 * 0.89)


@pytest.mark.parametrize("rule", Rule)
def test_containers_without_samples_are_skipped_by_every_rule(rule):
    specs, settings = [make_spec(name=name) for name in "ab"], AllSettings(sizing=SizingSettings(rule=rule))
    sizing = plan(specs, [make_history(when=False)], settings)
    assert [each.standalone.containers[0].why.reason for each in sizing.workloads] == [Reason.NO_DATA] * 2
    assert plan([], [], settings).workloads == ()


def test_sizing_does_not_import_numba():
    check = "import sys, kubesnug.features.sizing.decisions.containers.workloads; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
