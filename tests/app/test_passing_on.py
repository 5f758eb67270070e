"""What darkpy writes outside a run replaces only its own files, and tells nothing of the data."""

import base64
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import darkpy
from darkpy import DarkpyError
from darkpy.data.names import match_classes
from darkpy.ledger import Ledger


def test_save_weights_replaces_only_what_it_wrote(trained):
    net = darkpy.load(trained)
    Path("thesis.txt").write_text("mine")
    shutil.copy(trained / "best.weights", "copied.weights")
    for name in ("thesis.txt", "copied.weights"):
        with pytest.raises(DarkpyError, match="did not write it"):
            net.save_weights(name)
    assert Path("thesis.txt").read_text() == "mine" and not list(Path().glob("*.json"))
    for force in (False, False, True):
        net.save_weights("copied.weights" if force else "m.weights", force=force)
    with pytest.raises(DarkpyError, match="would lose trained weights"):
        net.save_weights(trained / "last.weights", force=True)


def test_a_job_knows_its_own_unchanged_files_of_any_format(tmp_path):
    Ledger(tmp_path, "predict").write({"a.txt": b"", "b.txt": b"0", "c.txt": b"0"})
    (tmp_path / "b.txt").write_bytes(b"1")
    (tmp_path / "empty.txt").write_bytes(b"")
    ledger = Ledger(tmp_path, "predict")
    names = ("a.txt", "b.txt", "empty.txt", "new.txt")
    assert [ledger.may_write(name) for name in names] == [True, False, False, True]
    assert not Ledger(tmp_path, "export").may_write("a.txt")
    with pytest.raises(DarkpyError, match="b.txt exists"):
        ledger.write({"c.txt": b"2", "b.txt": b"2"})
    assert (tmp_path / "c.txt").read_bytes() == b"0"


def test_nothing_that_is_passed_on_names_the_data(cli, project, shapes):
    pytest.importorskip("onnx")
    data = shutil.copytree(shapes / "train", project / "secret-clinic")
    for path in list(data.glob("*/*.png")):
        path.rename(path.with_stem(f"secret{path.stem}"))
    (data / "README.secret").write_text("notes")
    run = darkpy.train("tiny", data, overrides={"epochs": 1}, quiet=True)
    darkpy.load(run).save_weights("ship/m.weights")
    cli("partial", "cfg/tiny.cfg", run.path, "ship/part.conv", "1")
    darkpy.export(run, "ship/e.weights"), darkpy.export(run, "ship/e.onnx")
    for path in [*Path("ship").iterdir(), *run.path.glob("*.weights.json")]:
        content = path.read_bytes()
        if path.suffix == ".json":
            with np.load(io.BytesIO(base64.b64decode(json.loads(content)["seen"]))) as arrays:
                content += repr([x.tolist() for x in arrays.values()]).encode()
        assert b"secret" not in content and project.name.encode() not in content, path

    own, moved = darkpy.test(run), data.rename("moved")
    assert darkpy.test("ship/m.weights", moved).loss == own.loss
    for number, path in enumerate(list(moved.glob("*/*.png"))):
        path.rename(path.with_stem(f"other{number}"))
    assert darkpy.test("ship/m.weights", moved).images == own.images
    with pytest.raises(DarkpyError, match="give it with --data"):
        darkpy.test("ship/m.weights")


@pytest.mark.parametrize("name, cause", [("x.onnx", "cannot run"), ("x.pt", "is not a cfg")])
def test_a_model_of_another_program_is_called_that(project, name, cause):
    Path(name).write_bytes(bytes(range(256)) * 5000)
    with pytest.raises(DarkpyError, match=cause):
        darkpy.load(name)
    with pytest.raises(DarkpyError, match="is not a cfg"):
        darkpy.train(name)


@pytest.mark.parametrize(
    "names, by_place_from, outputs",
    [
        ("c a", None, [2, 0]),
        ("z y x", None, [2, 1, 0]),
        ("2 0", None, [2, 0]),
        ("a b q", None, [0, 1, None]),
        ("a b q", 2, [0, 1, 2]),
        ("a p q", 2, [0, None, None]),
        ("b p q", 0, [1, None, None]),
        ("p q", 0, [None, None]),
    ],
)
def test_classes_match_by_name_and_then_by_place(names, by_place_from, outputs):
    namings = list("abc"), list("xyz")
    assert match_classes(names.split(), *namings, by_place_from=by_place_from) == outputs
