"""Fixtures for every test: a private cache, the real command, and a tiny data set."""

import json
import os
import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads this when it is imported.

# The first example of a property test compiles kernels, so no deadline makes sense.
settings.register_profile("darkpy", derandomize=True, deadline=None, database=None)
settings.load_profile("darkpy")


def pytest_ignore_collect(collection_path, config):
    """tests/peers/ imports the peers, which a plain run does not have."""
    if collection_path.name == "peers" and config.option.markexpr == "not peer":
        return True
    return None


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("DARKPY_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def only_darkpys_own_layers(monkeypatch):
    """A test's own layer types end with the test."""
    from darkpy.config.vocabulary import REFUSED_SECTIONS
    from darkpy.layers.table import LAYER_TYPES

    monkeypatch.setattr("darkpy.shell.layer_files", [])
    with patch.dict(LAYER_TYPES), patch.dict(REFUSED_SECTIONS):
        yield


class Command:
    """Runs darkpy in a process of its own, as a user would, in `folder`."""

    def __init__(self, folder):
        self.folder = folder

    def start(self, *arguments):
        return subprocess.Popen(
            [sys.executable, "-m", "darkpy", *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, "PYTHONIOENCODING": "utf-8"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )

    def __call__(self, *arguments, status=0, stdin=""):
        process = self.start(*arguments)
        stdout, stderr = process.communicate(stdin)
        assert "Traceback" not in stderr, stderr
        assert process.returncode == status, stderr
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)

    def json(self, *arguments, status=0):
        return json.loads(self(*arguments, "--json", status=status).stdout)


@pytest.fixture
def cli(tmp_path):
    return Command(tmp_path)


@pytest.fixture(scope="session")
def cli_in():
    """For fixtures that outlive a test: cli_in(folder)("train", ...)."""
    return Command


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """{train,test}/{across,block,down}/*.png: a light 12x12 grey shape on dark noise."""
    root = tmp_path_factory.mktemp("shapes")
    rng = np.random.default_rng(0)
    for split, count in [("train", 40), ("test", 10)]:
        for name, (height, width) in {"across": (2, 9), "block": (5, 5), "down": (9, 2)}.items():
            (root / split / name).mkdir(parents=True)
            for number in range(count):
                pixels = rng.integers(0, 90, (12, 12), np.uint8)
                top, left = rng.integers(1, 12 - height), rng.integers(1, 12 - width)
                pixels[top : top + height, left : left + width] += 160
                Image.fromarray(pixels).save(root / split / name / f"{number}.png")
    return root
