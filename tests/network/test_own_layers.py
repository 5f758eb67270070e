"""Users' layer types: how they run, and what is said when they are wrong."""

import random
from types import SimpleNamespace

import numpy as np
import own_layers
import pytest
from own_layers import cfg
from test_against_oracle import build, check

import darkpy
from darkpy import DarkpyError, ops
from darkpy.exports import export
from darkpy.layers import Layer, LossLayer, Param, make_vector
from darkpy.network.gradcheck import check_network

X, LABELS = np.random.default_rng(0).random((3, 2, 4, 6), np.float32), [0, 1, 2]


def register(forward, backward=lambda layer, dy: dy, update=None, kind="own", pure=False):
    def make(section, site):
        gains = make_vector(site.input.channels, 1)
        return Layer(shape=site.input, params={"gains": gains}, pure=pure)

    darkpy.register_layer(kind, make, forward, backward, update)


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("kind", own_layers.KINDS)
def test_layers_of_operations_agree_with_the_oracle_and_need_no_python_of_their_own(kind, first):
    own_layers.register()
    net = check(cfg(kind, first))
    assert all(result.passed for result in check_network(build(cfg(kind, first))))
    if kind.startswith(("prelu", "mixing")):
        assert net.trainer.passes.program.tape.python == {}


@pytest.mark.parametrize(
    "forward",
    [
        lambda layer, x, training: np.tanh(x),
        lambda layer, x, training: x * float(layer.gains.sum()),
        lambda layer, x, training: x * np.array(layer.gains),
        lambda layer, x, training: x * np.random.default_rng(layer.seed).random(x.shape),
        lambda layer, x, training: x[:, ::-1],
        lambda layer, x, training: x if x.max() > 0 else -x,
        lambda layer, x, training: np.maximum(x, 0, out=x),
    ],
)
def test_whatever_needs_numbers_trains_alike_in_both_modes(forward):
    def backward(layer, dy):
        layer.d_gains += dy.sum((0, 1, 2))
        return dy

    register(forward, backward, pure=True)
    fast, plain = (build(cfg("own"), plain=plain) for plain in (False, True))
    for _ in range(3):
        assert fast.train_step(X, LABELS) == pytest.approx(plain.train_step(X, LABELS), rel=1e-4)
    np.testing.assert_allclose(fast.parameters.values, plain.parameters.values, atol=1e-5)
    np.testing.assert_allclose(fast.forward(X), plain.forward(X), atol=1e-5)


def accumulating(layer, dy):
    layer.d_gains[:] = layer.d_gains + ops.channel_sums(dy)
    return dy


def lagging(layer, x, training):
    old = 0.5 * layer.gains
    layer.gains[:] = old + 0.01 * ops.channel_sums(x)
    return x - old


def keeping(layer, x, training):
    layer.x = x
    return x


@pytest.mark.parametrize(
    "functions",
    [
        lambda: (keeping, accumulating),
        lambda: (lagging,),
        lambda: (keeping, lambda layer, dy: np.zeros(dy.shape)),
        lambda: (keeping, lambda layer, dy: dy, lambda layer, _: layer.x.mean()),
        lambda: (lambda layer, x, training: ops.add_bias(ops.add(x, 1.0), 2),),
        lambda: (lambda layer, x, training: ops.normalise(x, *ops.moments(x), layer.gains),),
    ],
)
def test_what_the_trace_of_a_pure_layer_could_get_wrong_is_alike_in_both_modes(functions):
    outcomes, many = [], np.concatenate([X, X / 2, X / 3])
    for plain in (False, True):
        register(*functions(), pure=True)
        net = build(cfg("own"), plain=plain)
        losses = [net.train_step(X, LABELS) for _ in range(5)]
        outcomes.append([*losses, *net.parameters.values, *net.forward(many).ravel()])
    np.testing.assert_allclose(*outcomes, atol=1e-4)


@pytest.mark.parametrize("shape", [(), 5, (2, 3, 5)])
def test_a_parameter_of_any_shape_can_be_written_through_reshape(shape):
    def make(section, site):
        return Layer(shape=site.input, params={"w": Param(shape, lambda rng: np.zeros(shape))})

    def backward(layer, dy):
        layer.d_w.reshape(-1)[:] = 7
        return dy

    darkpy.register_layer("own", make, keeping, backward)
    net = build(cfg("own"))
    net.train_step(X, LABELS)
    assert (net.layers[1].params["w"].gradient == 7).all()


def test_a_loss_of_ones_own_is_checked_and_trains():
    def forward(layer, x, training):
        layer.p = ops.softmax(x)
        if training:
            layer.losses[:] = ops.cross_entropy(x, layer.targets)
        return layer.p

    def backward(layer, weight):
        return weight * (layer.p - layer.targets)

    darkpy.register_layer("loss", lambda _, site: LossLayer(shape=site.input), forward, backward)
    own, usual = build(cfg("activation").replace("softmax", "loss")), build(cfg("activation"))
    for _ in range(2):
        assert own.train_step(X, LABELS) == pytest.approx(usual.train_step(X, LABELS))
    assert all(check.passed for check in check_network(own))


def test_sources_must_be_earlier_layers():
    darkpy.register_layer(
        "own", lambda _, site: Layer(shape=site.input, sources=(-1,)), print, print
    )
    with pytest.raises(DarkpyError, match="earlier layers"):
        build(cfg("own"))


