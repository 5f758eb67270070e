"""Several labels and numbers as targets, from arrays through splits to batches."""

import numpy as np
import pytest
from data_helpers import dataset_of, fill, net, noise, save, split_of

from darkpy.data.batches import Batches
from darkpy.data.splits.holdout import Division
from darkpy.errors import DarkpyError

IMAGES = noise(0, (200, 8, 8, 3))
ROWS = np.arange(200)
FLAGS = np.column_stack([ROWS % 2 == 0, ROWS % 3 == 0, ROWS % 50 == 1])
NUMBERS = np.column_stack([ROWS * 0.5, 1000 - ROWS])


@pytest.mark.parametrize(
    ("labels", "keys", "task", "classes", "expected"),
    [
        (FLAGS.astype(int), {}, "multilabel", "0 1 2", FLAGS),
        (NUMBERS, {}, "regress", "0 1", NUMBERS),
        (ROWS / 4, {}, "regress", "y", ROWS[:, None] / 4),
        (ROWS % 3, {}, "classify", "0 1 2", ROWS % 3),
        (ROWS % 3, {"task": "regress"}, "regress", "y", ROWS[:, None] % 3),
        (ROWS % 2, {"task": "multilabel"}, "multilabel", "0 1", np.eye(2)[ROWS % 2]),
        ([["a b"], ["a b", "c"]] * 100, {}, "multilabel", "a b c", [[1, 0], [1, 1]] * 100),
    ],
)
def test_arrays_give_each_task(labels, keys, task, classes, expected):
    data = dataset_of((IMAGES, labels), net(validation=0, **keys))
    assert (data.task, " ".join(data.classes)) == (task, classes)
    assert np.array_equal(data.train.labels, expected)
    assert data.train.labels.dtype.kind == {"classify": "i", "multilabel": "b"}.get(task, "f")


def test_the_training_split_of_an_npz_decides_the_task(tmp_path):
    np.savez(tmp_path / "d.npz", x=IMAGES[2:], y=FLAGS[2:], x_test=IMAGES[:2], y_test=np.eye(3)[:2])
    assert dataset_of(tmp_path / "d.npz", net()).test.labels.tolist() == [[1, 0, 0], [0, 1, 0]]


def test_rare_labels_and_all_ranges_are_on_both_sides():
    data = dataset_of((IMAGES, FLAGS), net())
    assert data.validation.targets.counts()[2] == 1 and 19 <= len(data.validation) <= 22
    data = dataset_of((IMAGES, NUMBERS), net())
    assert np.bincount(data.validation.labels[:, 0].astype(int) // 10).tolist() == [2] * 10


@pytest.mark.parametrize(("labels", "task"), [(FLAGS, "multilabel"), (NUMBERS, "regress")])
def test_a_run_finds_its_split_again_and_notices_changed_targets(labels, task):
    twice = np.concatenate([IMAGES, IMAGES]), np.concatenate([labels, labels])
    data, options = dataset_of(twice, net()), net(task=task)
    assert set(data.validation.rows % 200).isdisjoint(data.train.rows % 200)
    assert not dataset_of(twice, options, division=data.division).changes_since(data.fingerprint())
    assert np.array_equal(
        split_of(twice, options, classes=data.classes[::-1]).labels, twice[1][:, ::-1]
    )
    twice[1][0, 0] = not twice[1][0, 0]
    assert dataset_of(twice, options, division=data.division).changes_since(data.fingerprint())


def test_a_classifier_is_not_tested_on_several_labels():
    with pytest.raises(DarkpyError, match="one-hot"):
        split_of((IMAGES, FLAGS), net(task="classify"))


@pytest.mark.parametrize("mix", ["mixup", "cutmix", "mosaic"])
def test_numbers_are_mixed_as_the_pixels_are(mix):
    greys = np.broadcast_to(ROWS[:, None, None, None], IMAGES.shape).astype(np.uint8)
    options = net(batch=32, validation=0, task="regress", **{mix: 1})
    images, rows, labels = Batches(dataset_of((greys, ROWS), options).train, options, 0).get(1)
    assert (labels % 1).any()
    assert abs(images[rows].mean(axis=(1, 2, 3)) - labels[:, 0]).max() <= 0.5


def test_balance_draws_a_rare_label_often():
    options = net(batch=200, validation=0, balance=1)
    labels = Batches(dataset_of((IMAGES, FLAGS), options).train, options, 0).get(1)[2]
    assert labels.shape == (200, 3) and labels[:, 2].sum() == 50


def test_copies_in_the_users_validation_split_do_not_count(tmp_path, caplog):
    fill(tmp_path, {"train/a": 4, "train/b": 4, "val/a": 1, "val/b": 1})
    save(tmp_path / "val/a/copy.png", noise(1))
    data = dataset_of(tmp_path, net())
    assert data.validation.names == ["val/a/0.png", "val/b/0.png"]
    assert "left out 1 of the 3 validation images" in caplog.text
    assert dataset_of(tmp_path, net(), division=data.division).fingerprint() == data.fingerprint()
    assert data.division == Division(left_out=["val/a/copy.png"], own_validation=True)


@pytest.mark.parametrize(("keys", "held"), [({}, 2), ({"validation": 0}, 0)])
def test_a_validation_split_of_copies_alone_is_none(tmp_path, keys, held):
    for split in ("train", "val"):
        fill(tmp_path / split, {"a": 10, "b": 10})
    data = dataset_of(tmp_path, net(**keys))
    assert (len(data.train), len(data.validation or ())) == (20 - held, held)
    again = dataset_of(tmp_path, net(**keys), division=data.division)
    assert again.fingerprint() == data.fingerprint()
