from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kubesnug.core.sizes import size_of
from kubesnug.core.units import GIB, MIB, NOTHING, Amount
from kubesnug.features.sizing.decisions.live.restoring import Shortfall, restorable, to_replace
from tests.support.sizing import make_container

IDLE = Shortfall("a", asked=Amount(1, GIB), requests=Amount(0.1, 100 * MIB), use=Amount(0.01, 50 * MIB))


def test_cuts_come_first_and_then_the_most_important():
    ordered = [
        IDLE._replace(requests=Amount(2, 2 * GIB)),
        IDLE._replace(priority=1000),
        IDLE._replace(daemon=True),
        IDLE._replace(stateful=True),
        IDLE._replace(use=Amount(0.01, 200 * MIB)),
        IDLE._replace(use=Amount(0.5, 50 * MIB)),
        IDLE,
        IDLE._replace(priority=-1, stateful=True),
    ]
    assert all(first.rank() < second.rank() for first, second in pairwise(ordered))


def test_a_pod_takes_what_room_there_is_so_that_none_goes_to_a_less_important_one():
    cut, asked = ([make_container(each, name=name) for name in "ab"] for each in ((0.1, 100), (1, 1000)))
    sizes, causes = restorable(cut, {each.name: size_of(each) for each in asked}, {}, Amount(2, 1000.5 * MIB))
    assert [(each.requests["cpu"], each.requests["memory"] / MIB) for each in sizes.values()] == [(1, 1000), (1, 200)]
    assert causes == ["its node has too little memory unrequested"]


def test_idle_pods_are_replaced_so_that_a_database_need_not_be():
    database = IDLE._replace(stateful=True, requests=Amount(0.85, GIB))
    pods = [database, IDLE._replace(priority=-1), IDLE, IDLE._replace(node="b")]
    free = {"a": Amount(0, 9 * GIB), "b": Amount(1, GIB)}
    assert to_replace(pods, free) == [1, 2]
    assert to_replace([database, IDLE._replace(replaceable=False)], free) == [0]
    assert to_replace([IDLE._replace(node="b", in_place=False)], free) == [0]


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(0, 2))), st.integers(0, 20))
def test_the_pods_that_stay_always_fit_at_their_original_size(sizes, free):
    pods = [Shortfall("a", Amount(now + more, 0), Amount(now, 0), NOTHING, priority) for now, more, priority in sizes]
    leaving = to_replace(pods, {"a": Amount(free, 0)})
    staying = [each for at, each in enumerate(pods) if at not in leaving]
    assert sum(each.asked.cpu for each in staying) <= free + sum(each.requests.cpu for each in pods)
    assert bool(leaving) == (np.sum([each.growth.cpu for each in pods]) > free)
