import math

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from kubesnug.features.queues.model import Queue
from kubesnug.features.queues.settings import Reclaim, Sharing, Victims
from tests.support.queues import Pool

RESOURCES = ("cpu", "memory", "gpu")
SLACK = 0.01
# Shrinking a case that does not settle takes minutes.
quickly = settings(max_examples=100, phases=[Phase.generate])


def some_of(values):
    return st.dictionaries(st.sampled_from(RESOURCES), values)


@st.composite
def trees(draw, capacity):
    """Valid ones, whose reservations the cluster can meet."""
    queues, left, limits = [], {"": dict(capacity)}, {"": {}}
    for name in "abcdef"[: draw(st.integers(2, 6))]:
        parent = draw(st.sampled_from(["", *left]))
        wanted = draw(some_of(st.integers(0, 15)))
        left[name] = {key: min(amount, left[parent].get(key, 0)) for key, amount in wanted.items()}
        for key, amount in left[name].items():
            left[parent][key] = left[parent].get(key, 0) - amount
        above = draw(st.just({}) | some_of(st.integers(0, 20)))
        limits[name] = {key: left[name].get(key, 0) + more for key, more in above.items()}
        queues.append(Queue(name, parent, draw(st.integers(1, 4)), dict(left[name]), limits[name]))
    return queues


@st.composite
def cases(draw, resources=RESOURCES, size=6):
    capacity = {name: draw(st.integers(4, 30)) for name in RESOURCES}
    queues = draw(trees(capacity))
    leaves = sorted({queue.name for queue in queues} - {queue.parent for queue in queues})
    job = st.fixed_dictionaries(
        {
            "queue": st.sampled_from(leaves),
            "task": st.dictionaries(st.sampled_from(resources), st.integers(1, size), min_size=1),
            "least": st.integers(1, min(size, 3)),
            "more": st.sampled_from([0, 0, 3, 30]),
            "run_time": st.sampled_from([50, 500, float("inf")]),
        }
    )
    options = {
        "sharing": draw(st.sampled_from(Sharing)),
        "victims": draw(st.sampled_from(Victims)),
        "reclaim": draw(st.sampled_from([Reclaim.ABOVE_SHARE, Reclaim.WHOLE_JOBS])),
        "grace": draw(st.sampled_from([0, 15])),
        "hold_after": draw(st.sampled_from([0, 10**6])),
    }
    return capacity, queues, options, draw(st.lists(st.lists(job, min_size=1, max_size=5), min_size=2, max_size=3))


def play(case):
    """The pool after each pass. Each wave of jobs comes after some passes with fixed demand."""
    capacity, queues, options, waves = case
    pool = Pool(capacity, *queues, **options)
    for wave, jobs in enumerate(waves):
        for number, job in enumerate(jobs):
            counts = {"least": job["least"], "most": job["least"] + job["more"]}
            pool.add(f"{wave}-{number}", job["queue"], job["task"], run_time=job["run_time"], **counts)
        for _ in range(3):
            pool.allocate(pool.now + 10)
            yield pool


def settle(case):
    *_, pool = play(case)
    pool.allocate(pool.now + 1000)  # past every stated run time, so that no hold changes any more
    for _ in range(40):
        if not pool.allocate(pool.now + 20) and not pool.timers.notices:
            return pool
    raise AssertionError("the allocation does not settle")


def line_of(queues, name):
    queue = next(each for each in queues if each.name == name)
    return [queue, *(line_of(queues, queue.parent) if queue.parent else [])]


def used(pool, queues, resource, name=None):
    entries = pool.usage.entries.values()
    below = (e for e in entries if name is None or name in [each.name for each in line_of(queues, e.job.queue)])
    return sum(entry.tasks * entry.job.task.get(resource, 0) for entry in below)


@quickly
@given(cases())
def test_no_share_or_use_passes_a_limit_and_no_gang_is_partly_started(case):
    capacity, queues, *_ = case
    for pool in play(case):
        assert all(e.tasks == 0 or e.job.least <= e.tasks <= e.job.most for e in pool.usage.entries.values())
        for resource in RESOURCES:
            deserved = pool.figures("deserved", resource)
            assert used(pool, queues, resource) <= capacity[resource]
            for name, room in {"": capacity[resource], **deserved}.items():
                assert sum(deserved[queue.name] for queue in queues if queue.parent == name) <= room + SLACK
            for queue in queues:
                most = queue.limit.get(resource, capacity[resource])
                assert max(used(pool, queues, resource, queue.name), deserved[queue.name]) <= most


