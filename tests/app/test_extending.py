"""The changes in docs/contributing.md, made to a copy of darkpy, do what that page says."""

import ast
import csv
import re
import shutil
import zlib
from pathlib import Path

import pytest
from editing import copy_darkpy, patched

import darkpy
from darkpy.config import parse_config
from darkpy.engine.kernels import activations
from darkpy.network.gradcheck import gradcheck
from darkpy.ops import activations as eager_activations
from darkpy.tasks import HOMES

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


AUTOENCODER = """
[net] task=autoencoder width=12 height=12 channels=1 batch=8 epochs=20 adam=1 learning_rate=0.003
[connected] output=48 activation=leaky
[connected] output=144 activation=linear
[cost]
"""


def test_a_new_task_learns_from_a_plain_folder(extended, cli, shapes):
    shutil.copytree(shapes / "train/block", "plain")
    Path("cfg/squeeze.cfg").write_text("\n".join(AUTOENCODER.split()))
    result = cli.json("train", "squeeze", "--data", "plain", "--threads", 1)
    first, *_ = csv.DictReader(Path("weights/squeeze/history.csv").read_text().splitlines())
    assert result["validation_psnr"] > float(first["validation_psnr"]) + 3
    assert f"{result['validation_psnr']:.1f} dB on the validation split" in cli("test").stdout
    assert "dB on the test split of 10 images" in cli("test", "--data", shapes / "test/down").stdout
    assert len(cli.json("predict", "plain/0.png")[0]["pixels"]) == 144
    assert "validation PSNR" in Path("weights/squeeze/report.html").read_text("utf-8")
    longer = cli.json("train", "--resume", "--set", "epochs=21")
    assert longer["iterations"] > result["iterations"]


def questions_about_the_task(file, forbidden):
    """The lines that import a task, or compare with its name, its layer or its labels' type."""
    homes = tuple(home.partition(":")[0] for home in HOMES.values())
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith(homes):
            yield node.lineno
        elif isinstance(node, ast.Compare):
            words = {x.value for x in ast.walk(node) if isinstance(x, ast.Constant)}
            if words & forbidden or re.search(r"dtype \S+ object", ast.unparse(node)):
                yield node.lineno


def test_nothing_outside_tasks_asks_which_task_it_is():
    """Darknet's commands are each for one task, and an old run tells which it is.

    The parts that build and export layers know [yolo] as a layer type, and data/ as a format.
    """
    exempt = "tasks/", "cli/darknet/", "model/migration.py"
    know_yolo = "layers/", "config/", "exports/", "data/discover/", "data/formats/"
    root, asking = Path(darkpy.__file__).parent, []
    for file in root.rglob("*.py"):
        name = file.relative_to(root).as_posix()
        words = {*HOMES} if name.startswith(know_yolo) else {*HOMES, "yolo"}
        if not name.startswith(exempt):
            asking += [f"{name}:{line}" for line in questions_about_the_task(file, words)]
    assert asking == []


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
