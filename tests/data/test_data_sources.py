"""Class folders, tables, arrays and Darknet's lists."""

import os
from contextlib import suppress

import numpy as np
import pytest
from data_helpers import (
    class_names,
    class_of,
    dataset_of,
    everything,
    fill,
    listings_of,
    net,
    noise,
    read_for_model,
    save,
    split_of,
)
from hypothesis import given
from hypothesis import strategies as st

from darkpy.data.formats.darknet import match_labels, read_data_file
from darkpy.errors import DarkpyError

ALL = net(validation=0)


def test_class_folders_with_clutter_and_odd_names(tmp_path):
    fill(tmp_path, {"猫 #1": 1, "é=b/deep/er": 1, ".ipynb_checkpoints": 1, "__MACOSX/x": 1})
    for name in [".DS_Store", "notes.txt", "猫 #1/Thumbs.db", "猫 #1/._0.png", "猫 #1/notes.txt"]:
        (tmp_path / name).write_bytes(b"clutter")
    data = dataset_of(tmp_path, ALL)
    assert class_of(data) == {"猫 #1/0.png": "猫 #1", "é=b/deep/er/0.png": "é=b"}
    assert data.train.unreadable == []


@pytest.mark.parametrize("validation", ["val", "Valid", "VALIDATION"])
def test_split_folders_keep_the_training_splits_numbers(tmp_path, validation):
    fill(tmp_path, {"Train/a": 3, "Train/b": 3, "Train/c": 3, f"{validation}/c": 2, "TEST/b": 1})
    data = dataset_of(tmp_path, net())
    assert len(data.train) == 9 and data.division.held_out == []
    assert data.validation.labels.tolist() == [2, 2] and data.test.labels.tolist() == [1]
    assert split_of(tmp_path, net(), "test", data.classes).labels.tolist() == [1]


def test_train_may_be_a_vehicle(tmp_path):
    assert class_names(fill(tmp_path, {"car": 1, "train": 1})) == ["car", "train"]


def test_numbered_classes_are_in_numerical_order(tmp_path):
    assert class_names(fill(tmp_path, {"10": 1, "2": 1})) == ["2", "10"]


def test_an_unlabelled_test_folder_is_left_out(tmp_path, caplog):
    data = dataset_of(fill(tmp_path, {"set/train/a": 2, "set/train/b": 2, "set/test": 2}), ALL)
    assert data.test is None and data.classes == ["a", "b"] and "left out" in caplog.text


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege on Windows")
def test_a_link_that_loops(tmp_path):
    fill(tmp_path, {"a": 1, "b": 1})
    (tmp_path / "a" / "again").symlink_to(tmp_path / "a")
    assert len(dataset_of(tmp_path, ALL).train) == 2


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"a": 3}, "only one class"),
        ({"a": 3, "b": 3, "c": 0}, "no readable images:\n  c"),
        ({"train/a": 2, "train/b": 2, "test/a": 1, "test/z": 1}, "training split lacks:\n  z"),
        ({"train/a": 2, "train/b": 2, "val/a": 1, "valid/a": 1}, "both the validation"),
        ({"test/a": 2, "test/b": 2}, "no training images"),
        ({"": 2}, "no class folders"),
    ],
)
def test_faulty_folders(tmp_path, counts, message):
    for folder in counts:
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    with pytest.raises(DarkpyError, match=message):
        dataset_of(fill(tmp_path, counts), net())


@pytest.mark.parametrize(
    "text",
    [
        "a/0.png,cat\nb c/0.png,é dog\n",
        "\ufeffpath;label\r\n\r\na\\0.png;cat \r\nb c\\0.png;é dog",
        "Label\tFile\ncat\ta/0.png\né dog\tb c/0.png\n",
        'My photos, 2024\n\nid,file,breed\n1,a/0.png,cat\n2, "b c/0.png", "é dog"\n,,\n',
        "file,size,class\na/0.png,big,cat\nb c/0.png,small,é dog\n",
    ],
)
def test_tables_of_paths(tmp_path, text):
    fill(tmp_path, {"a": 1, "b c": 1})
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert class_of(dataset_of(tmp_path / "t.csv", ALL)) == {
        "a/0.png": "cat",
        "b c/0.png": "é dog",
    }


