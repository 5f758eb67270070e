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
from darkpy.network.profile import profile

pytestmark = pytest.mark.skipif(not quantise.IS_FASTER, reason="this CPU keeps to float32")

NET = """
[net] batch=3 width=9 height=7 channels=32 precision={bits}
[conv] filters={channels} activation=tanh
[conv] filters=76 size={size} stride={stride} pad=1 batch_normalize=1 activation=tanh
[avgpool] [connected] output=5 activation=linear [softmax]
"""
RNG = np.random.default_rng(0)


def forced(make):
    def choose(subconvs, filters, *_):
        is_dense = filters.sides[0] >= 16
        methods = [make(s) if max(s.geometry[:2]) > 1 else Direct(*s.geometry) for s in subconvs]
        methods = methods if len(set(map(type, methods))) == 1 else map(direct, subconvs)
        return [replace(method, is_quantised=is_dense) for method in methods]

    return mock.patch.object(correlate, "choose_methods", choose)


def direct(subconv):
    return Direct(*subconv.geometry)


def winograd(subconv):
    return Winograd(*subconv.geometry, 6, piece=3)


@pytest.mark.parametrize("threads, channels", [(1, 48), (3, 40), (2, 35)])
@pytest.mark.parametrize(
    "method, size, stride", [(direct, 1, 1), (direct, 3, 1), (direct, 3, 2), (winograd, 3, 1)]
)
def test_all_three_products_are_near_the_oracles(method, size, stride, threads, channels):
    net = build(NET.format(bits=16, size=size, stride=stride, channels=channels), threads=threads)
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


def blocks(first, activation="gelu_exact", stop=0):
    block = f"""
        [conv] filters=150 activation={activation} [conv] filters=36 activation=linear
        [layer_scale] start=0.5"""
    return f"""
        [net] batch=3 width=11 height=9 channels=20 precision=16
        {first} {block} stopbackward={stop}
        [conv] filters=36 groups=36 size=7 pad=1 activation=linear [layernorm] {block}
        [shortcut] from=-6 [avgpool] [connected] output=5 activation=linear [softmax]"""


def methods_in_training(net):
    return {index: name for (_, index), name in net.trainer.prepare().program.methods.items()}


def test_a_profile_counts_a_fused_layer_with_the_product_that_it_runs_in():
    net = build(blocks("[conv] filters=36"), threads=1)
    _, wide, narrow, *_ = profile(net, seconds=0).layers
    assert (wide.flops, wide.forward_seconds, wide.backward_seconds) == (0, 0, 0)
    assert narrow.flops == 3 * 3 * (net.layers[1].flops + net.layers[2].flops)


@pytest.mark.parametrize(
    "text, threads, fused",
    [
        (blocks("[conv] filters=36"), 1, [1, 6]),
        (blocks("[conv] filters=36", "relu", stop=1), 3, [1, 6]),
        (blocks(""), 2, [0, 5]),  # nothing needs the gradient of the first block's input
        (blocks(""), 5, []),  # too few pixels for each thread
    ],
    ids=["learning", "frozen", "first", "small"],
)
def test_a_block_trains_on_strips_and_keeps_sixteen_bits(text, threads, fused):
    net, x = build(text, threads=threads), RNG.standard_normal((3, 20, 9, 11), np.float32)
    net.forward_train(x, [0, 1, 2])
    net.backward()
    assert [index for index, name in methods_in_training(net).items() if "fused" in name] == fused
    outputs, _, gradients = oracle.training_pass(net, x)
    for layer, expected in zip(net.layers, outputs):
        assert relative_error(layer.output, expected) < 1e-3, layer
    for (index, name), expected in gradients.items():
        found = net.layers[index].params[name].gradient
        assert net.layers[index].frozen or relative_error(found, expected) < 5e-3, (index, name)


def test_a_nan_in_a_block_reaches_the_loss_and_the_gradients():
    net, x = build(blocks("")), RNG.standard_normal((3, 20, 9, 11), np.float32)
    biases = net.layers[5].params["biases"]
    biases.values = np.where(np.arange(150) == 149, np.nan, 0)
    passes = net.trainer.prepare()
    passes.forward(net.inference.input.planar(x), np.arange(3))
    passes.backward()
    assert np.isnan(passes.output_of(net.layers[-1])).all()
    assert np.isnan(net.layers[6].params["weights"].gradient).any()


@pytest.mark.parametrize("size", [1, 3])
def test_a_channel_far_larger_than_the_others_costs_them_no_bits(size):
    """One filter's weights grow, and those that read it shrink, so the net stays the same."""
    net = build(f"""
        [net] batch=4 width=12 height=12 channels=64 precision=16 [conv] filters=64
        [conv] filters=64 activation=linear [conv] filters=96 size={size} pad=1 activation=tanh
        [avgpool] [softmax]""")
    first, second = (layer.params["weights"] for layer in net.layers[1:3])
    factors = np.where(np.arange(64) == 7, 1e4, 1)
    first.values = first.values * factors[:, None, None, None]
    second.values = second.values / factors[:, None, None]
    x = RNG.standard_normal((4, 64, 12, 12), np.float32)
    net.forward_train(x, [0, 1, 2, 3])
    net.backward()
    outputs, _, gradients = oracle.training_pass(net, x)
    assert all("int16" in methods_in_training(net)[index] for index in (1, 2))
    assert relative_error(net.layers[2].output, outputs[2]) < 5e-3
    assert relative_error(net.forward(x).ravel(), outputs[-1].ravel()) < 1e-3
    assert relative_error(net.layers[0].params["weights"].gradient, gradients[0, "weights"]) < 5e-3


def test_a_new_batch_size_and_new_weights_get_a_new_balance():
    net, x = wide_layer(), RNG.random((2, 4096, 4, 4), np.float32)
    net.forward(x[:1])
    weights = net.layers[0].params["weights"]
    weights.values = weights.values * RNG.uniform(0.1, 10, (4096, 1, 1))
    for images in (x, x[:1]):
        expected = oracle.outputs(net, images)[-1]
        assert relative_error(net.forward(images).ravel(), expected.ravel()) < 5e-3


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
