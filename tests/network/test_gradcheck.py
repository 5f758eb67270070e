import pytest

from darkpy.config import parse_config
from darkpy.engine.kernels import twins
from darkpy.engine.kernels.activations import ACTIVATIONS
from darkpy.errors import DarkpyError
from darkpy.layers import build_layers
from darkpy.layers.param import Param
from darkpy.layers.table import LAYER_TYPES
from darkpy.network.gradcheck import every_layer, gradcheck


def config(body):
    words = (
        f"[net] width=8 height=8 channels=3 {body} [connected] output=4 activation=linear [softmax]"
    )
    return parse_config("\n".join(words.split()))


def test_every_layer_and_activation_passes():
    layers = build_layers(every_layer())
    assert {layer.kind for layer in layers} == set(LAYER_TYPES)
    assert {layer.activation for layer in layers} == set(ACTIVATIONS)
    checks = gradcheck(None)
    assert [check.index for check in checks] == [layer.index for layer in layers if layer.params]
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


def test_no_false_alarm_when_rounding_crosses_kinks(monkeypatch):
    """A deep net's rounding errors, imitated: the twin's sums are all slightly off."""
    convolve = twins.convolve
    monkeypatch.setattr(twins, "convolve", lambda *arguments: convolve(*arguments) + 1e-4)
    body = "[conv] filters=32 size=3 pad=1 activation=relu " * 3
    assert all(check.passed for check in gradcheck(config(body).with_net(width=24, height=24)))


@pytest.mark.parametrize("init_scale", [1, 0])  # a head of zeros would pass no gradient back
def test_a_gradient_that_is_a_thousandth_too_large_fails(init_scale, monkeypatch):
    def gradient(param):
        return param.read(param.grad) * (1.001 if len(param.shape) == 4 else 1)

    monkeypatch.setattr(Param, "gradient", property(gradient))
    checks = gradcheck(config("[conv] filters=8 activation=relu").with_net(init_scale=init_scale))
    assert [check.passed for check in checks] == [False, True]


def test_a_wrong_slope_in_a_layer_without_parameters_fails(monkeypatch):
    monkeypatch.setitem(twins.ACTIVATIONS, "leaky", twins.ACTIVATIONS["relie"])
    assert not gradcheck(
        config("[conv] filters=8 activation=linear [activation] activation=leaky")
    )[0].passed


def test_frozen_layers_are_left_out():
    assert [check.index for check in gradcheck(config("[conv] filters=8 stopbackward=1"))] == [1]
    frozen = parse_config(config("").render() + "stopbackward=1")
    with pytest.raises(DarkpyError, match="nothing to check"):
        gradcheck(frozen)
