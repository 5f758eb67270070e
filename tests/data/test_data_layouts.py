"""Folders, archives and tables as people lay them out, and what `darkpy data` says of them."""

import gzip
import json
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from data_helpers import (
    dataset_of,
    everything,
    idx_bytes,
    net,
    noise,
    read_for_model,
    save,
)

from darkpy.cli.data import survey
from darkpy.data.discover import find_plan, open_source
from darkpy.data.plan import Keys, Plan
from darkpy.errors import DarkpyError, silent
from darkpy.model.migration import DESCRIPTION_KEY, upgraded_description


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(paths):
    """Pictures at `paths`, where * stands for 1, 2 and 3, and % for both ant and bee."""
    patterns = [p.replace("%", insect) for p in paths.split() for insect in ("ant", "bee")]
    names = dict.fromkeys(p.replace("*", number) for p in patterns for number in "123")
    for seed, name in enumerate(names):
        save(Path("d", name), noise(seed))


def write(path, text, encoding="utf-8"):
    Path("d", path).parent.mkdir(parents=True, exist_ok=True)
    Path("d", path).write_text(text.replace(" / ", "\n"), encoding=encoding)


def read(source="d", **keys):
    """As in `train ant 3 bee 3, test ant 1`, after the task unless that is classify."""
    found = survey(source, net(**keys), silent)[0]
    splits = [
        " ".join([name, *(f"{c} {n}" for c, n in split["counts"].items() if n)])
        for name, split in found["splits"].items()
    ]
    return f"{found['task']}: ".removeprefix("classify: ") + ", ".join(splits)


TRAIN, VALID, TEST = (f"{split} ant 3 bee 3" for split in ("train", "validation", "test"))
LAYOUTS = [  # the files, what they are read as, and how many images are left out
    ("training_set/%/*.png test_set/%/*.png", f"{TRAIN}, {TEST}", 0),
    ("trainset/%/*.png val2017/%/*.png testData/%/*.png", f"{TRAIN}, {VALID}, {TEST}", 0),
    (
        "x/y/a_train/a_train/%/*.png x/y/a_test/a_test/%/*.png x/y/a_pred/*.png",
        f"{TRAIN}, {TEST}",
        3,
    ),
    ("train/%/*.png eval/%/*.png", f"{TRAIN}, {VALID}", 0),
    ("train/%/*.png train_extra/%/*.png val/%/*.png", f"{TRAIN}, {VALID}", 6),
    ("%/train/*.png %/test/*.png", f"{TRAIN}, {TEST}", 0),
    ("train/%/*.png test1/*.png", TRAIN, 3),
    ("train/%/*.png val/%/*.png test/unknown/*.png", f"{TRAIN}, {VALID}", 3),
    ("train/%/*.png test/ant/*.png", f"{TRAIN}, test ant 3", 0),
    ("photos/%/*.png cover.png", TRAIN, 1),
    ("my_test_photos/%/*.png", TRAIN, 0),
    ("%/*.png again/%/*.png", TRAIN, 6),
    ("mask/*.png no_mask/*.png", "train mask 3 no_mask 3", 0),
    ("night_train/*.png toy_train/*.png", "train night_train 3 toy_train 3", 0),
    ("%/nest*/1.png", TRAIN, 0),
    ("all/train/%/*.png all/test/%/*.png samples/*.png", f"{TRAIN}, {TEST}", 3),
    ("%/*.png test_tube/1.png toy_train/1.png", f"{TRAIN} test_tube 1 toy_train 1", 0),
    ("%.*.png", TRAIN, 0),
    ("train/%.*.png test1/*.png", TRAIN, 3),
]


@pytest.mark.parametrize(("paths", "expected", "left_out"), LAYOUTS)
@pytest.mark.parametrize("packed", ["", "zip", "gztar"])
def test_layouts(paths, expected, left_out, packed):
    make(paths)
    source = shutil.make_archive("packed", packed, "d") if packed else "d"
    assert read(source) == expected
    reported = survey(source, net(), silent)[0]["left_out"]
    assert sum(int(entry["what"].split()[0]) for entry in reported) == left_out


