"""The changes in docs/contributing.md, made to a copy of darkpy, do what that page says."""

import csv
import re
import zlib
from pathlib import Path

import pytest
from editing import copy_darkpy, patched

from darkpy.config import parse_config
from darkpy.engine.kernels import activations
from darkpy.network.gradcheck import gradcheck
from darkpy.ops import activations as eager_activations

PAGE = (Path(__file__).parents[2] / "docs/contributing.md").read_text(encoding="utf-8")
FILES = re.findall(r"Save it as `(\S+)`:\s+```python\n(.*?)```", PAGE, re.DOTALL)
DIFFS = dict(re.findall(r"```diff\n--- (\S+)\n(.*?)```", PAGE, re.DOTALL))


@pytest.fixture
def extended(project):
    """`python -m darkpy` in the project now runs the changed copy."""
    copy_darkpy()
    for name, source in FILES:
        Path(name).write_text(source, encoding="utf-8")
    for name, diff in DIFFS.items():
        source = patched(Path(name), diff)
        if "activations" not in name:  # that would compile everything anew; see the last test
            Path(name).write_text(source, encoding="utf-8")


def test_a_new_policy_and_data_format_train_together(extended, cli, shapes):
    rows = [f'"{path.as_posix()}": "{path.parent.name}"' for path in shapes.glob("train/*/*.png")]
    Path("shapes.catalogue.json").write_text("{" + ",".join(sorted(rows)) + "}")
    result = cli.json("train", "tiny", "--data", "shapes.catalogue.json", "--set", "policy=root")
    assert result["train_images"] + result["validation_images"] == 120

    *_, last = csv.DictReader(Path("weights/tiny/history.csv").read_text().splitlines())
    assert float(last["rate"]) == pytest.approx(0.05 / int(last["iteration"]) ** 0.5, rel=1e-5)
    assert cli.json("test")["accuracy"] == result["validation_accuracy"]


def test_a_new_activation_passes_the_gradient_check(monkeypatch):
    name = (
        f"new{zlib.crc32(DIFFS['darkpy/engine/kernels/activations.py'].encode())}"  # for the cache
    )
    for module in (activations, eager_activations):
        added = DIFFS[module.__name__.replace(".", "/") + ".py"].partition("\n+")[2]
        (entry,) = eval("{" + added + "}", vars(module)).values()
        monkeypatch.setitem(module.ACTIVATIONS, name, entry)
    cfg = f"[net] width=4 height=4 channels=1 [connected] output=3 activation={name} [softmax]"
    assert gradcheck(parse_config("\n".join(cfg.split())))[0].passed
