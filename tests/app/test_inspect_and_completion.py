import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import oracle
import pytest
from click.shell_completion import ShellComplete
from PIL import Image

import darkpy
from darkpy.cli import main
from darkpy.model.inspection import dead_share, look_inside
from darkpy.report.drawing import draw_feature_maps


def test_inspect_describes_each_layer_and_replaces_no_file(trained, cli, shapes):
    image = shapes / "test/down/0.png"
    Path("0-maps.png").write_text("mine")
    result = cli.json("inspect", image)
    assert result["picture"] == "0-maps-2.png" and Path("0-maps.png").read_text() == "mine"
    assert len(Image.open(result["picture"]).getcolors(1 << 16)) > 100

    x = np.asarray(Image.open(image))[None, None] / 255
    truths = oracle.outputs(darkpy.load(trained), x)
    for row, truth in zip(result["layers"], truths, strict=True):
        assert row["shape"] == list(truth.shape[1:])
        assert (row["mean"], row["std"]) == pytest.approx((truth.mean(), truth.std()), abs=1e-4)
    assert [row["dead"] for row in result["layers"][:2]] == [0, None]  # leaky, and pooling


def test_inspect_shows_that_a_net_of_zeros_is_dead(project, cli, shapes):
    cfg = Path("cfg/tiny.cfg")
    cfg.write_text(cfg.read_text().replace("leaky", "relu").replace("shift=1", "init_scale=0"))
    printed = cli("inspect", shapes / "test/down/0.png", "--model", "tiny", "--untrained").stdout
    assert printed.count("100%") == 2
    assert "cannot read" in cli("inspect", cfg, "--model", cfg, "--untrained", status=1).stderr


@pytest.mark.parametrize(
    "activation, dead", [("relu", 3), ("relu6", 4), ("leaky", 0), ("logistic", 2), ("swish", 1)]
)
def test_a_unit_is_dead_where_its_activation_is_flat(activation, dead):
    assert dead_share(np.array([-30.0, -0.5, 0, 1, 30]), activation) == dead / 5


def test_outputs_that_overflow_can_still_be_looked_at(trained):
    net = darkpy.load(trained)
    net.layers[2].params["biases"].values = np.full(16, np.inf)
    looks = list(look_inside(net, np.zeros((12, 12, 1), np.uint8)))
    assert [look.mean is None for look in looks[:5]] == [False, False, False, True, True]
    assert draw_feature_maps(looks).height > 0


@pytest.mark.parametrize(
    "line, offered",
    [
        ("ins", ["inspect"]),
        ("train --thr", ["--threads"]),
        ("train mnist-", ["mnist-mlp"]),
        ("summary ti", ["tiny"]),
        ("train tiny --data fa", ["fashion-mnist"]),
        ("train cf", ["file"]),
        ("predict ", ["file"]),
        ("test --weights w", ["file"]),
    ],
)
def test_tab_offers(line, offered, project):
    *before, typed = line.split(" ")
    items = ShellComplete(main, {}, "darkpy", "").get_completions(before, typed)
    assert [item.value if item.type == "plain" else item.type for item in items] == offered


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("bash"), reason="needs bash 4.4")
def test_the_documented_line_sets_bash_up(tmp_path):
    program = tmp_path / "darkpy"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m darkpy "$@"\n')
    program.chmod(0o755)
    (line,) = [line for line in main.help.splitlines() if "_DARKPY_COMPLETE" in line]
    press_tab = "COMP_WORDS=(darkpy grad); COMP_CWORD=1; _darkpy_completion darkpy; echo $COMPREPLY"
    env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert (
        subprocess.check_output(["bash", "-c", f"{line}; {press_tab}"], env=env) == b"gradcheck\n"
    )