def test_an_accent_may_be_composed_or_not(tmp_path):
    (tmp_path / "t.csv").write_bytes("0.png,\xe9\n1.png,e\u0301".encode())
    assert class_names(tmp_path / "t.csv") == ["\xe9"]


def test_a_table_with_a_split_column(tmp_path):
    fill(tmp_path, {"": 3})
    (tmp_path / "t.csv").write_text("path,label,split\n0.png,a,train\n1.png,b,train\n2.png,b,Test")
    assert class_of(dataset_of(tmp_path / "t.csv", ALL), "test") == {"2.png": "b"}


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("form", ["kaggle", "bare", "label last", "floats"])
def test_tables_of_pixels(tmp_path, delimiter, form):
    images, headings = noise(0, (4, 40)), [f"pixel{i}" for i in range(40)]
    table = np.column_stack([[7, 10, 7, 2], images / 255 if form == "floats" else images])
    if form == "label last":
        table = np.roll(table, -1, axis=1)
    header = {"kaggle": ["label", *headings], "label last": [*headings, "label"]}.get(form, [])
    number = "%.18e" if form == "floats" else "%d"
    np.savetxt(
        tmp_path / "t.csv", table, number, delimiter, header=delimiter.join(header), comments=""
    )
    data = dataset_of(tmp_path / "t.csv", net(height=5, channels=1, validation=0))
    assert np.array_equal(everything(data.train).reshape(4, 40), images)
    assert data.classes == ["2", "7", "10"] and data.train.labels.tolist() == [1, 2, 1, 0]


def test_numbered_pixel_columns_in_any_order_among_others(tmp_path):
    images = noise(0, (3, 64))
    lines = [["id", *(f"px{i}" for i in range(63, -1, -1)), "label", "split", "note"]]
    for i, split in enumerate(["train", "train", "test"]):
        lines.append([i, *images[i, ::-1], "ab"[i % 2], split, "checked"])
    (tmp_path / "t.csv").write_text("\n".join(",".join(map(str, line)) for line in lines))
    data = dataset_of(tmp_path / "t.csv", net(channels=1, validation=0))
    assert np.array_equal(everything(data.train).reshape(2, 64), images[:2])
    assert np.array_equal(everything(data.test).ravel(), images[2])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no rows of pictures"),
        (b"0.png,a,x\n1.png,b,y", "which column"),
        (b"0.png,a\n1.png,", "t.csv:2: the row has no label"),
        (b"0.png,a\n1.png,#N/A", "t.csv:2: the row has no label"),
        (b"0.png,cat\n1.png,Cat", "both `cat` and `Cat`"),
        (b"path,label\n0.png,a\n1.png,b,c", "t.csv:3: the row has more"),
        (b"x.png,a\ny.png,b", "no image .* can be read"),
        (b"1" + b",0" * 64 + b"\n2" + b",0" * 63, "t.csv:2: 64 cells"),
        (b"1" + b",0" * 64 + b"\n2,x" + b",0" * 63, "t.csv:2: a pixel is not a number"),
        (b"1" + b",0" * 60 + b"\n2" + b",0" * 60, "neither a square"),
        (b"pixel0," * 63 + b"pixel63\n" + b"0," * 63 + b"0", "no labels"),
    ],
    ids=range(11),
)
def test_faulty_tables(tmp_path, content, message):
    (fill(tmp_path, {"": 2}) / "t.csv").write_bytes(content)
    with pytest.raises(DarkpyError, match=message):
        dataset_of(tmp_path / "t.csv", ALL)


IMAGES, LABELS = noise(0, (6, 8, 8, 3)), np.array([0, 1, 2, 0, 1, 2])


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (IMAGES, LABELS[:, None]),
        (IMAGES / 255, np.eye(3)[LABELS]),
        (IMAGES.astype(np.float32), np.array(["a", "b", "c"])[LABELS]),
        (IMAGES.astype(np.int64), np.array([b"a", b"b", b"c"])[LABELS]),
        (IMAGES.transpose(0, 3, 1, 2), LABELS.astype(float)),
    ],
)
def test_arrays_and_npz(tmp_path, images, labels):
    np.savez(
        tmp_path / "d.npz", x_train=images, y_train=labels, x_test=images[1:], y_test=labels[1:]
    )
    from_file = dataset_of(tmp_path / "d.npz", ALL)
    for data in (from_file, dataset_of((images, labels), ALL)):
        assert np.array_equal(everything(data.train), IMAGES)
        assert np.array_equal(data.train.labels, LABELS) and data.classes[1] in ("1", "b")
    assert np.array_equal(from_file.test.labels, LABELS[1:])


