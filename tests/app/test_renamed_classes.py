"""After classes are renamed in labels.txt, test data may have the old names or the new."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from test_resume import outcome

import darkpy
from darkpy import DarkpyError

OLD = ["across", "block", "down"]
NEW, SWAPPED = ["wide", "block", "tall"], ["down", "block", "across"]


@pytest.fixture
def run(project, shapes):
    shutil.copytree(shapes / "train", "data")
    return darkpy.train("tiny", "data", quiet=True).path


def rename_labels(run, new):
    (run / "labels.txt").write_text("\n".join(new))


def rename_folders(data, new):
    for number, name in enumerate(OLD):
        Path(data, name).rename(Path(data, str(number)))
    for number, name in enumerate(new):
        Path(data, str(number)).rename(Path(data, name))


def test_testing(run, shapes):
    own, fresh = darkpy.test(run), darkpy.test(run, shapes / "test")
    rename_labels(run, NEW)
    results = [darkpy.test(run)]
    rename_folders("data", NEW)
    results += [darkpy.test(run), darkpy.test(run, shutil.copytree("data", "moved"))]
    for result in results:
        assert result.names == NEW
        np.testing.assert_array_equal(result.confusion, own.confusion)
    rename_folders(shutil.copytree(shapes / "test", "fresh"), NEW)
    np.testing.assert_array_equal(darkpy.test(run, "fresh").confusion, fresh.confusion)


def test_data_is_not_tested_under_swapped_names(run):
    rename_labels(run, SWAPPED)
    assert darkpy.load(run).labels == SWAPPED
    with pytest.raises(DarkpyError, match="renamed to another's old name"):
        darkpy.test(run)


@pytest.mark.parametrize("new", [NEW, SWAPPED])
def test_resuming_is_exact_on_the_data_as_it_was(run, new):
    untouched = shutil.copytree(run, "untouched")
    expected = outcome(darkpy.resume(untouched, overrides={"epochs": 6}))
    rename_labels(run, new)
    assert outcome(darkpy.resume(run, overrides={"epochs": 6})) == expected
    assert darkpy.load(run).labels == new
    rename_folders("data", new)
    with pytest.raises(DarkpyError, match="the data has changed"):
        darkpy.resume(run, overrides={"epochs": 7})


@pytest.mark.parametrize("new", [NEW, SWAPPED])
def test_a_new_run_keeps_each_classes_row_of_the_head(run, new):
    def rows(model):
        net = darkpy.load(model)
        return dict(zip(net.labels, net.layers[-2].params["weights"].values.tolist()))

    before, unmoved = rows(run), {"max_batches": 1, "learning_rate": 0}
    rename_labels(run, new)
    assert rows(darkpy.train("tiny", "data", weights=run, overrides=unmoved)) == before
    rename_folders("data", new)
    assert rows(darkpy.train("tiny", "data", weights=run, overrides=unmoved)) == rows(run)


def test_classifier_valid(cli, run, shapes):
    new, expected = ["wide", "block", "tall"], darkpy.test(run, shapes / "test").headline
    rename_labels(run, new)
    rename_folders(shutil.copytree(shapes / "test", "fresh"), new)
    Path("s.data").write_text("valid=valid.list\nlabels=labels.list\n")
    for data, labels in [(shapes / "test", OLD), (Path("fresh"), sorted(new))]:
        Path("valid.list").write_text("\n".join(map(str, data.glob("*/*.png"))))
        Path("labels.list").write_text("\n".join(labels))
        done = cli("classifier", "valid", "s.data", "cfg/tiny.cfg", run)
        assert expected.replace("test", "validation") in done.stdout


def test_a_list_whose_labels_are_in_the_file_names(project, shapes):
    def write_list(names):
        paths = [
            shutil.copy(shapes / f"train/{old}/{number}.png", f"{new}_{number}.png")
            for number in range(10)
            for old, new in zip(OLD, names)
        ]
        Path("train.list").write_text("\n".join(paths))
        Path("labels.list").write_text("\n".join(names))

    Path("s.data").write_text("train=train.list\nlabels=labels.list\n")
    write_list(OLD)
    run = darkpy.train("tiny", "s.data", quiet=True).path
    before = darkpy.test(run).loss
    rename_labels(run, new := ["wide", "box", "tall"])
    write_list(new)
    assert darkpy.test(run).loss == pytest.approx(before)


def test_a_wrong_number_of_names_is_refused_and_kept(trained):
    rename_labels(trained, ["one", "two"])
    for use in (darkpy.load, lambda run: darkpy.resume(run, overrides={"epochs": 5})):
        with pytest.raises(DarkpyError, match="2 names, but the run has 3"):
            use(trained)
    assert (trained / "labels.txt").read_text() == "one\ntwo"
