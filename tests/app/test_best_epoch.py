"""best.weights holds the last epoch, unless an earlier one is better by more than chance."""

import json
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from test_resume import FIXTURES, Cut, cut_at, outcome

import darkpy
from darkpy import Run
from darkpy.tasks.classify import ClassEvaluation

LABELS = np.arange(60) % 3


def result(wrong, labels=LABELS):
    """Sure and right, except on these images."""
    is_wrong = np.isin(np.arange(len(labels)), wrong)
    likelihood, predicted = np.where(is_wrong, 0.1, 0.9), (labels + is_wrong) % 3
    return ClassEvaluation(
        "validation", list("abc"), labels, predicted, 0.9, likelihood, is_wrong * 1
    )


def train_with(results, monkeypatch, **arguments):
    for module in ("session", "pipeline"):
        monkeypatch.setattr(
            f"darkpy.training.{module}.evaluate",
            lambda net, split: results[net.trainer.iteration // 14 - 1],
        )
    monkeypatch.setattr("darkpy.training.pipeline.report", lambda session: None)
    overrides = {"epochs": len(results), **arguments.pop("keys", {})}
    return darkpy.train("tiny", overrides=overrides, quiet=True, **arguments)


def epoch_held(run):
    epoch = int(np.fromfile(run.best_weights, "<u8", 1, offset=12)[0]) // (8 * 14)
    assert Run(run.path).record.best.epoch == epoch
    return epoch


@pytest.mark.parametrize(
    "wrong, best",
    [
        ([range(9), range(5), range(6)], 3),  # one lucky image
        ([range(9), range(10), range(10, 23)], 3),  # three, among many that changed sides
        ([range(9), range(2), range(12)], 2),
        ([range(2), range(12), range(3)], 3),  # it has recovered
    ],
)
def test_only_a_clear_lead_counts(project, monkeypatch, wrong, best):
    assert epoch_held(train_with([result(x) for x in wrong], monkeypatch)) == best


def test_a_collapse_is_seen_on_a_handful_of_images(project, monkeypatch):
    labels = np.arange(6) % 3
    results = [result([], labels), result([0, 3, 4], labels)]
    assert epoch_held(train_with(results, monkeypatch)) == 1


def test_a_rare_class_counts_as_much_as_a_common_one(project, monkeypatch):
    labels = np.repeat([0, 1, 2], [8, 200, 200])
    rare_ones_lost = [result(range(8, 20), labels), result(range(8), labels)]
    assert epoch_held(train_with(rare_ones_lost, monkeypatch)) == 1


def test_lower_loss_alone_does_not_count(project, monkeypatch):
    last = result(range(6))
    unsure = replace(last, likelihood=last.likelihood / 2)
    assert epoch_held(train_with([result(range(5)), unsure], monkeypatch)) == 2


def test_the_choice_survives_resuming_when_the_leader_is_not_yet_the_best(project, monkeypatch):
    results = [result(range(2)), result(range(3)), result(range(20))]
    unbroken = train_with(results, monkeypatch)
    with pytest.raises(Cut):
        train_with(results, monkeypatch, out="cut", on_epoch=cut_at(2))
    assert epoch_held(Run("cut")) == 2
    assert outcome(darkpy.resume("cut")) == outcome(unbroken) and epoch_held(unbroken) == 1


def test_patience_counts_from_the_highest_recall(project, monkeypatch):
    results = [result(range(count)) for count in (9, 5, 6, 5, 6, 6)]
    run = train_with(results, monkeypatch, keys={"patience": 3})
    assert len(run.history) == epoch_held(run) == 5


@pytest.mark.parametrize("format", [1, 2])
def test_an_old_run_names_the_epoch_that_the_old_rule_kept(format, project):
    run = shutil.copytree(FIXTURES / f"run-format-{format}", project / "old")
    with zipfile.ZipFile(run / "state.zip") as state:
        members = {name: state.read(name) for name in state.namelist()}
    record = json.loads(members["record.json"])
    record["history"][0]["validation_recall"] = 0.5  # by one image, of four
    with zipfile.ZipFile(run / "state.zip", "w") as state:
        for name, content in (members | {"record.json": json.dumps(record)}).items():
            state.writestr(name, content)
    assert Run(run).record.best.epoch == 1
