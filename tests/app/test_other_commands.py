import shutil

import numpy as np
import pytest

import darkpy
from darkpy.config import bundled_cfgs


def test_new_copies_a_cfg_and_never_replaces_one(cli, tmp_path):
    assert "darkpy train cfg" in cli("new", "mnist").stdout
    cli("new", "mine", "--from", "lenet")
    assert "already exists" in cli("new", "mine", status=1).stderr
    for name, source in [("mnist", "mnist"), ("mine", "lenet")]:
        assert (tmp_path / f"cfg/{name}.cfg").read_text() == bundled_cfgs()[source].read_text()


def test_summary(cli):
    summary = cli.json("summary", "lenet")
    assert summary["parameters"] == 156 + 2416 + 48120 + 10164 + 850
    assert summary["layers"][2]["shape"] == [16, 10, 10]
    assert summary["layers"][0]["flops"] == 2 * 28 * 28 * 6 * 25
    done = cli("summary", "small", "--set", "width=32")
    assert "32x64x3" in done.stdout and "assuming 10 classes" in done.stderr


def test_gradcheck(cli, project):
    assert cli("gradcheck", "tiny").stdout.count(" ok") == 7


def test_bench(cli, project):
    result = cli.json("bench", "tiny", "--seconds", 0)
    assert result["images_per_second"] > 0 and 0 < sum(row["share"] for row in result["layers"]) < 1
    assert "im2col" in cli("bench", "tiny", "--seconds", 0, "--plain").stdout


def test_runs_shows_only_what_differs(cli, project, trained):
    darkpy.test(quiet=True)
    cfg = project / "cfg/tiny.cfg"
    cfg.write_text(cfg.read_text().replace("filters=16", "filters=32"))
    darkpy.train("tiny", overrides={"epochs": 1}, quiet=True)
    first, second = cli.json("runs")
    assert first["settings"] == {"epochs": "4", "2.filters": "16"}
    assert first["test_accuracy"] > 0.9 and second["test_accuracy"] is None
    assert "epochs=1 2.filters=32" in cli("runs").stdout


def test_export(cli, trained):
    cli("export", "--out", "ship/tiny.weights")
    x = np.random.default_rng(0).random((2, 1, 12, 12), np.float32)
    shipped = darkpy.load("ship/tiny.cfg", "ship/tiny.weights")
    np.testing.assert_allclose(shipped.forward(x), darkpy.load(trained).forward(x), atol=1e-4)
    assert "would lose" in cli("export", "--out", trained / "last.weights", status=1).stderr


@pytest.fixture
def darknet_project(project, shapes):
    """As a Darknet user has it: lists, labels, a .data file, and a cfg without darkpy's keys."""
    for name, split in [("train", "train"), ("valid", "test")]:
        paths = sorted(shapes.glob(f"{split}/*/*.png"))
        (project / f"{name}.list").write_text("".join(f"{path}\n" for path in paths))
    (project / "labels.list").write_text("down\nacross\nblock\n")
    (project / "names.list").write_text("Down\nAcross\nBlock\n")
    (project / "s.data").write_text(
        "classes=3\ntrain=train.list\nvalid=valid.list\nlabels=labels.list\nnames=names.list\n"
        "backup=out/backup\ntop=2\n"
    )
    layers = (project / "cfg/tiny.cfg").read_text().partition("\n\n")[2]
    net = "[net]\nwidth=12\nheight=12\nchannels=1\nbatch=8\nmax_batches=90\nlearning_rate=0.05\n"
    (project / "s.v1.cfg").write_text(
        net + "policy=poly\npower=1\n" + layers.replace("classes", "3") + "[cost]\n"
    )
    return project / "out/backup"


def test_darknets_commands(cli, darknet_project, shapes):
    last, final = darknet_project / "s_last.weights", darknet_project / "s_final.weights"
    done = cli("classifier", "train", "s.data", "s.v1.cfg", "-dont_show", "-topk", "-gpus", "0,1")
    assert all(line in done.stderr for line in ("`flip=1`", "`max_crop=24`", "`learning_rate=0.1`"))
    weights = final.read_bytes()
    assert last.read_bytes() == weights

    line = cli("classifier", "valid", "s.data", "s.v1.cfg", final).stdout.splitlines()[-1]
    assert line == done.stdout.splitlines()[-1] and line.startswith("29: top 1: ")
    assert float(line.split()[3].rstrip(",")) > 0.9 and ", top 2: " in line

    image = shapes / "test/block/0.png"
    asked = cli("classifier", "predict", "s.data", "s.v1.cfg", final, stdin=f"{image}\n").stdout
    named = cli("classifier", "predict", "s.data", "s.v1.cfg", final, image, "-t", 1).stdout
    assert named.endswith("%: Block\n") and asked.startswith(named) and asked.count("\n") == 2

    train = ("classifier", "train", "s.data", "s.v1.cfg", final)
    assert "-clear" in cli(*train).stderr and final.read_bytes() == weights
    assert "going on from iteration 90" in cli(*train, "--set", "max_batches=100").stderr
    assert [epoch.iteration for epoch in darkpy.Run("weights/s.v1-2").history] == [100]
    assert (darknet_project / "s_final-2.weights").read_bytes() == weights
    cli(*train, "-clear", "--set", "max_batches=5")
    assert darkpy.load("s.v1.cfg", final).seen == 5 * 8


def test_a_resumed_classifier_run_keeps_backup_up_to_date(cli, darknet_project):
    cli("classifier", "train", "s.data", "s.v1.cfg", "--set", "max_batches=5")
    run = darkpy.resume("weights/s.v1", overrides={"max_batches": 9})
    for name in ("s_last.weights", "s_final.weights"):
        assert (darknet_project / name).read_bytes() == (run.path / "last.weights").read_bytes()
    assert darkpy.load("s.v1.cfg", darknet_project / "s_final-2.weights").seen == 5 * 8
    assert not (darknet_project / "s_last-2.weights").exists()

    shutil.rmtree(darknet_project)
    assert darkpy.resume(run.path, overrides={"max_batches": 11}).record.finished
    assert not darknet_project.exists()


def test_partial_makes_a_start_for_training(cli, project, trained):
    shutil.copy(trained / "best.weights", "full.weights")
    cli("partial", "cfg/tiny.cfg", "full.weights", "tiny.conv.2", 2)
    refused = cli("partial", "cfg/tiny.cfg", "full.weights", trained / "best.weights", 2, status=1)
    assert "would lose trained weights" in refused.stderr
    first_layer = 4 * (4 * 8 + 8 * 9)
    body = (project / "tiny.conv.2").read_bytes()[20:]
    assert body == (project / "full.weights").read_bytes()[20 : 20 + first_layer]
    assert darkpy.train("tiny", weights="tiny.conv.2", overrides={"epochs": 1}).record.finished
