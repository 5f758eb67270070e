"""Whole nets in both modes, against the eager path in float64."""

import random
import re

import numpy as np
import oracle
import pytest

from darkpy.config import parse_config
from darkpy.network import Network

MIXED = """
[net] batch=5 width=19 height=14 channels=3 mean=0.4,0.5,0.6 std=0.3 label_smooth_eps=0.1
[conv] filters=20 size=3 pad=1 batch_normalize=1 activation=leaky
[conv] filters=72 size=3 pad=1 batch_normalize=1 activation=leaky
[maxpool] size=2 stride=2
[conv] filters=72 size=3 stride=2 pad=1 groups=72 activation=mish
[conv] filters=6 size=1 activation=leaky
[route] layers=-1,-2
[conv] filters=78 size=3 pad=1 groups=2 activation=leaky
[shortcut] from=-2 activation=leaky
[connected] output=40 batch_normalize=1 activation=leaky
[dropout] probability=0.25
[connected] output=7 activation=linear
[softmax]
"""
SQUEEZE = """
[net] batch=3 width=12 height=10 channels=2
[batchnorm]
[crop] crop_width=8 crop_height=8 flip=1
[conv] filters=10 size=3 pad=1 activation=leaky
[avgpool]
[conv] filters=10 activation=logistic
[scale_channels] from=-3 activation=tanh
[local_avgpool] size=3 stride=2
[conv] filters=22 activation=leaky
[shortcut] from=2 alpha=0.5 beta=2 activation=leaky
[route] layers=-1,-2 groups=2 group_id=1
[activation] activation=tanh
[route] layers=2
[conv] filters=4 activation=linear
[shortcut] from=10 activation=linear
[maxpool] size=3 stride=2
"""
# Routes that nest on either side and in the middle, twice in one route, and in two routes; and a
# shortcut, which hands one gradient to two of them.
DENSE = """
[net] batch=3 width=6 height=5 channels=3
[conv] filters=32 size=3 pad=1 batch_normalize=1 activation=leaky
[conv] filters=16 activation=leaky
[route] layers=-1,-2
[conv] filters=16 size=3 pad=1 batch_normalize=1 activation=leaky
[route] layers=-2,-1
[conv] filters=16 activation=linear
[route] layers=-1,-2,0
[conv] filters=48 activation=tanh
[route] layers=-1,4
[shortcut] from=6 activation=linear
[conv] filters=16 size=3 pad=1 activation=leaky
[route] layers=-1,6,6
[conv] filters=16 activation=leaky
[route] layers=-1,-2,8
[maxpool] size=2 stride=2
[connected] output=4 activation=linear
[softmax]
"""
ENDINGS = [
    "[softmax] groups=2 temperature=3",
    "[softmax] [cost]",
    "[cost] type=smooth scale=2",
    "[cost] type=L1",
]


def build(text, **options):
    return Network(parse_config("\n".join(text.split())), **options)


def relative_error(got, expected):
    return np.linalg.norm(got - expected) / max(np.linalg.norm(expected), 1e-9)


def check(text, threads=2, plain=False):
    net, rng = build(text, threads=threads, plain=plain), np.random.default_rng(0)
    for layer in net.layers:
        for name, param in layer.params.items():
            if name != "weights":  # some scales are negative, which turns pooling round
                values = rng.uniform(0.5, 1.5, param.shape)
                param.values = values * (
                    1 if "variance" in name else rng.choice([-1, 1], param.shape)
                )
    x = rng.random((net.config.net.optimiser.batch, *net.layers[0].input_shape), np.float32)
    labels = net.heads.random_labels(rng, len(x))

    output = net.forward(x)
    assert relative_error(output.ravel(), oracle.outputs(net, x)[-1].ravel()) < 1e-4
    check_training_pass(net, x, labels)
    return net


def check_training_pass(net, x, labels):
    loss = net.forward_train(x, labels)
    net.backward()
    outputs, expected_loss, gradients = oracle.training_pass(net, x)
    assert loss == pytest.approx(expected_loss, rel=1e-4)
    for layer, expected in zip(net.layers, outputs):
        assert relative_error(layer.output, expected) < 1e-4, layer

    # Some gradients are truly zero, such as a bias's before batchnorm.
    floor = max(map(np.linalg.norm, gradients.values()), default=0) / 30
    for (index, name), expected in gradients.items():
        error = np.linalg.norm(net.layers[index].params[name].gradient - expected)
        assert error <= 1e-4 * max(np.linalg.norm(expected), floor), (index, name)


