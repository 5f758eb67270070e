"""A score on one scene says so itself, wherever it is shown."""

import detectors
import pytest
from test_data_held_out import TASKS, clip, write
from test_tasks import CFG

WORDS = "on the same scene as the training images"


@pytest.mark.parametrize(("task", "folds"), [*((task, 0) for task in TASKS), ("classify", 2)])
def test_train_test_and_the_report_say_that_the_data_is_one_scene(task, folds, project, cli):
    shots = clip(0, 40)
    write(project / "data", task, [shots[:20], shots[20:]], "frame{n}.jpg")
    (project / "net.cfg").write_text(detectors.CFG if task == "detect" else CFG)
    keys = [f"--set={key}" for key in (f"task={task}", f"folds={folds}", "epochs=1", "batch=4")]
    train = ["train", "net.cfg", "--data", "data", "--threads", "1", *keys]
    assert WORDS in cli(*train, "--out", "run").stdout
    assert WORDS in (project / "run/report.html").read_text(encoding="utf-8")
    assert cli.json(*train, "--out", "again")["same_scene"]
    if not folds:
        assert WORDS in cli("test", "run").stdout and cli.json("test", "run")["same_scene"]
