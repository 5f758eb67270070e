"""What is written is what runs: edits to a copy of darkpy reach the default mode and exports."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from editing import copy_darkpy

from darkpy.config import parse_config
from darkpy.engine import checked
from darkpy.network import Network
from darkpy.ops.activations import ACTIVATIONS, leaky

CFG = """[net] batch=3 width=6 height=6 channels=2 learning_rate=0.1 mean=0.5
[conv] filters=6 size=3 pad=1 batch_normalize=1 activation=leaky [maxpool] size=2 stride=2
[dropout] probability=0.2 [connected] output=3 activation=linear [softmax]"""
PROGRAM = """
import json, pathlib, numpy as np, darkpy
from darkpy.exports import export
x, seen = np.random.default_rng(0).random((3, 2, 6, 6), np.float32), {}
for mode in ("plain", "default"):
    net = darkpy.load("net.cfg", plain=mode == "plain", threads=1)
    losses = [net.train_step(x, [0, 1, 2]) for _ in range(3)]
    seen[mode] = losses + net.forward(x).ravel().tolist()
for form in ("weights", "onnx"):
    try:
        seen[form] = bool(export(net, None, pathlib.Path(f"net.{form}"), force=True))
    except darkpy.DarkpyError:
        seen[form] = False
print(json.dumps(seen))
"""
GEMM = "    gemm(0, 0, M, N, K, 1, x, K, layer.weights, N, 0, z, N)\n"
EDITS = {  # the file, a text and its replacement, and the forms that can still be exported
    "an update": ("ops/updates.py", "w -= schedule[0] * factor * (", "w += schedule[0] * (", 2),
    "a table": ("ops/activations.py", '"leaky": leaky(0.1)', '"leaky": leaky(0.6)', 0),
    "a constant": ("ops/normalisation.py", "= 1e-5, 1e-6", "= 0.5, 1e-6", 0),
    "a loop of gemm": ("ops/products.py", "+= element *", "+= 2 * element *", 0),
    "a layer": ("layers/connected.py", GEMM, f"{GEMM}    z = 2 * z\n", 1),
    "the input": ("network/inputs.py", "* scale + shift", "* scale - shift", 0),
}


def run():
    Path("net.cfg").write_text("\n".join(CFG.split()))
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


@pytest.fixture(scope="module")
def unedited(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("unedited"))
        copy_darkpy()
        seen, remarks = run()
    assert seen["weights"] and seen["onnx"] and "slower" not in remarks
    return seen["default"]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_runs_as_written_and_is_exported_only_faithfully(edit, unedited, project):
    name, old, new, forms = EDITS[edit]
    copy_darkpy()
    path = Path("darkpy", name)
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")
    seen, remarks = run()
    np.testing.assert_allclose(seen["default"], seen["plain"], rtol=1e-3, atol=1e-6)
    assert not np.allclose(seen["default"], unedited, rtol=1e-3)
    assert "runs as written, and slower" in remarks
    assert (seen["onnx"], seen["weights"]) == (forms >= 1, forms >= 2)


def test_the_record_is_of_the_present_source():
    assert checked.recorded() == checked.new_record(), (
        "darkpy/ops or darkpy/layers has changed. Make the kernels and the exports do the same, "
        "run `python -m darkpy.engine.checked`, and then the tests in tests/network and tests/peers"
    )


def edited_by(monkeypatch, module, change):
    monkeypatch.setitem(checked.SOURCES, module, change(checked.SOURCES[module]))
    return {name.rpartition(".")[2] for name in checked.edited.__wrapped__()}


@pytest.mark.parametrize(
    ("module", "old", "new", "expected"),
    [
        ("ops.updates", "Step along a running", "Walk along a running", set()),
        ("ops.updates", "    d = dw", "    # the decay\n\n    d =  dw", set()),
        ("layers.connected", '"logistic"', '"relu"', set()),
        ("ops.updates", "(1 - b2) * d", "b2 * d", {"adam_step", "adamw_step"}),
        ("ops.losses", "-1234", "-1", {"distance", "distance_gradient"}),
        (
            "ops.activations",
            "@operation()\ndef activate",
            "ACTIVATIONS.update(relu=PLSE)\n@operation()\ndef activate",
            {"activate", "activation_gradient"},
        ),
    ],
)
def test_only_what_an_edit_reaches_counts_as_edited(module, old, new, expected, monkeypatch):
    assert old in checked.SOURCES[f"darkpy.{module}"]
    assert edited_by(monkeypatch, f"darkpy.{module}", lambda x: x.replace(old, new)) == expected


def test_a_checkout_with_windows_line_ends_is_not_edited(project):
    copy_darkpy()
    for path in [*Path("darkpy").glob("[lno]*/*.py"), Path("darkpy/engine/checked.json")]:
        path.write_bytes(path.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    program = "from darkpy.engine import checked as c; assert c.recorded() == c.new_record()"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_onnx_runtime_starts_without_telemetry():
    program = """
import os, sys
class Watcher:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            sys.exit(0 if os.environ.get("ORT_DISABLE_TELEMETRY") == "1" else "it is on")
sys.meta_path.insert(0, Watcher())
import darkpy.exports.int8
sys.exit("it was never imported")
"""
    variables = {key: x for key, x in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    subprocess.run([sys.executable, "-c", program], check=True, env=variables)


@pytest.mark.parametrize("name", ["leaky", "mine"])
def test_an_activation_that_is_set_at_run_time_runs_as_written(name, monkeypatch):
    monkeypatch.setitem(ACTIVATIONS, name, leaky(0.6))
    config = parse_config("\n".join(CFG.replace("leaky", name).split()))
    x = np.random.default_rng(0).random((3, 2, 6, 6), np.float32)
    plain, default = (Network(config, plain=mode, threads=1) for mode in (True, False))
    assert default.train_step(x, [0, 1, 2]) == pytest.approx(plain.train_step(x, [0, 1, 2]))
    np.testing.assert_allclose(default.forward(x), plain.forward(x), rtol=1e-4)
