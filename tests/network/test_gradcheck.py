import pytest

from darkpy import ops
from darkpy.config import parse_config
from darkpy.engine.kernels.activations import ACTIVATIONS
from darkpy.errors import DarkpyError
from darkpy.layers import build_layers, convolutional
from darkpy.layers.table import KINDS
from darkpy.network import Network
from darkpy.network.gradcheck import every_layer, gradcheck


def config(body):
    words = (
        f"[net] width=8 height=8 channels=3 {body} [connected] output=4 activation=linear [softmax]"
    )
    return parse_config("\n".join(words.split()))


def test_every_layer_and_activation_passes():
    layers = build_layers(every_layer())
    assert {layer.activation for layer in layers} == set(ACTIVATIONS)
    checks = gradcheck(None)
    assert [check.kind for check in checks] == [
        *(layer.kind for layer in layers[:-1]),
        "yolo",
        "softmax",
    ]
    assert {check.kind for check in checks} | {layers[-1].kind} == set(KINDS)
    assert [check for check in checks if not check.passed] == []


@pytest.mark.parametrize(
    "body",
    [
        "[conv] filters=8 activation=relu [max] size=3 [max] size=2 stride=2",  # ties
        "[conv] filters=8 padding=2 activation=relu [max] size=2 stride=2",  # a constant border
        "[conv] filters=8 activation=linear [batchnorm] [batchnorm]",  # gradients that are zero
        "[conv] filters=8 [conv] filters=8 [route] layers=0",  # a layer that nothing reads
    ],
)
def test_no_false_alarm(body):
    for seed in range(3):
        assert all(check.passed for check in gradcheck(config(body), seed=seed))


def test_no_false_alarm_among_many_kinks():
    body = "[conv] filters=32 size=3 pad=1 activation=relu " * 3
    assert all(check.passed for check in gradcheck(config(body).with_net(width=64, height=64)))


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("init_scale", [1, 0])  # weights of zero would pass no gradient back
@pytest.mark.parametrize("name", ["col2im", "channel_sums"])
def test_a_gradient_that_is_a_thousandth_too_large_fails(name, init_scale, plain, monkeypatch):
    right = getattr(convolutional, name)
    monkeypatch.setattr(convolutional, name, lambda *args: 1.001 * right(*args))
    cfg = config("[conv] filters=8 activation=relu").with_net(init_scale=init_scale)
    assert [check.passed for check in gradcheck(cfg, plain=plain)] == [False, True, True]


def test_a_wrong_slope_is_blamed_on_its_own_layer(monkeypatch):
    wrong = ops.ACTIVATIONS["leaky"]._replace(slope=ops.ACTIVATIONS["relie"].slope)
    monkeypatch.setitem(ops.ACTIVATIONS, "leaky", wrong)
    checks = gradcheck(config("[conv] filters=8 activation=linear [activation] activation=leaky"))
    assert [check.index for check in checks if not check.passed] == [1]


def test_no_layer_of_darkpys_own_needs_python_but_for_an_operation_without_a_kernel():
    net = Network(every_layer().with_net(batch=4))
    methods = net.trainer.prepare().program.methods
    eager = {net.layers[index].kind for (_, index), name in methods.items() if name == "eager"}
    assert eager <= {"crop", "logistic", "cost"}


def test_frozen_layers_are_left_out():
    assert [check.index for check in gradcheck(config("[conv] filters=8 stopbackward=1"))] == [1, 2]
    frozen = parse_config(config("").render() + "stopbackward=1")
    with pytest.raises(DarkpyError, match="nothing to check"):
        gradcheck(frozen)
