import csv
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import darkpy
from darkpy.config import bundled_cfgs


def test_train_then_test_on_the_bundled_mnist(cli, tmp_path):
    done = cli("train", "cfg/mnist-mlp.cfg", "--set", "max_batches=300")
    assert "bundled" in done.stderr and "connected" in done.stderr and "epoch 1/1" in done.stderr
    assert "\x1b" not in done.stderr and "\r" not in done.stderr
    assert "darkpy test weights" in done.stdout

    result = cli.json("test")
    assert (result["split"], result["images"]) == ("test", 10_000)
    assert result["accuracy"] > 0.9
    assert np.trace(result["confusion"]) == round(10_000 * result["accuracy"])
    assert [sum(row) for row in result["confusion"]] == [c["images"] for c in result["classes"]]


def test_the_run_folder_and_the_json_result(cli, project, trained):
    result = cli.json("train", "tiny", "--set", "Epochs=2")
    run = project / result["run"]
    assert run.name == "tiny-2"
    assert (result["train_images"], result["validation_images"]) == (108, 12)
    assert result["iterations"] == 2 * 14 and result["images_per_second"] > 0
    assert (run / "labels.txt").read_text() == "across\nblock\ndown\n"
    cfg = (run / "model.cfg").read_text()
    assert "epochs=2\n" in cfg and "output=3\n" in cfg and re.search(r"\nmean=0\.\d+\n", cfg)
    rows = list(csv.DictReader((run / "history.csv").read_text().splitlines()))
    assert [row["iteration"] for row in rows] == ["14", "28"]
    best = float(rows[-1]["validation_accuracy"])  # Twelve images show no earlier one to be better.
    assert result["validation_accuracy"] == pytest.approx(best, abs=1e-5)


def test_the_seed_decides_the_weights_but_not_the_split(project, trained):
    again, other = (darkpy.train("tiny", seed=seed, quiet=True) for seed in (0, 1))
    weights = (trained / "last.weights").read_bytes()
    assert (again.path / "last.weights").read_bytes() == weights
    assert (other.path / "last.weights").read_bytes() != weights
    assert other.record.division.held_out == again.record.division.held_out


def test_the_reports_command_reproduces_the_run(cli, trained):
    darkpy.test(quiet=True)
    page = (trained / "report.html").read_text(encoding="utf-8")
    cli(*re.search(r"<pre>darkpy (train .*)</pre>", page)[1].split(), "--out", "again")
    again = cli.folder / "again"
    assert (again / "last.weights").read_bytes() == (trained / "last.weights").read_bytes()


@pytest.mark.parametrize("name", ["state.zip", "labels.txt"])
def test_out_never_overwrites(project, name):
    (project / "mine").mkdir()
    (project / "mine" / name).write_text("precious")
    with pytest.raises(darkpy.DarkpyError, match="never overwritten"):
        darkpy.train("tiny", out="mine")
    assert [file.read_text() for file in (project / "mine").iterdir()] == ["precious"]


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"overrides": {"epocs": 3}}, "did you mean `epochs`"),
        ({"overrides": {"data": "nowhere"}}, "there is no data"),
        ({"overrides": {"data": None}}, "names no data"),
        ({"weights": "none.weights"}, "no weights file"),
        ({"out": "cfg/tiny.cfg/run"}, "cannot write"),
        ({"threads": 0}, "threads must be"),
        ({"threads": 10**6}, "threads must be"),
        ({"seed": "x"}, "seed must be"),
    ],
)
def test_a_bad_request_leaves_no_folder(project, arguments, message):
    with pytest.raises(darkpy.DarkpyError, match=message):
        darkpy.train("tiny", **arguments)
    assert not (project / "weights").exists()


def test_exit_statuses(cli, project):
    cfg = project / "cfg/tiny.cfg"
    cfg.write_text(cfg.read_text().replace("filters=8", "filtres=8"))
    done = cli("train", "tiny", "--json", status=1)
    assert done.stdout == "" and re.match(r"cfg.tiny.cfg:16: error: .*filtres", done.stderr)
    assert "there is no run" in cli("test", status=1).stderr
    for wrong in [[], ["tiny", "--set", "epochs"], ["--resume", "--seed", "1"]]:
        cli("train", *wrong, status=2)


