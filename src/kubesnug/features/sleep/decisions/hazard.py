"""The chance that an idle app gets a request in a given minute, and whether it pays to be up for that.

The chance is a probit regression. Each weight is a normal belief, which every reading updates by matching moments.
Some weights are shared by all apps, so that a new app starts from what the others have shown. Times and ages are in
whole minutes, and days and weeks are those of UTC.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kubesnug.core.arrays import Floats, Ints, Mask
from kubesnug.core.kernel import kernel, kernel_part

START_COST = 10  # a start is taken to cost as much as this many idle minutes
LOOK_AHEAD = 120
NEVER = -1
# Until an app has been idle this long, its last request says more than the clock does. Heeding the clock at once
# gave 2 to 3% more cold starts.
SESSION = 15

# Idle ages. Timers show only to the minute, so the first 64 have a bin each. Then there are 8 bins to a doubling.
OLDEST = 2**15
_AGES = np.arange(OLDEST + 1).clip(1)
FINE = np.where(_AGES <= 64, _AGES, 64 + np.ceil(8 * np.log2(_AGES / 64))).astype(np.int16) - 1
COARSE = np.floor(2 * np.log2(_AGES)).astype(np.int16)
FINE_BINS, COARSE_BINS, DOUBLINGS = int(FINE[-1]) + 1, int(COARSE[-1]) + 1, int(COARSE[-1]) // 2 + 1
# With nothing learned, a gap is expected to last about as long again, which gives a plain timeout.
UNTAUGHT = np.array([NormalDist().inv_cdf(0.6 / (age + 1)) for age in _AGES.tolist()], np.float32)

# The calendars: quarter hours and hours, of the day and of the week. A slot holds how regularly it has had a request,
# from 0 to 255, and gives its latest turn this weight.
SLOT_MINUTES, SLOTS = np.array([15, 60, 15, 60]), np.array([96, 24, 672, 168])
LATEST_TURN = np.array([0.25, 0.25, 0.5, 0.5])
FIRST_SLOT, CALENDARS = np.cumsum(SLOTS) - SLOTS, len(SLOTS)

# The tables of weights, in the order of `_terms`: the shared ones, and then each app's own. They overlap: without any
# one, waste and cold starts together cost up to 3% more. The app's own relation to its last gap counts most.
LEVELS, RELATIONS = 16, 4
_SHARED = (FINE_BINS, DOUBLINGS * LEVELS, DOUBLINGS * RELATIONS, 4 * LEVELS, 24, *[1] * CALENDARS)
_OWN = (FINE_BINS, COARSE_BINS, RELATIONS, 60, *[1] * CALENDARS)
SHARED_TERMS, TERMS, SHARED_CELLS, OWN_CELLS = len(_SHARED), len(_SHARED + _OWN), sum(_SHARED), sum(_OWN)
FIRST_CELL = np.cumsum(_SHARED + _OWN) - (_SHARED + _OWN)
PRIOR_VARIANCE = np.array([0.02] * 5 + [0.1] * CALENDARS + [0.04] * 4 + [0.3] * CALENDARS)
# Each update gives back this share of a weight's first uncertainty, so that it can follow a change of habits.
# Over two or three weeks of requests, that saved under 1%.
FORGETTING = np.array([1e-5] * SHARED_TERMS + [1e-4] * len(_OWN))
MEAN, VARIANCE = 0, 1

# An app's times: of its last reading, of its last request or else its first reading, and of its first reading after
# a break. Then the length of its last gap.
READ, USED, RESUMED, GAP = range(4)
# The use of all apps together: its last minute, how many it has had, the share in use lately and as a rule, and the
# level of the one over the other.
MINUTE, COUNT, LATELY, USUALLY, LEVEL = range(5)
LATELY_MINUTES, USUALLY_MINUTES, EVEN = 20, 4000, LEVELS // 2


class Beliefs(NamedTuple):
    weights: Floats  # [cell, mean or variance]
    calendars: NDArray[np.uint8]  # [app, slot]
    times: Ints  # [app, time]
    recent: Floats  # [app]: its minutes in use over about an hour, as of its last request
    overall: Floats


def prior(apps: int) -> Beliefs:
    cells = np.repeat(np.column_stack([np.zeros(TERMS), PRIOR_VARIANCE]).astype(np.float32), _SHARED + _OWN, axis=0)
    return Beliefs(
        np.concatenate([cells[:SHARED_CELLS], np.tile(cells[SHARED_CELLS:], (apps, 1))]),
        np.zeros((apps, SLOTS.sum()), np.uint8),
        np.full((apps, 4), NEVER),
        np.zeros(apps, np.float32),
        np.array([NEVER, 0, 0, 0, EVEN], np.float64),
    )


@kernel
def learn(beliefs: Beliefs, first: int, requests: Floats) -> None:
    """From [minute, app], where NaN is no reading. A minute that an app has had is skipped."""
    cells, values = np.empty(TERMS, np.int64), np.empty(TERMS)
    for row in range(len(requests)):
        minute, read, used = first + row, 0, 0
        for app in range(requests.shape[1]):
            if not math.isnan(requests[row, app]) and minute > beliefs.times[app, READ]:
                in_use = requests[row, app] > 0
                _read(beliefs, app, minute, in_use, cells, values)
                read, used = read + 1, used + in_use
        if read and minute > beliefs.overall[MINUTE]:
            _follow_overall(beliefs.overall, minute, read, used)


@kernel
def wanted(beliefs: Beliefs, minute: int, awake: Mask, lead: int, cold_start: float) -> Mask:
    """The apps that should be up now, or should start within `lead` minutes."""
    cells, values, up = np.empty(TERMS, np.int64), np.empty(TERMS), np.ones(len(awake), np.bool_)
    for app in range(len(awake)):
        # It may have been in use during a break in its readings.
        unsure = awake[app] and minute - beliefs.times[app, RESUMED] < SESSION
        if beliefs.times[app, READ] == NEVER or unsure:
            continue
        for ahead in range(lead + 1):
            up[app] = _pays(beliefs, app, minute + ahead, awake[app] and ahead == 0, cold_start, cells, values)
            if up[app]:
                break
    return up


@kernel
def chances(beliefs: Beliefs, minute: int, minutes: int) -> Floats:
    """Of a request in any of these minutes."""
    cells, values, none = np.empty(TERMS, np.int64), np.empty(TERMS), np.ones(len(beliefs.times))
    for app in range(len(none)):
        for ahead in range(minutes):
            none[app] *= 1 - _chance(beliefs, app, minute + ahead, cells, values)
    return 1 - none


@kernel_part
def _pays(beliefs: Beliefs, app: int, minute: int, awake: bool, cold_start: float, cells: Ints, values: Floats) -> bool:
    """Whether the cheapest plan until the next request, after which all plans are alike, is up in this minute.

    Being up gains a cold start and a start if a request comes. If none does, it loses a minute, and keeps what being
    up is worth in the next, which is between nothing and one start. So each minute leaves the next an amount that it
    must exceed, until that amount is outside this range.
    """
    needed = 0.0 if awake else float(START_COST)
    for ahead in range(LOOK_AHEAD):
        chance = _chance(beliefs, app, minute + ahead, cells, values)
        needed = (needed - chance * (cold_start + START_COST)) / (1 - chance) + 1
        if not 0 <= needed < START_COST:
            return needed < 0
    return awake


@kernel_part
def _chance(beliefs: Beliefs, app: int, minute: int, cells: Ints, values: Floats) -> float:
    mean, variance = _terms(beliefs, app, minute, cells, values)
    return min(math.erfc(-mean / math.sqrt(2 * variance)) / 2, 0.999)


@kernel_part
def _terms(beliefs: Beliefs, app: int, minute: int, cells: Ints, values: Floats) -> tuple[float, float]:
    """Fill in which weights bear on this minute, and how much. Returns the mean and the variance of their sum."""
    age, gap = min(max(minute - beliefs.times[app, USED], 1), OLDEST), beliefs.times[app, GAP]
    doubling, by_clock = COARSE[age] // 2, 1.0 if age > SESSION else 0.0
    relation = 0 if age < gap - 1 else 1 if age == gap else 2 if age <= gap + 1 else 3
    recent = int(1.5 * math.log2(max(beliefs.recent[app], 1)) + 0.5)
    overall = int(beliefs.overall[LEVEL]) if minute > beliefs.overall[MINUTE] else EVEN
    own = SHARED_TERMS
    cells[0], cells[1], cells[2] = FINE[age], doubling * LEVELS + recent, doubling * RELATIONS + relation
    cells[3], cells[4] = min(doubling // 3, 3) * LEVELS + overall, minute // 60 % 24
    cells[own], cells[own + 1], cells[own + 2], cells[own + 3] = FINE[age], COARSE[age], relation, minute % 60
    for term in range(TERMS):
        values[term] = 1.0
    values[own + 3] = by_clock
    for calendar in range(CALENDARS):
        regularity = by_clock * beliefs.calendars[app, _slot(calendar, minute)] / 255
        for term in (own - CALENDARS + calendar, TERMS - CALENDARS + calendar):
            cells[term], values[term] = 0, regularity
    mean, variance = float(UNTAUGHT[age]), 1.0
    for term in range(TERMS):
        cells[term] += FIRST_CELL[term] + (app * OWN_CELLS if term >= own else 0)
        mean += beliefs.weights[cells[term], MEAN] * values[term]
        variance += beliefs.weights[cells[term], VARIANCE] * values[term] ** 2
    return mean, variance


@kernel_part
def _slot(calendar: int, minute: int) -> int:
    return int(FIRST_SLOT[calendar] + minute // SLOT_MINUTES[calendar] % SLOTS[calendar])


@kernel_part
def _read(beliefs: Beliefs, app: int, minute: int, in_use: bool, cells: Ints, values: Floats) -> None:
    times, last = beliefs.times, beliefs.times[app, READ]
    if last == NEVER:
        times[app, USED] = minute
    else:
        _close_slots(beliefs, app, minute)
        _update(beliefs, app, minute, in_use, cells, values)
        if minute - last > SESSION:
            times[app, RESUMED] = minute
    times[app, READ] = minute
    if in_use:
        times[app, GAP], times[app, USED] = minute - times[app, USED], minute
        beliefs.recent[app] = beliefs.recent[app] * math.exp(-times[app, GAP] / 60) + 1


@kernel_part
def _close_slots(beliefs: Beliefs, app: int, minute: int) -> None:
    """Those of the app's last reading that have ended by this minute."""
    last, used = beliefs.times[app, READ], beliefs.times[app, USED]
    for calendar in range(CALENDARS):
        turn = last // SLOT_MINUTES[calendar]
        if minute // SLOT_MINUTES[calendar] != turn:
            slot, weight = _slot(calendar, last), LATEST_TURN[calendar]
            had_request = beliefs.recent[app] > 0 and used // SLOT_MINUTES[calendar] == turn
            beliefs.calendars[app, slot] = int(beliefs.calendars[app, slot] * (1 - weight) + 255 * weight * had_request)