@pytest.mark.parametrize("threads", [1, 2, 3, 4])
@pytest.mark.parametrize("plain", [False, True])
def test_a_mixed_net(threads, plain):
    check(MIXED, threads, plain)


@pytest.mark.parametrize("threads", [1, 3])
def test_routes_nested_in_routes(threads):
    check(DENSE, threads)


@pytest.mark.parametrize("plain", [False, True])
def test_two_losses_add_up(plain):
    check(
        "[net] batch=3 width=6 height=6 channels=2 [conv] filters=4 size=3 activation=leaky "
        "[connected] output=3 activation=linear [softmax] [route] layers=0 [conv] filters=5 "
        "[connected] output=3 activation=linear [cost]",
        plain=plain,
    )


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("activation", ["relu6", "swish"])
def test_inverted_residual_blocks_whose_wide_maps_are_never_stored(threads, activation):
    wide = f"[conv] filters=72 batch_normalize=1 activation={activation}"
    net = check(
        f"[net] batch=2 width=30 height=29 channels=3 [conv] filters=24 activation=leaky {wide} "
        f"[conv] filters=72 groups=72 size=3 pad=1 activation={activation} "
        f"[conv] filters=24 activation=linear [shortcut] from=0 activation=leaky {wide} "
        f"[conv] filters=24 activation=leaky [shortcut] from=4 activation=tanh {wide} "
        "[conv] filters=72 groups=72 size=5 stride=2 pad=1 activation=leaky "
        "[maxpool] size=3 stride=2 [avgpool] [connected] output=4 activation=linear [softmax]",
        threads,
    )
    methods = net.inference.programs[2].methods
    assert [index for (_, index), name in methods.items() if "fused" in name] == [1, 2, 5, 8]


@pytest.mark.parametrize("threads", [1, 2])
def test_chains_with_strides_and_without_padding(threads):
    net = check(
        "[net] batch=2 width=93 height=89 channels=3 [conv] filters=40 size=3 activation=leaky "
        "[conv] filters=40 activation=leaky [conv] filters=40 groups=40 size=4 stride=2 pad=1 "
        "activation=tanh [conv] filters=40 activation=leaky [conv] filters=40 groups=40 size=7 "
        "activation=leaky [conv] filters=5 activation=leaky [avgpool] [softmax]",
        threads,
    )
    methods = net.inference.programs[2].methods
    assert [index for (_, index), name in methods.items() if "fused" in name] == [1, 2, 4]


def convnext_block(channels):
    return (
        f"[conv] filters={channels} groups={channels} size=7 pad=1 activation=linear [layernorm] "
        f"[conv] filters={4 * channels} activation=gelu_exact "
        f"[conv] filters={channels} activation=linear [layer_scale] [shortcut] from=-6 "
    )


@pytest.mark.parametrize("threads, plain", [(1, False), (2, False), (3, False), (2, True)])
def test_convnext_blocks(threads, plain):
    check(
        "[net] batch=2 width=120 height=116 channels=3 "
        f"[conv] filters=20 size=4 stride=4 activation=linear [layernorm] {convnext_block(20)} "
        f"[layernorm] [conv] filters=48 size=2 stride=2 activation=linear {convnext_block(48) * 2} "
        "[avgpool] [layernorm] [connected] output=4 activation=linear [softmax]",
        threads,
        plain,
    )


def test_layernorm_and_layer_scale_in_unusual_places():
    check(
        "[net] batch=3 width=8 height=6 channels=3 [layernorm] [layer_scale] "
        "[conv] filters=5 batch_normalize=1 activation=linear [layer_scale] "
        "[maxpool] size=2 stride=2 "
        "[conv] filters=18 activation=leaky [layer_scale] [layer_scale] [layernorm] [layernorm] "
        "[activation] activation=gelu_exact [conv] filters=7 activation=linear [layer_scale] "
        "[activation] activation=relu [connected] output=4 activation=linear "
        "[layer_scale] [softmax]"
    )


