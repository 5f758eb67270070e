"""precision=16: near to float32, for inputs of any size, and never blind to a NaN."""

from dataclasses import replace
from unittest import mock

import numpy as np
import oracle
import pytest
from test_against_oracle import build, relative_error

from darkpy.engine.kernels import quantise
from darkpy.engine.kernels.convolution import correlate
from darkpy.engine.kernels.convolution.method import Direct
from darkpy.engine.kernels.convolution.winograd import Winograd

pytestmark = pytest.mark.skipif(not quantise.IS_FASTER, reason="this CPU keeps to float32")

NET = """
[net] batch=3 width=9 height=7 channels=32 precision={bits}
[conv] filters=48 activation=tanh
[conv] filters=80 size={size} stride={stride} pad=1 batch_normalize=1 activation=tanh
[avgpool] [connected] output=5 activation=linear [softmax]
"""
RNG = np.random.default_rng(0)


def forced(make):
    def choose(subconvs, filters, *_):
        is_dense = filters.sides[0] % 16 == 0
        methods = [make(s) if max(s.geometry[:2]) > 1 else Direct(*s.geometry) for s in subconvs]
        methods = methods if len(set(map(type, methods))) == 1 else map(direct, subconvs)
        return [replace(method, is_quantised=is_dense) for method in methods]

    return mock.patch.object(correlate, "choose_methods", choose)


def direct(subconv):
    return Direct(*subconv.geometry)


def winograd(subconv):
    return Winograd(*subconv.geometry, 6, piece=3)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    "method, size, stride", [(direct, 1, 1), (direct, 3, 1), (direct, 3, 2), (winograd, 3, 1)]
)
def test_all_three_products_are_near_the_oracles(method, size, stride, threads):
    net = build(NET.format(bits=16, size=size, stride=stride), threads=threads)
    x = RNG.standard_normal((3, 32, 7, 9), np.float32)
    with forced(method):
        assert relative_error(net.forward(x).ravel(), oracle.outputs(net, x)[-1].ravel()) < 1e-3
        net.forward_train(x, [0, 1, 2])
    net.backward()
    outputs, _, gradients = oracle.training_pass(net, x)
    assert 1e-6 < relative_error(net.layers[1].output, outputs[1]) < 5e-3
    for index in (0, 1):
        found = net.layers[index].params["weights"].gradient
        assert relative_error(found, gradients[index, "weights"]) < 1e-2


def wide_layer(bits=16):
    return build(
        f"[net] width=4 height=4 channels=4096 precision={bits} [conv] filters=64 activation=linear"
    )


@pytest.mark.parametrize("size", [0, 1e-30, 1e-12, 1, 1e17, 1e30])
def test_no_input_overflows_a_sum(size):
    """Equal elements make the largest sum that a row's length allows."""
    net, x = wide_layer(), np.full((1, 4096, 4, 4), size, np.float32)
    net.layers[0].params["weights"].values = np.full(64 * 4096, -0.5)
    np.testing.assert_allclose(net.forward(x), -2048 * size, rtol=1e-3)
    assert "int16" in net.inference.programs[1].methods["forward", 0]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_number_that_is_not_finite_spoils_its_own_pixel_and_no_other(bad):
    x = RNG.random((2, 4096, 4, 4), np.float32)
    x[1, 7, 2, 3] = bad
    spoilt = ~np.isfinite(wide_layer().forward(x))
    assert spoilt[1, :, 2, 3].all() and spoilt.sum() == 64


def test_float32_is_the_default_and_the_fallback(monkeypatch):
    x = RNG.random((1, 4096, 4, 4), np.float32)
    exact, rounded = wide_layer(32).forward(x), wide_layer().forward(x)
    monkeypatch.setattr(quantise, "IS_FASTER", False)
    assert (wide_layer().forward(x) == exact).all() and (rounded != exact).any()