def test_fine_floats_keep_their_precision():
    images = np.random.default_rng(0).random((6, 8, 8, 3)) / 100
    assert abs(everything(dataset_of((images, LABELS), ALL).train) / 65535 - images).max() < 1e-5


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x_train": IMAGES, "y_train": LABELS.astype(object)}, "not of Python objects"),
        ({"x_train": IMAGES, "other": LABELS}, "needs x_train and y_train"),
        ({"x_train": IMAGES - 128.0, "y_train": LABELS}, "unnormalised"),
        ({"x_train": IMAGES / 250, "y_train": LABELS}, "to 1.02"),
        ({"x_train": IMAGES * np.nan, "y_train": LABELS}, "nan"),
        ({"x_train": IMAGES, "y_train": LABELS[:5]}, "6 images but 5 labels"),
        ({"x_train": IMAGES, "y_train": LABELS * np.nan}, "#0: the row has no label"),
        ({"x_train": IMAGES, "y_train": np.full((6, 2), 0.5)}, "never vary"),
    ],
)
def test_faulty_npz(tmp_path, arrays, message):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(DarkpyError, match=message):
        dataset_of(tmp_path / "d.npz", ALL)


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (
            "rain sun",
            {"train/1_sun.jpg": "sun", "train/rain2.jpg": "rain", "train/3.jpg": ""},
        ),
        ("person noperson", {"d/1_noperson.jpg": "noperson", "d/person_1.jpg": "person"}),
        ("person no_person", {"d/no_person_1.jpg": "no_person", "d/NoPerson/1.jpg": "no_person"}),
        ("c1 c10", {"d/t_001_c10.png": "c10", "d/t_010_c1.png": "c1", "d/c100.png": "c1 c10"}),
        ("cat dog", {"cats_dogs/dog.1.jpg": "dog", "cats_dogs/Cat2.jpg": "cat", "cats_dogs/3": ""}),
        ("cat dog", {"d/cat/dog.jpg": "cat", "d/dogs/1.jpg": "dog", "d/cat_dog.jpg": "cat dog"}),
        ("cat dog", {"/home/cat/d/dog1.jpg": "dog", "/home/cat/d/1.jpg": ""}),
        ("cat dog", {"d/cat/dog.jpg": "dog", "d/cat/2.jpg": ""}),
        ("cat dog", {"d/cat/cat1.jpg": "cat", "d/cat/2.jpg": "cat"}),
        ("cat dog", {"d/acat7.jpg": "cat", "d/bigdogs.jpg": "dog"}),
        ("0-9 9-15", {"d/0_9-15.jpg": "9-15", "d/9_0-9.jpg": "0-9"}),
        ("person noperson", {"d/NoPerson_3.jpg": "noperson", "d/no-person/5.jpg": "noperson"}),
        ("c1 c10", {"d/c1_0.png": "c1", "d/c_10_1.png": "c10"}),
        ("cat dog", {"d/cats/dog_toy.jpg": "cat", "d/my_cats/dog.jpg": "cat dog"}),
        ("cat dog", {"d/cats_dogs/dog.jpg": "dog", "d/my_cats/cat_and_dog.jpg": "cat"}),
        ("0 1", {"class_0/1.jpg": "0 1", "class_1/1.jpg": "1", "class_1/7.jpg": "1"}),
        ("face noface", {"d/faces/1_noface.jpg": "noface", "d/faces/2_face.jpg": "face"}),
        ("a A", {"d/1_a.png": "a", "d/2_A.png": "A", "d/A/3.png": "A"}),
        ("n0144 猫", {"d/n0144_1.JPEG": "n0144", "d/猫1.jpg": "猫"}),
    ],
)
def test_labels_are_those_that_a_person_would_give(classes, expected):
    found = match_labels(list(expected), classes.split(), [])
    assert [" ".join(labels) for labels in found] == list(expected.values())


