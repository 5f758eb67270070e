import shutil

import detectors
import pytest
import segmenters

import darkpy

TINY = """\
[net]
width=12
height=12
channels=1
mean=auto
std=auto
shift=1
batch=8
epochs=4
learning_rate=0.05
policy=cosine

[convolutional]
batch_normalize=1
filters=8
size=3
pad=1
activation=leaky

[maxpool]
size=2
stride=2

[convolutional]
batch_normalize=1
filters=16
size=3
pad=1
activation=leaky

[avgpool]

[dropout]
probability=0.1

[connected]
output=classes
activation=linear

[softmax]
"""


def write_tiny(folder, shapes):
    (folder / "cfg").mkdir()
    (folder / "cfg/tiny.cfg").write_text(TINY.replace("[net]", f"[net]\ndata={shapes}"))


@pytest.fixture
def project(tmp_path, shapes, monkeypatch):
    """The working directory, with a cfg/tiny.cfg that learns `shapes` in a moment."""
    write_tiny(tmp_path, shapes)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def first_run(tmp_path_factory, shapes):
    folder = tmp_path_factory.mktemp("first")
    write_tiny(folder, shapes)
    run = darkpy.train(folder / "cfg/tiny.cfg", out=folder / "run", quiet=True)
    shutil.rmtree(folder / "cfg")  # as if the project had been moved
    return run.path


@pytest.fixture
def trained(project, first_run):
    """A finished run of cfg/tiny.cfg, in the project's weights/tiny."""
    return shutil.copytree(first_run, project / "weights/tiny")


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    return detectors.write_scenes(tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="session")
def first_detector(tmp_path_factory, scenes):
    folder = tmp_path_factory.mktemp("detector")
    (folder / "finder.cfg").write_text(detectors.CFG)
    return darkpy.train(
        folder / "finder.cfg", scenes, out=folder / "run", threads=1, quiet=True
    ).path


@pytest.fixture
def detector(project, first_detector):
    """A finished run of cfg/finder.cfg on `scenes`, in the project's weights/finder."""
    (project / "cfg/finder.cfg").write_text(detectors.CFG)
    return darkpy.Run(shutil.copytree(first_detector, project / "weights/finder"))


@pytest.fixture(scope="session")
def masked(tmp_path_factory):
    return segmenters.write_masked(tmp_path_factory.mktemp("masked"))


@pytest.fixture(scope="session")
def first_segmenter(tmp_path_factory, masked):
    folder = tmp_path_factory.mktemp("segmenter")
    (folder / "unet.cfg").write_text(segmenters.CFG)
    return darkpy.train(folder / "unet.cfg", masked, out=folder / "run", threads=1, quiet=True).path