def test_a_diverged_run_stops_and_keeps_a_finite_checkpoint(cli, project):
    done = cli("train", "tiny", "--set", "learning_rate=1e30", status=1)
    assert "diverged" in done.stderr and "layer" in done.stderr and "learning_rate" in done.stderr
    assert np.isfinite(np.fromfile(project / "weights/tiny/last.weights", "f4", offset=20)).all()
    with pytest.raises(darkpy.DarkpyError, match="no trained weights"):
        darkpy.test()
    assert darkpy.resume(overrides={"learning_rate": 0.05}).record.finished


def test_divergence_that_validation_meets_first_names_the_layer_too(project, caplog):
    one_step_epochs = {"batch": 108, "learning_rate": 1e30}
    with pytest.raises(darkpy.DarkpyError, match="not finite"):
        darkpy.train("tiny", overrides=one_step_epochs)
    assert re.search(r"layer \d, .* went bad", caplog.text)


def test_best_weights_are_those_of_the_best_epoch(project):
    weights = {}

    def keep(epoch):
        weights[epoch] = (project / "weights/tiny/last.weights").read_bytes()

    # The rate leaps up near the end, and ruins the last epoch.
    ruin = {"policy": "steps", "steps": 50, "scales": 300}
    run = darkpy.train("tiny", overrides=ruin, on_epoch=keep)
    best = max(weights, key=lambda epoch: (epoch.validation_recall, epoch.epoch))
    assert list(weights) == run.history and best.epoch < 4
    assert run.best_weights.read_bytes() == weights[best]
    assert darkpy.test(run, split="validation").accuracy == best.validation_accuracy


def test_without_validation_the_best_is_the_last(project):
    run = darkpy.train("tiny", overrides={"validation": 0, "epochs": 2})
    assert run.validation_accuracy is None and run.record.train_images == 120
    assert run.best_weights.read_bytes() == (run.path / "last.weights").read_bytes()


def test_early_stopping(project):
    run = darkpy.train("tiny", overrides={"patience": 2, "epochs": 500, "learning_rate": 0})
    recalls = [epoch.validation_recall for epoch in run.history]
    assert run.record.finished and recalls.index(max(recalls)) == len(recalls) - 3


def test_weights_start_a_new_schedule_even_with_other_classes(project, trained, caplog):
    caplog.set_level("INFO", "darkpy")
    images = np.random.default_rng(0).integers(0, 255, (20, 12, 12), np.uint8)
    still = {"learning_rate": 0, "epochs": 1}
    run = darkpy.train("tiny", (images, ["a", "b"] * 10), weights=trained, overrides=still)
    assert "the head is new" in caplog.text and run.record.iteration == 3
    old, new = (darkpy.load(model).layers[0].params["weights"].values for model in (trained, run))
    np.testing.assert_array_equal(old, new)


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_live_bar_and_its_cursor_back(project):
    ours, theirs = os.openpty()
    endless = [sys.executable, "-m", "darkpy", "train", "tiny", "--set", "epochs=100000"]
    process = subprocess.Popen(endless, stderr=theirs, env={**os.environ, "TERM": "xterm"})
    os.close(theirs)
    screen = b""
    with open(ours, "rb", buffering=0) as terminal:
        while not re.search(rb"loss .* validation .* images/s .* left", screen):
            screen += terminal.read(4096)
        process.terminate()
        while b"\x1b[?25h" not in screen:  # show the cursor
            screen += terminal.read(4096)
        assert process.wait() == 143


def test_help_imports_nothing_heavy():
    script = "import sys, darkpy.cli; print({'numpy', 'numba', 'rich', 'PIL'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


@pytest.mark.parametrize("name", bundled_cfgs())
def test_bundled_cfgs_are_clean(name, caplog):
    from darkpy.config import load_config
    from darkpy.layers import build_layers

    last = build_layers(load_config(bundled_cfgs()[name]), classes=10)[-1]
    assert last.kind == ("yolo" if name == "detect" else "softmax")
    assert not caplog.records


def test_listing_runs_does_not_wait_for_numba(trained):
    script = "import sys; from darkpy.cli import main; main(['runs'], standalone_mode=False); "
    script += "print('numba' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, encoding="utf-8")
    assert "tiny" in printed and printed.split()[-1] == "False"