@pytest.mark.parametrize(
    ("paths", "label", "expected"),
    [
        ("may/%/*.png june/%/*.png", "subfolder", "train ant 6 bee 6"),
        ("may/%/*.png june/%/*.png", "folder", "train june 6 may 6"),
        ("may/%/*.png june/%/*.png july/ant/*.png", "subfolder", "train ant 9 bee 6"),
        ("all/%/*.png docs/1.png", "folder", "train all 6 docs 1"),
        (
            "a/train/%/1.png a/test/%/1.png b/train/%/1.png b/test/%/1.png",
            "folder",
            "train a 2 b 2, test a 2 b 2",
        ),
        ("B52_*.png B17_*.png F16_*.png", "^...", "train B17 3 B52 3 F16 3"),
        ("train_*.png test_*.png", "^[a-z]+", "train test 3 train 3"),
        ("part1/%.*.png part2/%.*.png", "name", "train ant 6 bee 6"),
        ("%/*.png test/*.png", "folder", "train ant 3 bee 3 test 3"),
        ("train/%/*.png car/*.png", "folder", "train car 3 train 6"),
        ("4_*.png 7_*.png", r"^(\d+)_", "train 4 3 7 3"),
        ("IMG_*.png DSC_*.png", "^...", "train DSC 3 IMG 3"),
    ],
)
def test_a_layout_in_doubt_is_refused_with_the_key_that_chooses(paths, label, expected):
    make(paths)
    with pytest.raises(DarkpyError, match="label="):
        read()
    assert read(label=label) == expected


@pytest.mark.parametrize(
    "paths",
    [
        "%/images/*.png %/masks/*.png",
        "images/%/*.png masks/%/*.png",
        "%/*.png %/*_mask.png",
    ],
)
def test_classes_with_masks_are_read_once_the_task_is_named(paths):
    make(paths)
    with pytest.raises(DarkpyError, match=r"(?s)masks.*--set task=classify"):
        read()
    assert read(task="classify") == TRAIN


def test_names_that_a_person_or_a_file_manager_changed():
    make("%_*.png")
    save(Path("d/ant_1 - Copy.png"), noise(9))
    assert read() == "train ant 4 bee 3"
    make("Ant_7.png")
    with pytest.raises(DarkpyError, match="both `Ant` and `ant`"):
        read()


def test_lists_divide_class_folders_as_in_food_101():
    make("images/%/*.png")
    write("meta/test.txt", "ant/1 / bee/2")
    write("meta/classes.txt", "ant / bee")
    assert read() == "train ant 2 bee 2, test ant 1 bee 1"
    write("meta/train.txt", "ant/2 / ant/3 / bee/1")
    write("meta/train.json", json.dumps({"ant": ["ant/2", "ant/3"], "bee": ["bee/1"]}))
    assert read() == "train ant 2 bee 1, test ant 1 bee 1"
    assert "images/bee/3.png" in str(survey("d", net(), silent)[0]["left_out"])
    assert read(label="folder") == TRAIN
    from_before_plans = Plan(task="classify", classes=["ant", "bee"])
    assert list(find_plan(open_source("d"), Keys(), from_before_plans, is_own=True).splits) == [
        "train"
    ]


def test_a_list_that_cannot_divide_class_folders_is_refused_until_a_key_leaves_it_out():
    make("%/*.png")
    write("meta/test.txt", "1.png / 2.png")
    with pytest.raises(DarkpyError, match="meta/test.txt"):
        read()
    (unread,) = survey("d", net(label="folder"), silent)[0]["left_out"]
    assert "meta/test.txt" in unread["what"]


def test_a_stored_run_reads_its_data_as_it_began():
    make("%/day/*.png %/night/*.png")
    assert read_for_model("d", ["ant", "bee"])["train"].classes == ["ant", "bee"]


def test_a_model_is_tested_on_one_of_its_classes():
    make("bee/tom_*.png bee/ann_*.png")
    assert read_for_model("d", ["ant", "bee"])["train"].classes == ["bee"]


def test_a_model_is_tested_on_data_that_its_keys_were_not_set_for():
    make("%/*.png")
    assert len(read_for_model("d", ["ant", "bee"], label="breed", images="gone")["train"]) == 6


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege on Windows")
def test_links_to_a_parent_and_to_themselves():
    make("%/*.png")
    Path("d/ant/parent").symlink_to("..")
    Path("d/bee/self").symlink_to("self")
    assert read() == TRAIN