@pytest.fixture
def project(tmp_path, monkeypatch):
    for seed, name in enumerate(["rain #1", "rain=2", "sun 1", "sun 2"]):
        save(tmp_path / "data" / "train" / f"{name}.png", noise(seed))
    files = {
        "data/train.list": "data/train/rain #1.png \n\ntrain\\sun 1.png\ndata\\train\\sun 2.png",
        "data/valid.list": "train/rain=2.png\n",
        "data/labels.list": "sun\nrain \n\nsnow\n",
        "data/names.list": "Sunny day\nRainy day\n",
        "data/w.data": "Classes = 2 # why\ntrain = data/train.list\nvalid=data\\valid.list\n"
        "test=none.list\nlabels=labels.list\nnames=data/names.list\nbackup=my #1\ntop=2",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "data" / "w.data"


@pytest.mark.parametrize("folder", [".", "data/train"])
def test_a_darknet_project_from_any_folder(project, monkeypatch, folder):
    monkeypatch.chdir(folder)
    data = dataset_of(project, net())
    assert data.classes == ["sun", "rain"] and data.train.labels.tolist() == [1, 0, 0]
    assert class_of(data, "validation") == {"train/rain=2.png": "rain"} and data.test is None
    assert read_data_file(project).names == ["Sunny day", "Rainy day"]


def test_files_that_darknet_would_not_open_need_not_be_usable(project, caplog):
    (project.parent / "names.list").unlink()
    (project.parent / "none.list").write_text("gone/sun.png")
    data = dataset_of(project.rename(project.with_suffix(".dataset")), net())
    assert data.test is None and "none of its images" in caplog.text
    assert read_data_file(project.with_suffix(".dataset")).names == ["sun", "rain"]


def test_names_may_repeat_where_no_list_is_matched_with_them(project):
    (project.parent / "names.list").write_text("crane\ncrane\n")
    project.write_text("names=names.list")
    assert read_data_file(project).names == ["crane", "crane"]


def test_validating_needs_no_training_list(project):
    (project.parent / "train.list").unlink()
    assert read_for_model(project, ["sun", "rain"])["validation"].labels.tolist() == [1]


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        (
            "train.list",
            "x/1.png\nx/sun_rain.png",
            "x/1.png: no label\n  x/sun_rain.png: rain or sun",
        ),
        ("train.list", "\n", "is empty"),
        ("labels.list", "sun\n", "1 names for 2 classes"),
        ("labels.list", "sun\nsun", "twice"),
        ("w.data", "lables=x", "w.data:1(?s:.*)did you mean `labels`"),
        ("w.data", "labels=labels.list\ntree=x", "label trees"),
        ("w.data", "labels=labels.list\ntrain=gone.list", "w.data:2: error: there is no file"),
    ],
)
def test_faulty_darknet_projects(project, file, text, message):
    (project.parent / file).write_text(text)
    with pytest.raises(DarkpyError, match=message):
        dataset_of(project, net())


@pytest.mark.parametrize("file", ["w.data", "train.list", "labels.list", "t.csv"])
def test_any_text_gives_a_result_or_a_clear_error(project, file):
    words = ["classes", "labels=labels.list", "train", "sun", ".png", "label", "0," * 20, "1e9"]
    pieces = st.sampled_from([*words, *'=\n,;"/\\ #-2\0~é'])

    @given(st.lists(pieces, max_size=20).map("".join))
    def check(text):
        (project.parent / file).write_text(text, encoding="utf-8")
        with suppress(DarkpyError):
            for one in listings_of(project.parent / file if file == "t.csv" else project).values():
                assert len(one.images) == len(one.labels)

    check()


def test_runs_and_cfgs_among_the_class_folders_are_no_classes(tmp_path):
    fill(tmp_path, {"a": 2, "b": 2})
    for file in ("weights/small/model.cfg", "cfg/mine.cfg", "out/model.cfg"):
        (tmp_path / file).parent.mkdir(parents=True)
        (tmp_path / file).touch()
    assert class_names(tmp_path) == ["a", "b"]
