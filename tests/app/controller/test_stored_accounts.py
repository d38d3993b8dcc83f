import msgspec
import numpy as np
import pytest

from kubesnug.app.settings import AllSettings
from kubesnug.cluster.informers import InformerCache
from kubesnug.cluster.kube import accounts
from kubesnug.cluster.kube.pause import ConfigMap
from kubesnug.cluster.observer import Observer
from kubesnug.core.forecast.steering import Steering
from kubesnug.core.objects import Workload
from kubesnug.core.usage import Workloads
from tests.support.clocks import NO_KUBE


def stored(steering, history):
    return msgspec.convert(accounts.store("home", steering.balances(history), None).body, ConfigMap)


def history_of(names):
    history = Workloads()
    for name in names:
        history.row(Workload("shop", "Deployment", name))
    return history


@pytest.mark.parametrize("seed", range(5))
def test_prices_and_tallies_come_back_as_they_were(seed):
    rng, names = np.random.default_rng(seed), list("abcdef")
    old, old_history = Steering(AllSettings()), history_of(names)
    for account in old.accounts.values():
        account.charge(rng.uniform(0, 5) * account.budget, rng.uniform(0, 5))
    old_history.days_run[:6], old_history.days_overloaded[:6] = rng.uniform(1, 14, 6), rng.uniform(0, 1, 6)

    new, new_history = Steering(AllSettings()), history_of(names[:0:-1])
    new.resume(accounts.balances_in(stored(old, old_history)), new_history)

    assert [each.price for each in new.accounts.values()] == [each.price for each in old.accounts.values()]
    assert list(new_history.days_run[:5]) == list(old_history.days_run[5:0:-1])
    assert list(new_history.days_overloaded[:5]) == list(old_history.days_overloaded[5:0:-1])


def test_a_large_cluster_keeps_its_unluckiest_workloads_within_a_config_map():
    history = history_of(["x" * 300_000, *(f"{number:0200}" for number in range(2000))])
    history.days_run[:2001], history.days_overloaded[[0, 2000]] = 7, (2, 1)
    record = stored(Steering(AllSettings()), history)
    assert len(record.data["accounts"]) < 300_000
    assert accounts.balances_in(record).workloads[0] == (history[2000], 7, 1)


def test_a_debt_beyond_any_that_could_be_run_up_is_cut_to_its_bound():
    text = '{"debts":{"cpu":1e300,"memory":-1e300,"other":1},"daysSeen":0,"meanDemand":0,"workloads":[]}'
    steering = Steering(AllSettings())
    steering.resume(accounts.balances_in(ConfigMap(data={"version": "1", "accounts": text})), Workloads())
    assert all(0 < each.price < 1000 for each in steering.accounts.values())


@pytest.mark.parametrize(
    "data",
    [
        {},
        {"version": "²"},
        {"version": "1"},
        {"version": "1", "accounts": "[" * 100_000},
        {"version": "1", "accounts": '{"debts":{},"daysSeen":-1,"meanDemand":0,"workloads":[]}'},
        {"version": "1", "accounts": '{"debts":{"cpu":1e999},"daysSeen":0,"meanDemand":0,"workloads":[]}'},
    ],
)
def test_a_damaged_record_is_refused_and_not_taken_for_a_newer_one(data):
    assert not accounts.is_newer(ConfigMap(data=data))
    with pytest.raises(ValueError, match=r"\w"):
        accounts.balances_in(ConfigMap(data=data))


def test_the_accounts_outlast_the_planner_that_loading_history_replaces():
    observer = Observer(None, InformerCache(NO_KUBE), AllSettings(), None)
    observer.snapshot().steering.memory.charge(1)
    observer._planner = None
    assert observer.snapshot().steering.memory.debt > 1