def test_an_archive_gives_what_its_folder_gives():
    make("%/*.png")
    folder, packed = (
        dataset_of(s, net()) for s in ("d", shutil.make_archive("p", "zip", ".", "d"))
    )
    assert (folder.fingerprint(), folder.division) == (packed.fingerprint(), packed.division)
    save(Path("d/ant/1.png"), noise(99))
    assert dataset_of(shutil.make_archive("p", "zip", ".", "d"), net()).changes_since(
        folder.fingerprint()
    )


def test_bad_zips():
    with zipfile.ZipFile("p.zip", "w") as archive:
        archive.writestr("../ant/1.png", "")
    with pytest.raises(DarkpyError, match="outside its own folder"):
        read("p.zip")
    Path("p.zip").write_bytes(b"<html>")
    with pytest.raises(DarkpyError, match="cannot read"):
        read("p.zip")


@pytest.mark.parametrize("packed", ["", "zip"])
def test_emnist_is_turned_the_right_way_wherever_it_lies(packed):
    Path("d/raw").mkdir(parents=True)
    stored = noise(0, (4, 8, 8))
    for kind, array in {"images-idx3": stored, "labels-idx1": np.arange(4) % 2}.items():
        Path(f"d/raw/emnist-digits-train-{kind}-ubyte.gz").write_bytes(
            gzip.compress(idx_bytes(array))
        )
    source = shutil.make_archive("packed", packed, "d") if packed else "d"
    train = dataset_of(source, net(channels=1, validation=0)).train
    assert np.array_equal(everything(train)[..., 0], stored.transpose(0, 2, 1))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_darknets_files_in_other_encodings_and_under_another_suffix(encoding):
    make("%_*.png")
    write("all.list", "\r\n".join(sorted(os.listdir("d"))), encoding)
    write("names.list", "ant / bee", encoding)
    write("insects.txt", "# é / train=all.list / labels=names.list", encoding)
    assert read("d/insects.txt") == TRAIN


def test_a_folder_that_a_list_shares_is_a_label_only_where_classes_have_folders():
    make("ant/%_*.png ant/7.png %/*.png")
    write("names.list", "ant / bee")
    write("test.list", "ant/7.png")
    write("my.data", "train=train.list / test=test.list / labels=names.list")
    write("train.list", "ant/ant_1.png / ant/bee_1.png")
    assert read("d/my.data") == "train ant 1 bee 1"
    write("train.list", "ant/1.png / bee/1.png")
    assert read("d/my.data") == "train ant 1 bee 1, test ant 1"