@quickly
@given(cases())
def test_no_capacity_idles_while_an_unblocked_job_fits(case):
    capacity, queues, *_ = case
    pool = settle(case)
    for key, entry in pool.usage.entries.items():
        job, bounds = entry.job, [(None, capacity), *((q.name, q.limit) for q in line_of(queues, entry.job.queue))]
        step = 1 if entry.tasks else job.least
        if entry.tasks < job.most and all(
            used(pool, queues, resource, name) + step * job.task.get(resource, 0) <= most
            for name, limit in bounds
            for resource, most in limit.items()
        ):
            assert pool.why(key).reason == "RoomHeld"
            holder = pool.last.hold_against(entry).holder
            assert holder.tasks < holder.job.most
            assert holder.job.task.keys() & job.task.keys()


EXTREMES = st.sampled_from([0, 1e-9, 0.001, 1, 4, 7, 2**63, 1e21, 1e308])


@quickly
@given(
    some_of(st.sampled_from([0, 0.001, 8, 1e15])),
    st.lists(
        st.tuples(st.sampled_from([0.001, 1, 10**6]), some_of(EXTREMES), some_of(EXTREMES)), min_size=3, max_size=3
    ),
    st.lists(
        st.tuples(st.sampled_from("bc"), some_of(EXTREMES | st.just(2)), st.sampled_from([1, 3, 2**31])), max_size=6
    ),
    st.sampled_from(Sharing),
)
def test_any_partial_zero_or_huge_amounts_give_finite_figures_within_the_limits(capacity, specs, jobs, sharing):
    queues = [
        Queue(
            name, parent, weight, {key: min(amount, limit.get(key, amount)) for key, amount in reserved.items()}, limit
        )
        for (name, parent), (weight, reserved, limit) in zip([("a", ""), ("b", "a"), ("c", "")], specs, strict=True)
    ]
    pool = Pool(capacity, *queues, sharing=sharing, hold_after=0)
    for number, (queue, task, most) in enumerate(jobs):
        if queue in pool.usage.accounts:
            pool.add(str(number), queue, task, most=most)
        pool.allocate(pool.now + 10)
    numbers = [value for key in pool.usage.entries if (why := pool.why(key)) for value in why.numbers.values()]
    for resource in pool.usage.axes.names:
        numbers += [
            each for name in ("deserved", "borrowed", "waiting") for each in pool.figures(name, resource).values()
        ]
        for name, amount in pool.figures("used", resource).items():
            limit = pool.usage.accounts[name].queue.limit.get(resource, math.inf)
            assert amount <= min(limit, capacity.get(resource, 0)) * (1 + 1e-9)
    assert all(0 <= each < math.inf for each in numbers)


@quickly
@given(cases())
def test_fixed_demand_reaches_a_fixed_state(case):
    pool = settle(case)
    assert [pool.allocate(pool.now + 20) for _ in range(3)] == [{}] * 3


@quickly
@given(cases(resources=["cpu"], size=1))
def test_reserved_amounts_are_met(case):
    _, queues, *_ = case
    pool = settle(case)
    for queue in (queue for queue in queues if all(each.parent != queue.name for each in queues)):
        wanted = sum(entry.job.most for entry in pool.usage.entries.values() if entry.job.queue == queue.name)
        assert used(pool, queues, "cpu", queue.name) >= min(wanted, queue.reserved.get("cpu", 0))


@quickly
@given(cases(resources=["cpu"]))
def test_no_job_of_any_size_is_left_waiting_within_its_queues_reserved_amount(case):
    _, queues, *_ = case
    pool = settle(case)
    for key, entry in pool.usage.entries.items():
        queue = line_of(queues, entry.job.queue)[0]
        after = used(pool, queues, "cpu", queue.name) + entry.step * entry.job.task["cpu"]
        if entry.step and after <= queue.reserved.get("cpu", 0):
            assert pool.last.hold_against(entry).holder.job.queue == queue.name, pool.why(key)


@quickly
@given(cases(resources=["cpu"]))
def test_a_queue_without_reservations_around_loses_only_what_is_above_its_share(case):
    capacity, queues, options, waves = case
    queues = [Queue(each.name, each.parent, each.weight, limit=each.limit) for each in queues]
    for pool in play((capacity, queues, options | {"reclaim": Reclaim.ABOVE_SHARE}, waves)):
        victims = [pool.usage.entries[each.job] for each in pool.last.grants if each.tasks < each.before]
        # A job that has overrun its stated run time may go whole.
        for name in {each.job.queue for each in victims} - {each.job.queue for each in victims if each.ends < pool.now}:
            assert used(pool, queues, "cpu", name) >= pool.figures("deserved")[name] - SLACK
