"""A StatefulSet's stand-alone memory keeps room for its page cache."""

import pytest

from kubesnug.app.plan.model import Filter
from kubesnug.app.plan.planning import plan_sizes
from kubesnug.app.plan.reading import PlanInput, Recent
from kubesnug.app.plan.reports.wording import requests
from kubesnug.app.settings import AllSettings
from kubesnug.core.reasons import Reason
from kubesnug.core.units import DAY, GIB, HOUR, MIB
from kubesnug.features.sizing.decisions.containers.page_cache import with_page_cache
from tests.app.plan.test_safe_sizes import app, plan_of, used
from tests.support.builders import NOW
from tests.support.inventories import read
from tests.support.sizing import make_container, make_evidence, make_history, make_spec, size


def database(request=8192, *others, **fields):
    return make_spec(make_container((1, request), (None, 8192)), *others, kind="StatefulSet", **fields)


def memory(spec, **options):
    """`size` also checks that a second plan cuts no further."""
    return size(spec, make_history(memory=2000), **options).standalone.containers[0]


@pytest.mark.parametrize("limits", [False, True])
@pytest.mark.parametrize(
    ("asked", "with_cache", "kept"), [(8192, 0, 4000), (8192, 6000, 6000), (3000, 0, 3000), (3000, 6000, 3000)]
)
def test_the_page_cache_bounds_a_cut_and_raises_nothing(asked, with_cache, kept, limits):
    row = memory(database(asked, with_cache=with_cache * MIB), sizing={"limits": limits})
    assert (row.recommended.requests["memory"], row.why.reason) == (kept * MIB, Reason.MEMORY_BUDGET)
    assert "page cache" in row.why.detail


def test_a_small_cache_or_another_kind_leaves_the_usual_size():
    usual = memory(make_spec(make_container((1, 8192), (None, 8192)))).recommended
    assert usual.requests["memory"] < 2300 * MIB
    assert memory(database(with_cache=2100 * MIB)).recommended == usual


def test_a_sidecars_use_is_not_the_databases_cache():
    spec = database(8192, make_container((1, 600), name="proxy"), with_cache=6000 * MIB)
    assert memory(spec, proxy=make_history(memory=500)).recommended.requests["memory"] == 5500 * MIB


@pytest.mark.parametrize(("age", "cut"), [(HOUR, False), (2 * DAY, True)])
def test_a_cache_that_a_patch_has_just_emptied_justifies_no_cut(age, cut):
    spec = with_page_cache(database(6000, sized_at=NOW - age), 3000 * MIB, NOW)
    assert memory(spec).recommended.requests["memory"] == (3000 if cut else 6000) * MIB


def test_a_plan_uses_the_cache_that_it_read():
    inventory = read(app(kind="StatefulSet"))
    workload = inventory.workloads[0].spec.workload
    reading = PlanInput(inventory, make_evidence({(workload, "app"): used()}), Recent(with_cache={workload: 3 * GIB}))
    (entry,) = plan_sizes(reading, Filter(), AllSettings()).entries
    assert entry.sizing.standalone.patch["app"].requests["memory"] == 3 * GIB


def test_a_plan_says_that_pooled_memory_is_only_the_next_step():
    stateful, plain = (" ".join(requests(plan_of(app(kind=kind)))) for kind in ("StatefulSet", "Deployment"))
    assert "less memory than the new sizes free, because a StatefulSet's memory falls in steps" in stateful
    assert "That is less" not in plain