AB_TEST, AB_VALID = (f"train a 1 b 1, {split} a 1" for split in ("test", "validation"))
AB = "train ant 2 bee 1"
TABLES = [
    ("id,breed / 1,ant / 2,bee / 3,ant", AB),
    (",id,kind / 0,1,ant / 1,2,bee / 2,3,ant", AB),
    ("/home/x/pics/1.png,ant / /home/x/pics/2.png,bee / /home/x/pics/3.png,ant", AB),
    ("File;Width;Height;ClassId / 1.png;8;9;4 / 2.png;9;8;4 / 3.png;7;7;0", "train 0 1 4 2"),
    ("file,code,insect / 1.png,0,ant / 2.png,1,bee / 3.png,0,ant", AB),
    ("file, ant, bee, wasp / 1.png, 1, 0, 0 / 2.png, 0, 1, 0 / 3.png, 1, 0, 0", AB),
    ("file,x,y / 1.png,1.0,0.0 / 2.png,0.0,1.0 / 3.png,1.0,0.0", "train x 2 y 1"),
    ("1.png,1 / 2.png,0 / 3.png,1.0", "train 0 1 1 2"),
    (
        "f,kind,part / 1.png,a,Training / 2.png,b,Training / 3.png,a,dev",
        "train a 1 b 1, validation a 1",
    ),
    (
        "f,kind,is_valid / 1.png,a,False / 2.png,b,False / 3.png,b,True",
        "train a 1 b 1, validation b 1",
    ),
    ("f,label,split / 1.png,a,train / 2.png,b,train / 3.png,,test", "train a 1 b 1"),
    ("f,label,split / 1.png,0,train / 2.png,1,train / 3.png,-1,test", "train 0 1 1 1"),
    ("f,label,is_valid / 1.png,a,N / 2.png,b,N / 3.png,a,Y", AB_VALID),
    ("f,label,is_test / 1.png,a, / 2.png,b, / 3.png,a,x", AB_TEST),
    ("f,label,train,val,test / 1.png,a,1,0,0 / 2.png,b,1,0,0 / 3.png,a,0,0,1", AB_TEST),
    ("f,label,valid,test_result / 1.png,ant,1,ok / 2.png,bee,1,ok / 3.png,ant,1,bad", AB),
    ("f,label,status,set / 1.png,ant,valid,A / 2.png,bee,valid,B / 3.png,ant,valid,B", AB),
    ("f,kind / 1.png,toy train / 2.png,old train", "train old train 1 toy train 1"),
    ("f,car,train / 1.png,1,0 / 2.png,0,1", "train car 1 train 1"),
    ("f,kind,Label,site / 1.png,x,ant,x / 2.png,y,bee,x / 3.png,z,ant,x", AB),
    ("f|label / 1.png|ant / 2.png|bee / 3.png|ant", AB),
    ("f,label / 1.JPG,ant / 2.JPG,bee / 3.JPG,ant", AB),
    ("id,label / 001,ant / 002,bee / 003,ant", AB),
    ("f,ant,bee / 1.png,x,x / 2.png,,x", "multilabel: train ant 1 bee 2"),
    ("f;labels / 1.png;[0, 1, 1] / 2.png;[1, 1, 0]", "multilabel: train 0 1 1 2 2 1"),
    ("f;labels / 1.png;[4, 1] / 2.png;[1, 7]", "multilabel: train 1 2 4 1 7 1"),
    ("f;point / 1.png;[0.5, 1] / 2.png;[2, 0.1]", "regress: train 0 2 1 2"),
    ("f,car,train,bus / 1.png,1,1,0 / 2.png,0,1,1", "multilabel: train car 1 train 2 bus 1"),
    ("f,tags / 1.png,a b / 2.png,c b / 3.png,", "multilabel: train a 1 b 2 c 1"),
    ("f,label / 1.png,a|b / 2.png,b / 3.png,c", "multilabel: train a 1 b 2 c 1"),
    ("f,label / 1.png,a;b / 2.png,b;c / 3.png,c", "multilabel: train a 1 b 2 c 2"),
    ("f,label / 1.png,a b / 2.png,b / 3.png,a", "multilabel: train a 2 b 2"),
    ("f,label / 1.png,\"['a b', 'c']\" / 2.png,['c']", "multilabel: train a b 1 c 2"),
    ("f,Target / 1.png,16 0 / 2.png,16 / 3.png,0", "multilabel: train 0 2 16 2"),
    ("f,labels / 1.png,red ant / 2.png,big bee", "train big bee 1 red ant 1"),
    ("f,label / 1.png,ant / 2.png,bee / 3.png,ant / ,3 in all", AB),
    ("1.png,a / 2.png,b / 1.png,b", "multilabel: train a 1 b 2"),
    ("1.png,red ant / 2.png,red bee / 3.png,big fly", "train big fly 1 red ant 1 red bee 1"),
    ("1.png,hot dog / 2.png,dog", "train dog 1 hot dog 1"),
    ("f,ant,bee / -,-,- / 1.png,1,0 / 2.png,0,1 / 3.png,1,0 / Total,2,1", AB),
    ("f,tags / 1.png,a\xa0b / 2.png,a b", "multilabel: train a 2 b 2"),
    ("f,grams / 1.png,0.5 / 2.png,2", "regress: train grams 2"),
]


