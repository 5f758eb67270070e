"""A score on one scene says so itself, wherever it is shown."""

import detectors
import pytest
from test_data_held_out import TASKS, clip, write
from test_tasks import CFG

import darkpy

WORDS = "on the same scene as the training images"


@pytest.mark.parametrize("task", TASKS)
def test_train_test_and_the_report_say_that_the_data_is_one_scene(task, tmp_path, capsys):
    shots, data, cfg = clip(0, 40), tmp_path / "data", tmp_path / "net.cfg"
    write(data, task, [shots[:20], shots[20:]], "frame{n}.jpg")
    cfg.write_text(detectors.CFG if task == "detect" else CFG)
    keys = {"task": task, "epochs": 1, "batch": 4}
    darkpy.train(cfg, data, out=tmp_path / "run", overrides=keys, threads=1)
    assert WORDS in "".join(capsys.readouterr())
    assert WORDS in (tmp_path / "run/report.html").read_text(encoding="utf-8")
    result = darkpy.test(tmp_path / "run", quiet=True)
    assert result.headline.endswith(WORDS) and result.to_dict()["same_scene"]