@pytest.mark.parametrize("ending", ENDINGS)
def test_darknets_other_layers(ending):
    check(SQUEEZE + ending)


def draw_cfg(rng):
    height, width, channels = rng.randint(5, 20), rng.randint(5, 20), rng.choice([1, 3, 8])
    lines = [f"[net] batch={rng.randint(3, 6)} height={height} width={width} channels={channels}"]
    for _ in range(rng.randint(2, 7)):
        layers = build("\n".join([*lines, "[activation]"])).layers
        shape, activation = (
            layers[-1].shape,
            rng.choice(["leaky", "leaky", "tanh", "mish", "linear"]),
        )
        alike = [layer.index for layer in layers[:-1] if layer.shape[1:] == shape[1:]]
        kind = rng.choice(
            ["conv"] * 5
            + ["maxpool", "maxpool", "dropout", "layer_scale", "depthwise", "depthwise"]
            + ["layernorm"] * (shape.channels > 2)  # it would leave two channels only their signs
            + ["upsample"] * (shape.width <= 12)
            + ["shortcut", "route"] * bool(alike)
        )
        if kind == "conv":
            filters = rng.choice([1, 6, 16, 20, 40, shape.channels])
            groups = rng.choice(
                [n for n in (1, 1, 2, filters) if filters % n == shape.channels % n == 0]
            )
            lines.append(
                f"[conv] filters={filters} size={rng.choice([1, 2, 3, 3, 5])} "
                f"stride={rng.choice([1, 1, 2])} pad=1 groups={groups} "
                f"batch_normalize={rng.randint(0, 1)} activation={activation}"
            )
        elif kind == "depthwise":
            wide = rng.choice([6, 20, 40])
            lines.append(f"[conv] filters={wide} activation={activation}")
            lines += [
                f"[conv] filters={wide} groups={wide} size={rng.choice([3, 5, 7])} pad=1 "
                f"stride={rng.choice([1, 1, 2])} activation={rng.choice(['leaky', 'linear'])}"
                for _ in range(rng.randint(1, 3))
            ]
        elif kind in ("layernorm", "layer_scale"):
            lines.append(f"[{kind}]")
        elif kind == "upsample":
            lines.append(f"[upsample] stride={rng.choice([2, 3])} scale={rng.choice([1, 0.5])}")
            lines.append(f"interpolation={rng.choice(['nearest', 'bilinear'])}")
        elif kind == "maxpool":
            lines.append(f"[maxpool] size={rng.choice([2, 2, 3])} stride={rng.choice([2, 2, 1])}")
        elif kind == "dropout":
            lines.append("[dropout] probability=0.3")
        elif kind == "shortcut":
            lines.append(f"[shortcut] from={rng.choice(alike)} activation={activation}")
        else:
            lines.append(f"[route] layers={rng.choice(alike)}" + rng.choice(["", ",-1"]))
    head = rng.choice(["[avgpool]", "", "masks"])
    if head == "masks":
        lines.append(f"[conv] filters={rng.choice([2, 5, 19])} activation=linear")
        lines.append(rng.choice(["", "[upsample] interpolation=bilinear"]))
        return "\n".join([*lines, "[softmax] spatial=1"])
    return "\n".join([*lines, head, "[connected] output=5 activation=linear", "[softmax]"])


@pytest.mark.parametrize("seed", range(40))
def test_random_nets(seed):
    rng = random.Random(seed)
    check(draw_cfg(rng), threads=rng.randint(1, 4), plain=seed % 5 == 0)


def test_the_random_nets_have_every_kind_that_they_may_draw():
    text = "".join(draw_cfg(random.Random(seed)) for seed in range(40))
    for kind in ("layernorm", "layer_scale", "upsample", "shortcut", "route", "dropout"):
        assert text.count(f"[{kind}]") >= 3
    assert min(map(text.count, ("nearest", "bilinear", "spatial"))) >= 3
    assert len(re.findall(r"(\[conv\] filters=(\d+) groups=\2 .*\n){2}", text)) >= 3