@pytest.mark.parametrize(("text", "expected"), TABLES)
def test_tables_on_their_own_in_a_folder_and_in_a_zip(text, expected):
    make("train_pictures/*.png test_pictures/*.png")
    write("train.csv", text)
    write("sample_submission.csv", "id,label / 1.png,x / 2.png,y")
    assert read("d/train.csv") == read() == read(shutil.make_archive("p", "zip", "d")) == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.txt", "a b/1.png ant / a b/2.png bee / a b/3.png ant"),
        (
            "metadata.jsonl",
            " / ".join(
                json.dumps({"file_name": f"a b/{i}.png", "label": x})
                for i, x in enumerate(["ant", "bee", "ant"], 1)
            ),
        ),
    ],
)
def test_other_kinds_of_table_in_a_splits_folder(name, text):
    for seed in (1, 2, 3):
        save(Path(f"d/train/a b/{seed}.png"), noise(seed))
    write(f"train/{name}", text)
    assert read(f"d/train/{name}") == read() == AB


def test_a_table_labels_the_split_that_has_no_class_folders():
    make("train/%/images/*.png val/images/v*.png test/images/*.png")
    write("val/val_annotations.txt", "v1.png\tant\t0\t5 / v2.png\tant\t3\t7 / v3.png\tbee\t1\t9")
    assert read() == f"{TRAIN}, validation ant 2 bee 1"


def test_tables_in_a_folder_of_their_own_of_which_one_has_no_labels():
    make("photos/a*.png photos/b*.png")
    write("lists/train.csv", "id,site,species / a1,x,ant / a2,y,bee / a3,z,ant")
    write("lists/test.csv", "id,site / b1,x / b2,y")
    assert read() == AB


def test_a_table_that_only_divides_class_folders_is_refused():
    make("%/*.png")
    write("t.csv", "ant/1.png,train / bee/1.png,train / ant/2.png,test")
    with pytest.raises(DarkpyError, match=r"(?s)no labels.*label=folder"):
        read("d/t.csv")


def test_an_old_runs_table_is_not_divided_by_its_pictures_folders():
    make("train/a1.png train/a2.png test/a3.png")
    write("t.csv", "f,label / train/a1.png,a / train/a2.png,b / test/a3.png,a")
    assert read("d/t.csv") == AB_TEST
    old = {"classes": ["a", "b"], "source": "d/t.csv", "fingerprint": {}, "appearance": None}
    old |= {"seen": None, "held_out": []}
    old = {DESCRIPTION_KEY: 1, "is_partial": False, "cfg": "[net]\n", "trained_on": old}
    plan = upgraded_description(old)["trained_on"]["plan"]
    assert len(read_for_model("d/t.csv", **plan)["train"]) == 3


def test_a_models_plan_answers_only_what_it_knows():
    make("*.png")
    write("t.csv", "f,kind,site,mm / 1.png,a,x,1 / 2.png,b,x,5 / 3.png,a,y,2")
    assert read_for_model("d/t.csv", ["a", "b"])["train"].classes == ["a", "b"]
    with pytest.raises(DarkpyError, match="--set label=site"):
        read_for_model("d/t.csv", ["p", "q"])
    write("t.csv", "f,left,right / 1.png,a,b / 2.png,b,b / 3.png,a,a")
    stored = read_for_model("d/t.csv", ["a", "b"], columns={"target": ["right"]})
    assert stored["train"].labels.tolist() == [1, 1, 0]
    with pytest.raises(DarkpyError, match="--set label=right"):
        read_for_model("d/t.csv", ["a", "b"])


def test_every_column_that_is_left_out_is_named():
    make("*.png")
    write("t.csv", "id,f,label,site / 7,1.png,a,x / 8,2.png,b,y / 9,3.png,a,y")
    whats = [entry["what"] for entry in find_plan(open_source("d/t.csv"), net().dataset).left_out]
    assert whats == ["1 column of t.csv (id)", "1 column of t.csv (site)"]


def test_a_folders_table_keeps_the_splits_that_its_pictures_lie_in():
    make("train/a1.png train/a2.png test/a3.png")
    for train, test in [("train/", "test/"), ("", "")]:
        write("metadata.csv", f"f,label / {train}a1.png,a / {train}a2.png,b / {test}a3.png,a")
        assert read() == AB_TEST


def test_a_table_that_agrees_with_the_folders():
    make("train/%/*.png valid/%/*.png")
    rows = [f"{s}/{c}/1.png,{c[0]}" for s in ("train", "valid") for c in ("ant", "bee")]
    write("labels.csv", " / ".join(rows))
    assert read() == f"{TRAIN}, {VALID}"


