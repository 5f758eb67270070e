"""`random=1`: training on inputs of several sizes."""

import gc
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from darknet_project import write_darknet_project
from test_mpi import settings, train, with_mpi
from test_resume import Cut, cut_at, outcome

import darkpy
from darkpy import DarkpyError
from darkpy.config import load_config
from darkpy.config.schedule import size_at
from darkpy.network import Network
from darkpy.network.footprint import training_bytes

RANDOM = {"4.random": 1, "max_batches": 150}


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    write_darknet_project(tmp_path)
    monkeypatch.chdir(tmp_path)


def net_with(**keys):
    return Network(load_config("yolo.cfg", keys), threads=1)


def step(net, width, height):
    rng = np.random.default_rng(net.trainer.iteration)
    images = rng.integers(0, 256, (8, height, width, 3), np.uint8)
    truths = np.dstack([rng.integers(0, 3, (8, 2)), rng.uniform(0.2, 0.7, (8, 2, 4))])
    loss = net.forward_train(images, truths, np.arange(8))
    net.backward()
    net.update()
    return loss


def test_the_sizes_are_darknets():
    net = load_config("yolo.cfg", RANDOM | {"width": 416, "height": 416}).net
    sides = np.array([size_at(net, i, 9000, 0) for i in range(1, 9001)]).reshape(900, 20)
    assert (sides == sides[:, :1]).all()
    assert set(sides[:, 0]) == set(range(320, 609, 32))
    assert set(sides[[0, *range(-9, 0)], 0]) == {608}
    assert 0.45 < np.mean(sides <= 416) < 0.55


def test_a_step_at_another_size_is_that_of_a_net_of_that_size():
    varying, fixed = net_with(**RANDOM), net_with(width=96, height=32)
    assert [step(varying, 96, 32) for _ in range(3)] == [step(fixed, 96, 32) for _ in range(3)]
    for key, values in fixed.parameters.state().items():
        assert np.array_equal(varying.parameters.state()[key], values), key
    assert varying.forward_images(np.zeros((1, 64, 64, 3), np.uint8)).shape == (1, 32, 8)
    with pytest.raises(DarkpyError, match="expected an array"):
        step(fixed, 64, 64)


def test_memory_is_that_of_the_largest_size():
    net, sides = net_with(**RANDOM), (256, 224, 192, 256, 160, 224)
    for side in sides:  # the kernels are compiled
        step(net, side, side)
    gc.disable()  # a full collection may not come for thousands of steps
    tracemalloc.start()
    try:
        peaks = [(step(net, side, side), tracemalloc.get_traced_memory()[1])[1] for side in sides]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert peaks[-1] < 1.5 * peaks[0]
    fixed = net_with(width=128, height=128)
    need = training_bytes(net.layers, net.config.net)
    assert need == pytest.approx(training_bytes(fixed.layers, fixed.config.net), rel=0.01)


def test_a_resumed_run_ends_with_the_same_bytes():
    run = darkpy.train("yolo.cfg", "obj.data", overrides=RANDOM, out="whole", threads=1, quiet=True)
    net = run.config().net
    assert len({size_at(net, i, 150, 0) for i in range(1, 151)}) > 1
    assert (net.input.width, net.input.height) == (64, 64)
    with pytest.raises(Cut):
        keys = {"overrides": RANDOM, "threads": 1, "quiet": True, "on_epoch": cut_at(4)}
        darkpy.train("yolo.cfg", "obj.data", out="cut", **keys)
    darkpy.resume("cut", quiet=True)
    assert outcome("cut") == outcome("whole")


@with_mpi
def test_two_ranks_take_the_steps_of_two_subdivisions():
    keys = settings(**RANDOM | {"max_batches": 6})
    for ranks in (1, 2):
        train(ranks, "yolo.cfg", "--data", "obj.data", "--out", f"r{ranks}", "--threads", 1, *keys)
    one, two = (darkpy.Run(f"r{ranks}").history[-1].loss for ranks in (1, 2))
    assert two == pytest.approx(one, rel=1e-4)


def test_a_net_that_cannot_be_resized_is_refused_at_the_start():
    halved = "[maxpool]\nsize=4\nstride=4\n[upsample]\nstride=4\n[route]\nlayers=-1,-3\n"
    head = "[convolutional]\nfilters=16\n"
    text = Path("yolo.cfg").read_text().replace(head, halved + head)
    Path("yolo.cfg").write_text(text.replace("random=0", "random=1"))
    with pytest.raises(DarkpyError, match="(?s)cannot take 160x160.*random=0"):
        darkpy.train("yolo.cfg", "obj.data", quiet=True)
    assert not Path("weights").exists()
