import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from kubesnug.app.replay.floor import floor_prices
from kubesnug.app.replay.generate import CATALOG
from kubesnug.core.objects import InstanceType
from kubesnug.core.units import GIB, Amount

# Few distinct values, so that equal and proportional shapes are common.
sizes = st.sampled_from([0.5, 1, 2, 4, 8, 31.43, 96])
amounts = st.builds(Amount, sizes, sizes.map(lambda size: 4 * GIB * size))
shapes = st.builds(
    InstanceType, st.just("shape"), amounts, st.sampled_from([8, 110, 737]), sizes.map(lambda size: size / 20)
)
demands = st.tuples(st.integers(0, 500), st.integers(0, 2000).map(lambda gib: gib * GIB), st.integers(0, 5000))


@given(st.just(CATALOG) | st.lists(shapes, min_size=1, max_size=30), st.lists(demands, min_size=1, max_size=3))
def test_the_floor_is_the_linear_programs_optimum(catalog, demand):
    unit = np.array([1, GIB, 1])
    supply = np.array([(*shape.allocatable, shape.slots) for shape in catalog]) / unit
    solved = [linprog([shape.price for shape in catalog], -supply.T, -need / unit).fun for need in np.array(demand)]
    assert floor_prices(catalog, np.array(demand, float)) == pytest.approx(solved, rel=1e-6)
