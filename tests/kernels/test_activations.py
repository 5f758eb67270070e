import numpy as np
import pytest

from darkpy import ops
from darkpy.engine.kernels.activations import ACTIVATIONS
from darkpy.engine.kernels.pointwise import activate, activate_backward
from darkpy.engine.runtime import replay


def value_and_slope(name, x):
    z = np.resize(x, (1, 1, 1, 1024)).astype(np.float32)
    y, slope = np.empty_like(z), np.empty_like(z)
    with replay.run_now():
        activate(z, None, name, y)
        activate_backward(np.ones_like(z), None, z, None, name, slope, None)
    return (array.ravel()[: len(x)].astype(np.float64) for array in (z, y, slope))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_value_and_slope_match_the_oracle(name):
    spread = np.random.default_rng(0).normal(0, 4, 900)
    x, y, slope = value_and_slope(name, np.r_[spread, 1e-4, -1e-4, 50.5, -50.5, 1000.5, -1000.5])
    exact = ops.ACTIVATIONS[name].value
    np.testing.assert_allclose(y, exact(x), rtol=1e-5, atol=1e-6)
    for found in (slope, ops.activation_gradient(x, name, np.ones_like(x))):
        np.testing.assert_allclose(found, (exact(x + 1e-6) - exact(x - 1e-6)) / 2e-6, atol=1e-5)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_nan_comes_through(name):
    _, y, _ = value_and_slope(name, [np.nan])
    assert np.isnan(y).all()


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_only_functions_that_never_fall_may_be_pooled_early(name):
    falls = np.diff(ops.ACTIVATIONS[name].value(np.linspace(-9, 9, 999))).min() < 0
    assert ACTIVATIONS[name].rising != falls


def test_tanh_keeps_small_values():
    x, y, _ = value_and_slope("tanh", [1e-12, -1e-7])
    np.testing.assert_allclose(y, x, rtol=1e-6)
