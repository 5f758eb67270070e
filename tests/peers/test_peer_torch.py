"""Three steps of training move every parameter as PyTorch does in float64."""

import json

import numpy as np
import pytest
import torch
from benchmarks.cfgs import WORKLOADS, describe, find
from benchmarks.torch_model import Model, Trainer
from networks import SMALL_NETS, images_for, relative_error, small_network

from darkpy.config import parse_config
from darkpy.network import Network

pytestmark = pytest.mark.peer
UNTRANSLATED = ("softmax groups", "logistic loss")  # the PyTorch model lacks these


def torch_twin(net):
    model = Model(json.loads(json.dumps(describe(net.config)))).double()  # as a race sends it
    for layer, twin in zip(net.layers, model.layers):
        for name, tensor in twin.tensors().items():
            tensor.data.copy_(torch.from_numpy(layer.params[name].values))
    return model


def check_three_steps(net, tolerance):
    """Each array's movement is compared as a whole, relative to its length."""
    for layer in net.layers:  # so that rolling statistics move at PyTorch's steady rate
        net.trainer.mark_statistics(layer, is_new=False)
    model, rng = torch_twin(net), np.random.default_rng(0)
    trainer = Trainer(model)
    start = [{name: param.values for name, param in layer.params.items()} for layer in net.layers]
    for x in np.split(images_for(net, 3 * net.config.net.optimiser.batch), 3):
        labels = net.heads.random_labels(rng, len(x))
        net.train_step(x, labels)
        trainer.step(torch.from_numpy(x).double(), torch.from_numpy(labels))
    for layer, twin, before in zip(net.layers, model.layers, start):
        assert twin.tensors().keys() == layer.params.keys()
        theirs = {name: tensor.detach().numpy() for name, tensor in twin.tensors().items()}
        moved = {name: np.linalg.norm(theirs[name] - before[name]) for name in theirs}
        for name, param in layer.params.items():
            rounding = 3 * np.finfo(np.float32).eps * np.linalg.norm(theirs[name])
            # A bias before a batchnorm, or a mean after one, moves only by float32's noise.
            noise = 1e-5 * moved["weights" if param.trainable else "rolling_variance"]
            error = np.linalg.norm(param.values - theirs[name])
            assert error <= tolerance * moved[name] + rounding + noise, (layer.index, name)


@pytest.mark.parametrize("name", WORKLOADS)
def test_sgd_on_the_workloads(name):
    config = find(name).with_net(learning_rate=1e-4)
    blocks = config.render().split("\n\n")
    blocks = ["[activation]" if block.startswith("[dropout]") else block for block in blocks]
    # Rounding puts a few sums on the other side of a kink, which leaves about 1% of an update.
    check_three_steps(Network(parse_config("\n".join(blocks))), tolerance=0.02)


@pytest.mark.parametrize(
    "keys",
    [
        {"decay": 0.5, "momentum": 0.5},
        {"nesterov": 1, "bias_rate": 8, "decay": 0.5},
        {"subdivisions": 2},
        {"label_smooth_eps": 0.2},
        {"adam": 1, "decay": 0.1, "eps": 0.01},
        {"adamw": 1, "decay": 0.5, "eps": 0.001},
    ],
    ids=str,
)
def test_the_optimisers_keys(keys):
    config = small_network("shortcut").config.with_net(learning_rate=0.01, **keys)
    check_three_steps(Network(config), tolerance=1e-3)


@pytest.mark.parametrize("name", ["bilinear", "masks", "enlarged masks"])
def test_the_layers_for_masks(name):
    config = small_network(name).config.with_net(learning_rate=0.01)
    check_three_steps(Network(config), tolerance=1e-3)


@pytest.mark.parametrize("name", [name for name in SMALL_NETS if not name.startswith(UNTRANSLATED)])
def test_inference_through_every_layer(name):
    net = small_network(name)
    x = images_for(net, 3)
    theirs = torch_twin(net).eval()(torch.from_numpy(x).double()).detach()
    assert (
        relative_error(
            net.forward(x), (theirs if name == "backbone" else theirs.softmax(1)).numpy()
        )
        < 1e-4
    )
