"""The changes in docs/contributing.md, made to a copy of darkpy, do what that page says."""

import csv
import re
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest

import darkpy
from darkpy.config import parse_config
from darkpy.engine.kernels import activations, twins
from darkpy.network.gradcheck import gradcheck

PAGE = (Path(__file__).parents[2] / "docs/contributing.md").read_text(encoding="utf-8")
FILES = re.findall(r"Save it as `(\S+)`:\s+```python\n(.*?)```", PAGE, re.DOTALL)
DIFFS = dict(re.findall(r"```diff\n--- (\S+)\n(.*?)```", PAGE, re.DOTALL))


def patched(path, diff):
    """Each added line goes below the line before it in the diff."""
    lines = path.read_text(encoding="utf-8").splitlines()
    at = 0
    for line in diff.splitlines():
        if line.startswith("+"):
            lines.insert(at := at + 1, line[1:])
        else:
            at = lines.index(line[1:], at)
    return "\n".join(lines)


@pytest.fixture
def extended(project):
    """`python -m darkpy` in the project now runs the changed copy."""
    shutil.copytree(Path(darkpy.__file__).parent, "darkpy", ignore=shutil.ignore_patterns("mnist"))
    for name, source in FILES:
        Path(name).write_text(source, encoding="utf-8")
    for name, diff in DIFFS.items():
        source = patched(Path(name), diff)
        if "/kernels/" not in name:  # that would compile everything anew; see the last test
            Path(name).write_text(source, encoding="utf-8")
    cfg = Path("cfg/tiny.cfg")
    cfg.write_text(cfg.read_text().replace("[maxpool]", "[prelu]\nslope=0.1\n\n[maxpool]"))
    return cfg


def test_a_new_layer_has_its_cfg_and_its_gradient_checked(extended, cli):
    assert cli.json("summary", "tiny")["layers"][1]["parameters"] == 8
    assert re.search(r"1 +prelu .* ok", cli("gradcheck", "tiny").stdout)
    extended.write_text(extended.read_text().replace("slope=", "slop="))
    assert "did you mean `slope`?" in cli("summary", "tiny", status=1).stderr


def test_a_new_layer_policy_and_data_format_train_together(extended, cli, shapes):
    rows = [f'"{path.as_posix()}": "{path.parent.name}"' for path in shapes.glob("train/*/*.png")]
    Path("shapes.json").write_text("{" + ",".join(sorted(rows)) + "}")
    result = cli.json("train", "tiny", "--data", "shapes.json", "--set", "policy=root")
    assert result["train_images"] + result["validation_images"] == 120

    *_, last = csv.DictReader(Path("weights/tiny/history.csv").read_text().splitlines())
    assert float(last["rate"]) == pytest.approx(0.05 / int(last["iteration"]) ** 0.5, rel=1e-5)
    first_layer = 4 * 8 + 8 * 3 * 3
    slopes = np.fromfile("weights/tiny/best.weights", "<f4", offset=20)[first_layer:][:8]
    assert slopes == pytest.approx(0.1, abs=0.05) and (slopes != np.float32(0.1)).all()
    assert cli.json("test")["accuracy"] == result["validation_accuracy"]
    for name in ("net.onnx", "net.weights"):
        assert "cannot write this layer" in cli("export", "--out", name, status=1).stderr


def test_a_new_activation_passes_the_gradient_check(monkeypatch):
    name = (
        f"new{zlib.crc32(DIFFS['darkpy/engine/kernels/activations.py'].encode())}"  # for the cache
    )
    for module in (activations, twins):
        added = DIFFS[module.__name__.replace(".", "/") + ".py"].partition("\n+")[2]
        (entry,) = eval("{" + added + "}", vars(module)).values()
        monkeypatch.setitem(module.ACTIVATIONS, name, entry)
    cfg = f"[net] width=4 height=4 channels=1 [connected] output=3 activation={name} [softmax]"
    (check,) = gradcheck(parse_config("\n".join(cfg.split())))
    assert check.passed
