"""The commands one after another, as processes. .ci/run also runs this on Windows and on Arm."""

import os
import shutil
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.version_converter import convert_version
from PIL import Image
from test_resume import outcome

import darkpy
from darkpy.shell import quote_for_windows

NAMES = {"across": "crème brûlée", "block": "Łódź 東京", "down": "señor ñ"}


def test_train_kill_resume_test_predict_and_export(tmp_path, project, shapes, cli_in):
    home = tmp_path / "José Müller"
    for split in ("train", "test"):
        for old, new in NAMES.items():
            shutil.copytree(shapes / split / old, home / "mes données" / split / new)
    shutil.copy(project / "cfg/tiny.cfg", home / "réseau 1.cfg")
    picture = shutil.copy(shapes / "test/block/0.png", home / "à voir.png")
    cli, run = cli_in(home), home / "weights/réseau 1"

    long = ["--set", "policy=constant", "--set", "epochs=2000"]
    with cli.start("train", "réseau 1.cfg", "--data", "mes données", *long) as process:
        while process.poll() is None and not (run / "best.weights").exists():
            time.sleep(0.01)
        process.kill()
        assert "error" not in process.communicate()[1]
    assert not darkpy.Run(run).record.finished
    epochs = len(darkpy.Run(run).history) + 6
    assert "resuming" in cli("train", "--resume", "--set", f"epochs={epochs}").stderr
    keys = {"policy": "constant", "epochs": epochs}
    whole = darkpy.train(home / "réseau 1.cfg", home / "mes données", overrides=keys, quiet=True)
    assert outcome(run) == outcome(whole)
    assert NAMES["block"] in (run / "report.html").read_text(encoding="utf-8")

    table = cli("test").stdout
    assert all(name in table for name in NAMES.values())
    assert darkpy.test(run, quiet=True).accuracy > 0.9
    assert NAMES["block"] in cli("predict", "à voir.png").stdout.splitlines()[0]

    cli("export", "--out", "modèle final.onnx")
    # ONNX Runtime crashes under QEMU, and this evaluator gets batchnorm right only from opset 14.
    session = ReferenceEvaluator(convert_version(onnx.load(home / "modèle final.onnx"), 14))
    x = np.asarray(Image.open(picture), np.float32)[None, None] / 255
    (got,) = session.run(None, {session.input_names[0]: x})
    np.testing.assert_allclose(got.ravel(), darkpy.load(run).forward(x).ravel(), atol=1e-5)


WORDS = {
    "weights\\été-2": "weights\\été-2",
    "cats & dogs": '"cats & dogs"',
    "R&D(2);a": '"R&D(2);a"',
    "my folder\\": '"my folder\\\\"',
    "": '""',
}


def test_words_are_quoted_for_windows():
    assert {word: quote_for_windows(word) for word in WORDS} == WORDS


@pytest.mark.skipif(os.name != "nt", reason="runs cmd")
def test_cmd_passes_quoted_words_on_as_they_are():
    words = [sys.executable, "-c", "import sys; print(ascii(sys.argv[1:]))", *WORDS]
    line = " ".join(map(quote_for_windows, words))
    assert subprocess.check_output(line, shell=True, text=True).strip() == ascii([*WORDS])
