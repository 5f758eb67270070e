"""The report is made to be passed on, so no path in it may name the user."""

import json
import shutil

import pytest

import darkpy
from darkpy.report.page import shorten


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "alice/work").mkdir(parents=True)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "alice"))
    return tmp_path / "alice"


@pytest.mark.parametrize(
    "here, path, short",
    [
        ("work", "{home}/work/photos/a.png", "photos/a.png"),
        ("work", "{home}/photos", "photos"),
        ("work", "../../alice/photos", "photos"),
        ("work", "~/work/photos", "photos"),
        ("work", "{home}", "~"),
        ("work", "C:\\Users\\bob\\a.png", "a.png"),
        ("work", "C:/Users/bob/a.png", "a.png"),
        ("work", "hf:timm/resnet18", "hf:timm/resnet18"),
        ("work", "cat/a.png", "cat/a.png"),
        ("..", "{home}/work/photos", "photos"),
        ("/", "{home}/work/photos", "photos"),
    ],
)
def test_short_paths(home, monkeypatch, here, path, short):
    monkeypatch.chdir(home / here)
    assert shorten(path.format(home=home)) == short


def test_no_absolute_path_is_left_in_the_report(trained, project, shapes, home, monkeypatch):
    data = shutil.copytree(shapes, home / "shapes")
    start = shutil.copy(trained / "best.weights", home / "start.weights")
    for folder, label in (("a", "block"), ("b", "down")):  # wrong labels, and absolute names
        (home / folder).mkdir()
        rows = [f"{path},{label}" for path in (data / "test/across").iterdir()]
        (home / folder / "list.csv").write_text("\n".join(["path,label", *rows]))
    monkeypatch.chdir(home / "work")
    run = darkpy.train(project / "cfg/tiny.cfg", data, weights=start, out=home / "run", quiet=True)
    darkpy.resume(run.path, overrides={"epochs": 5, "data": data}, quiet=True)
    for folder in "aba":
        darkpy.test(run.path, home / folder / "list.csv", quiet=True)

    page, results = ((run.path / f"report.{end}").read_text("utf-8") for end in ("html", "json"))
    for text in (page, results):
        assert "alice" not in text and str(project.parent) not in text
    assert "darkpy train run/model.cfg --weights start.weights" in page
    _, first, second = json.loads(results)["evaluations"].values()
    assert first["mistakes"][0]["label"] == "block" and second["mistakes"][0]["label"] == "down"
