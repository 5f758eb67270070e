"""Crossed products are as near to float64 as the lengths of their rows and columns allow."""

import numpy as np
import oracle
import pytest
from test_against_oracle import build, relative_error

from darkpy.engine.kernels import crossing
from darkpy.engine.kernels.convolution import choice

pytestmark = pytest.mark.skipif(not crossing.IS_FASTER, reason="this CPU does not cross")
RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def small_layers_too(monkeypatch):
    monkeypatch.setattr(choice, "CROSSED_WORK", 0)


def crossed_layers(net, images):
    methods = net.inference.programs[images].methods
    return [index for (_, index), name in methods.items() if "crossed" in name]


@pytest.mark.parametrize("threads", [1, 3])
def test_a_net_is_near_the_oracle(threads):
    net = build(
        "[net] width=30 height=11 channels=96 [conv] filters=384 activation=gelu_exact "
        "[conv] filters=96 activation=linear [activation] activation=tanh "
        "[conv] filters=96 activation=relu [shortcut] from=1 "
        "[conv] filters=100 size=2 stride=2 activation=linear",
        threads=threads,
    )
    x = RNG.standard_normal((2, 96, 11, 30), np.float32)
    assert relative_error(net.forward(x), oracle.outputs(net, x)[-1]) < 2e-6
    assert crossed_layers(net, 2) == [0, 1, 3, 5]


def deep_layer():
    return build("[net] width=4 height=4 channels=1536 [conv] filters=96 activation=linear")


@pytest.mark.parametrize("size", [1e-25, 1e-12, 1, 1e17, 1e30])
def test_inputs_of_any_size_keep_their_precision(size):
    net, x = deep_layer(), size * RNG.random((1, 1536, 4, 4), np.float32)
    x[0, :, 0, 0] *= 1e-6  # each pixel has its own scale
    found, expected = net.forward(x), oracle.outputs(net, x)[-1]
    assert crossed_layers(net, 1) == [0]
    assert (abs(found - expected).max(axis=1) < 2e-5 * abs(expected).max(axis=1)).all()


def test_zeros_give_next_to_nothing():
    assert abs(deep_layer().forward(np.zeros((1, 1536, 4, 4), np.float32))).max() < 1e-30


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_number_that_is_not_finite_spoils_its_own_pixel_and_no_other(bad):
    x = RNG.random((2, 1536, 4, 4), np.float32)
    x[1, 7, 2, 3] = bad
    spoilt = ~np.isfinite(deep_layer().forward(x))
    assert spoilt[1, :, 2, 3].all() and spoilt.sum() == 96