def test_tables_that_divide_class_folders_are_not_ignored():
    make("%/*.png")
    write("train.txt", "ant/1.png a / bee/1.png b")
    write("test.txt", "ant/2.png a")
    with pytest.raises(DarkpyError, match="--set label=table"):
        read()
    assert read(label=2) == AB_TEST


def test_another_column_of_a_test_table_is_never_its_target():
    make("*.png")
    write("train.csv", "f,price / 1.png,0.5 / 2.png,2")
    write("test.csv", "f,area / 3.png,7.5")
    assert read() == "regress: train price 2"


def test_a_column_of_masks_is_not_the_pictures():
    make("images/*.png masks/*.png")
    write("t.csv", "masks/1.png,images/1.png,a / masks/2.png,images/2.png,b")
    names = dataset_of("d/t.csv", net(validation=0)).train.names
    assert list(names) == ["images/1.png", "images/2.png"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("f,label,is_valid / 1.png,a,FALSCH / 2.png,b,WAHR", "`FALSCH` is not 1 or 0"),
        ("f,label,is_valid / 1.png,a,1 / 2.png,b,1 / 3.png,b,0", "marks most rows"),
        ("f,mm,kg / 1.png,0.5,1.5 / 2.png,1.5,(2.5) / 3.png,2,3.5", r"t.csv:3: `\(2.5\)` in `kg`"),
        ("f;objects / 1.png;[[1, 2], [3, 4]] / 2.png;[[5, 6]]", "nested"),
        ("f,score / 1.png,0.5 / 2.png,1 / 3.png,1.5 / 1.png,NA", "once `NA` is written"),
    ],
)
def test_cells_that_would_be_misread_are_refused(text, message):
    make("*.png")
    write("t.csv", text)
    with pytest.raises(DarkpyError, match=message):
        read("d/t.csv")


def column(heading, cells):
    return " / ".join([f"f,{heading}", *(f"{i}.png,{cell}" for i, cell in enumerate(cells))])


@pytest.mark.parametrize(
    ("text", "keys", "expected"),
    [
        (column("kind,site", ["a,x", "b,x", "a,y"]), {"label": "Site"}, "train x 2 y 1"),
        (column("label", ["a b", "c b", "c b d"]), {"task": "multilabel"}, "multilabel: train a 1"),
        (column("label", ["a b", "a c", "d c"]), {"task": "classify"}, "train a b 1 a c 1 d c 1"),
        (column("label", ["a", "b", "a;b"]), {"task": "multilabel"}, "multilabel: train a 2 b 2"),
        (column("label", ["a", "b"] * 6 + ["a|b"]), {"task": "classify"}, "train a 6 a|b 1 b 6"),
        (column("label,mm", ["a,1", "b,3", "a,2"]), {"label": "label"}, "train a 2 b 1"),
        (column("a,target", ["1,0", "0,1"]), {"label": "a,target"}, "train a 1 target 1"),
        (column("Target", ["16 0", "7"]), {"task": "multilabel"}, "multilabel: train 0 1 7 1 16 1"),
        (column("label", [18, 25, 31] * 4), {"task": "regress"}, "regress: train label 12"),
        (column("label", range(24)), {"task": "regress"}, "regress: train label 24"),
        (column("width,height", ["3,4", "5,9"]), {"label": "width"}, "train 3 1 5 1"),
        (column("class", [1.1, 1.2] * 4), {"task": "classify"}, "train 1.1 4 1.2 4"),
        (column("count", [0, 1, 2, 3] * 6), {"task": "regress"}, "regress: train count 24"),
    ],
)
def test_a_table_in_doubt_is_refused_with_the_key_that_chooses(text, keys, expected):
    for seed in range(24):
        save(Path(f"d/{seed}.png"), noise(seed))
    write("t.csv", text)
    with pytest.raises(DarkpyError, match=f"--set {next(iter(keys))}="):
        read("d/t.csv")
    assert read("d/t.csv", **keys).startswith(expected)


