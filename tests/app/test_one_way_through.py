"""`train` does each piece of work once, and opens with a screenful."""

import os
import shutil
from collections import Counter
from pathlib import Path

import pytest

import darkpy
from darkpy.config import parser
from darkpy.network import Network
from darkpy.network.weights import WeightsFile


def calls_of(owner, name, monkeypatch):
    real, calls = getattr(owner, name), []

    def counting(*arguments, **keywords):
        calls.append(arguments)
        return real(*arguments, **keywords)

    monkeypatch.setattr(owner, name, counting)
    return calls


@pytest.mark.parametrize("cfg", ["tiny", None])
def test_one_listing_one_net_one_parse_and_no_weights_read_back(cfg, project, shapes, monkeypatch):
    shutil.copy("cfg/tiny.cfg", "cfg/photos.cfg")
    photos = shutil.copytree(shapes / "train", project / "photos")
    listed = calls_of(os, "scandir", monkeypatch), calls_of(os, "listdir", monkeypatch)
    nets = calls_of(Network, "__init__", monkeypatch)
    parses = calls_of(parser, "meaningful_lines", monkeypatch)
    loads = calls_of(WeightsFile, "__init__", monkeypatch)

    darkpy.train(cfg, photos, overrides={"epochs": 2}, threads=1, quiet=True)

    folders = Counter(Path(str(call[0])) for calls in listed for call in calls)
    assert [folders[photos / name] for name in ("across", "block", "down")] == [1, 1, 1]
    assert (len(nets), len(parses)) == (1, 1)
    assert [path for path, content in loads if content is None] == []


def test_a_deep_net_opens_with_a_screenful_and_then_its_warnings(cli, project):
    deep = (
        Path("cfg/tiny.cfg").read_text().replace("[avgpool]", "[activation]\n" * 40 + "[avgpool]")
    )
    Path("cfg/tiny.cfg").write_text(deep)
    printed = cli("train", "tiny", "--set", "epochs=1", "--set", "burn_in=99", "--set", "b1=0.5")
    opening = printed.stderr.partition("\nepoch 1/1")[0].splitlines()
    assert len(opening) <= 24
    assert "47 layers" in printed.stderr and "`darkpy summary weights/tiny`" in printed.stderr
    assert [line.startswith("warning: ") for line in opening[-3:]] == [False, True, True]
    assert cli("summary", "weights/tiny").stdout.count("activation") >= 40


def test_warnings_are_not_lost_to_an_error(cli, project):
    printed = cli("train", "tiny", "--set", "b1=0.5", "--data", "absent", status=1).stderr
    assert printed.index("`b1` has no effect") < printed.index("error: ")