@kernel_part
def _update(beliefs: Beliefs, app: int, minute: int, in_use: bool, cells: Ints, values: Floats) -> None:
    mean, variance = _terms(beliefs, app, minute, cells, values)
    per_deviation = (1 if in_use else -1) / math.sqrt(variance)
    expected = max(mean * per_deviation, -8.0)
    surprise = math.sqrt(2 / math.pi) * math.exp(-(expected**2) / 2) / math.erfc(-expected / math.sqrt(2))
    shift, narrowing = surprise * per_deviation, surprise * (surprise + expected) / variance
    for term in range(TERMS):
        if values[term]:
            doubt = float(beliefs.weights[cells[term], VARIANCE])
            beliefs.weights[cells[term], MEAN] += doubt * values[term] * shift
            doubt *= 1 - doubt * values[term] ** 2 * narrowing
            beliefs.weights[cells[term], VARIANCE] = doubt + (PRIOR_VARIANCE[term] - doubt) * FORGETTING[term]


@kernel_part
def _follow_overall(overall: Floats, minute: int, read: int, used: int) -> None:
    overall[MINUTE], overall[COUNT] = minute, overall[COUNT] + 1
    overall[LATELY] += (used / read - overall[LATELY]) / min(overall[COUNT], LATELY_MINUTES)
    overall[USUALLY] += (used / read - overall[USUALLY]) / min(overall[COUNT], USUALLY_MINUTES)
    # One request an hour is added to both, as a ratio of next to nothing would be noise.
    ratio = (overall[LATELY] * read + 1 / 60) / (overall[USUALLY] * read + 1 / 60)
    overall[LEVEL] = min(max(int(EVEN + 2 * math.log2(ratio) + 0.5), 0), LEVELS - 1)