def count_calls(layer, x, training):
    layer.calls = getattr(layer, "calls", 0) + 1
    return x * (layer.calls % 5 // 4)


@pytest.mark.parametrize(
    "forward",
    [
        lambda layer, x, training: x * random.random(),
        lambda layer, x, training: ops.multiply(x, np.float32(np.random.random(x.shape))),
        count_calls,
    ],
)
def test_numbers_from_outside_the_trace_are_not_frozen_into_it(forward):
    register(forward)
    net = build(cfg("own"))
    assert len({net.forward_train(X, LABELS) for _ in range(5)}) > 1


def gated_by(steps):
    def forward(layer, x, training):
        steps[layer.index] += training
        return x if steps[layer.index] % 5 == 4 else 0.5 * x

    return forward


def stochastic_depth():
    draws = np.random.RandomState(0)
    return lambda layer, x, training: x * (1.0 if draws.rand() > 0.3 else 0.5)


def counting_in_an_array():
    count = np.zeros(1)
    return lambda layer, x, training: x * (1.0 if np.add(count, 1, out=count)[0] > 4 else 0.5)


class Settings:
    alpha = 1.0


@pytest.mark.parametrize(
    "make_forward",
    [
        stochastic_depth,
        counting_in_an_array,
        lambda: gated_by([0, 0]),
        lambda: lambda layer, x, training: x * layer.alpha,
        lambda: lambda layer, x, training: x * Settings.alpha,
        lambda: lambda layer, x, training: x * ops.settings.alpha,
    ],
)
def test_a_layer_that_does_not_ask_to_be_compiled_is_never_frozen(make_forward, monkeypatch):
    monkeypatch.setattr(ops, "settings", SimpleNamespace(), raising=False)
    losses = {False: [], True: []}
    for plain in losses:
        register(make_forward())
        net = build(cfg("own"), plain=plain, threads=1)
        for step in range(12):
            net.layers[1].alpha = Settings.alpha = ops.settings.alpha = 1 / (1 + step)
            losses[plain].append(net.train_step(X, LABELS))
    np.testing.assert_allclose(*losses.values(), rtol=1e-4)


def test_a_setting_of_a_compiled_layer_may_change_between_steps():
    outcomes = []
    for plain in (False, True):
        net = build(cfg("dropout] probability=0.1 [activation"), plain=plain, threads=1)
        before = [net.train_step(X, LABELS), *net.forward(X).ravel()]
        net.layers[1].probability, net.layers[2].activation = 0.8, "relu"
        outcomes.append([*before, net.train_step(X, LABELS), *net.forward(X).ravel()])
    np.testing.assert_allclose(*outcomes, rtol=1e-4)


@pytest.mark.parametrize(
    "make_forward", [stochastic_depth, lambda: lambda layer, x, training: x / len(x)]
)
def test_a_layer_whose_steps_vary_is_not_exported(make_forward, tmp_path):
    register(make_forward())
    with pytest.raises(DarkpyError, match="differ from pass to pass"):
        export(build(cfg("own")), None, tmp_path / "net.onnx")


def test_print_shows_numbers_in_the_fast_mode_too(capsys):
    register(lambda layer, x, training: print(x) or x)
    build(cfg("own", first=True)).forward(np.full_like(X, 0.25))
    assert capsys.readouterr().out.count("0.25") == X.size


def test_an_update_in_numpy_is_used():
    def update(layer, optimiser):
        layer.gains = np.floor(layer.gains) + 1

    register(lambda layer, x, training: x, update=update)
    net = build(cfg("own"))
    for _ in range(2):
        net.train_step(X, LABELS)
    assert net.layers[1].params["gains"].values.tolist() == [3] * 6


@pytest.mark.parametrize("plain", [False, True])
def test_gradcheck_blames_the_layer_that_is_wrong(plain):
    register(lambda layer, x, training: np.tanh(x))
    checks = check_network(build(cfg("own"), plain=plain))
    assert [check.kind for check in checks if not check.passed] == ["own"]


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize(
    "forward, backward, message",
    [
        (lambda layer, x, training: None, lambda layer, dy: dy, r"\(3, 4, 6, 6\), not NoneType"),
        (lambda layer, x, training: x, lambda layer, dy: dy[0], r"must return .* not \(4, 6, 6\)"),
        (lambda layer, x, training: x + layer.gian, lambda layer, dy: dy, r"py:\d+: error: .*gian"),
        (lambda layer, x, training: ops.activate(x, "sigmoid"), print, "sigmoid"),
        (
            lambda layer, x, training: ops.take_channels(x, 3, 6),
            lambda layer, dy: dy,
            "must return",
        ),
        (lambda layer, x: x, lambda layer, dy: dy, "training"),
    ],
)
def test_a_mistake_in_a_function_is_named(forward, backward, message, plain):
    register(forward, backward, pure=True)
    with pytest.raises(DarkpyError, match=message):
        build(cfg("own"), plain=plain).train_step(X, LABELS)


@pytest.mark.parametrize(
    "source, message",
    [
        ("def make_a_layer(:", "SyntaxError"),
        ("import no_such_thing", r"mine.py:1: error: ModuleNotFoundError"),
        ("x = 1", "defines no layer"),
        ("def make_a_layer(section, site): pass", "forward_a_layer"),
        ("make_max_layer = forward_max_layer = backward_max_layer = print", "darkpy's own"),
    ],
)
def test_a_faulty_file_is_refused(source, message, tmp_path):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(DarkpyError, match=message):
        darkpy.load_layers(tmp_path / "mine.py")


def test_a_user_may_supply_a_darknet_layer_that_darkpy_lacks():
    register(lambda layer, x, training: x, kind="l2norm")
    assert build(cfg("l2norm")).layers[1].kind == "l2norm"