def test_pictures_in_two_folders_and_a_table_at_odds_with_the_folders():
    make("small/*.png large/*.png")
    write("t.csv", "1,ant / 2,bee / 3,ant")
    with pytest.raises(DarkpyError, match="--set images=small"):
        read("d/t.csv")
    assert read("d/t.csv", images="small") == read(images="small") == AB
    write("t.csv", "small/1.png,ant / small/2.png,bee / large/3.png,ant")
    with pytest.raises(DarkpyError, match="(?s)label=table.*label=folder"):
        read()
    assert read(label="2") == AB and read(label="folder") == "train large 3 small 3"


def test_numbers_keep_their_units_whatever_the_decimal_mark():
    make("*.png")
    write("t.csv", "f;mm;kg / 1.png;10,5;-2 / 2.png;1e3;0,25")
    labels = dataset_of("d/t.csv", net(validation=0, label="kg, mm")).train.labels
    assert labels.tolist() == [[-2, 10.5], [0.25, 1000]]
    assert read("d/t.csv") == "regress: train mm 2 kg 2"


@pytest.mark.parametrize("form", ['"1,{:03}.5"', '"1,{:03}"', "{} kg", "${}"])
def test_numbers_that_are_not_plain_are_refused_and_never_classes(form):
    make("*.png")
    write("t.csv", column("price", map(form.format, range(12))))
    with pytest.raises(DarkpyError, match="t.csv:2(?s:.*)as in 1234.5"):
        read("d/t.csv")


def test_pixels_as_one_string_and_with_the_label_last():
    images = noise(0, (6, 64))
    uses = ["Training"] * 4 + ["PublicTest", "PrivateTest"]
    rows = [f"{i % 2},{' '.join(map(str, images[i]))},{use}" for i, use in enumerate(uses)]
    write("t.csv", " / ".join(["mood,pixels,Usage", *rows]))
    assert read("d/t.csv") == "train 0 2 1 2, validation 0 1, test 1 1"
    assert np.array_equal(
        everything(dataset_of("d/t.csv", net(channels=1)).test).ravel(), images[5]
    )
    np.savetxt("d/t.csv", np.column_stack([images, np.arange(6) % 2]), "%d", ",")
    with pytest.raises(DarkpyError, match="--set label=65"):
        read("d/t.csv")
    assert read("d/t.csv", label=65) == "train 0 3 1 3"


@pytest.mark.parametrize("index", [False, True])
def test_pixels_under_bare_numbers(index):
    images = noise(0, (4, 64))
    rows = [["", "label", *range(64)], *([i, "ab"[i % 2], *images[i]] for i in range(4))]
    write("t.csv", " / ".join(",".join(map(str, row[not index :])) for row in rows))
    train = dataset_of("d/t.csv", net(channels=1, validation=0)).train
    assert np.array_equal(everything(train).reshape(4, 64), images)


def test_parquet_shards_with_their_class_names():
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    features = {
        "image": {"_type": "Image"},
        "label": {"names": ["bee", "ant"], "_type": "ClassLabel"},
    }
    about = {"huggingface": json.dumps({"info": {"features": features}})}
    shards = {"train-0-of-2": [0, 1] * 50, "train-1-of-2": [1], "validation": [0], "test": [-1]}
    Path("d/data").mkdir(parents=True)
    seeds = iter(range(200))
    for name, labels in shards.items():
        files = [save(Path("x.png"), noise(next(seeds))).read_bytes() for _ in labels]
        table = {"image": [{"bytes": file, "path": None} for file in files], "label": labels}
        parquet.write_table(pyarrow.table(table, metadata=about), f"d/data/{name}.parquet", 70)
    assert read() == "train bee 50 ant 51, validation bee 1"
    pixels, rows = dataset_of("d", net()).train.pixels, np.array([100, 69, 3, 70])
    assert np.array_equal(pixels.decode(rows, pixels.view), [noise(row) for row in rows])


def test_the_command(cli):
    make("train/%/*.png test/*.png")
    Path("d/train/ant/empty.png").touch()
    found = cli.json("data", Path("d").absolute())
    assert (found["task"], found["classes"]) == ("classify", ["ant", "bee"])
    assert list(found["splits"]) == ["train"] and found["splits"]["train"]["images"] == 6
    text = cli("data", Path("d").absolute()).stdout
    assert (
        "classes from folders" in text
        and "3 images, such as test/1.png" in text
        and "empty.png" in text
    )
