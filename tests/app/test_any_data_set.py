"""Random small data sets of each task go through every command, whatever classes a split lacks."""

import csv
import shutil

import detectors
import numpy as np
import pytest
import segmenters
from PIL import Image
from test_resume import Cut, cut_at, outcome
from test_tasks import CFG

import darkpy

NAMES = ["red", "green", "blue"]


def picture(rng, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(rng.integers(0, 256, (*rng.integers(14, 30, 2), 3), np.uint8)).save(path)


def pictures_in(root):
    return [path for path in root.rglob("*.png") if path.parent.name != "masks"]


def some(rng, names):
    return [name for name in names if rng.random() < 0.5]


def write_table(rng, root, header, cells):
    files = [f"{rng.integers(1 << 60):x}.png" for _ in cells]
    for file in files:
        picture(rng, root / file)
    with open(root / "table.csv", "w", newline="") as table:
        csv.writer(table).writerows([("image", header), *zip(files, cells)])


def write_classes(rng, root, names, used):
    for name in used:
        for _ in range(rng.integers(2, 9)):
            picture(rng, root / name / f"{rng.integers(1 << 60):x}.png")


def write_tags(rng, root, names, used):
    write_table(
        rng, root, "tags", [";".join(x) for x in [used, *(some(rng, used) for _ in range(14))]]
    )


def write_numbers(rng, root, names, used):
    write_table(rng, root, "size", rng.normal(size=15) * 10.0 ** rng.integers(-3, 6))


def write_boxes(rng, root, names, used):
    """About half of the pictures show nothing."""
    for shown in [used, *(some(rng, used) * rng.integers(3) for _ in range(19))]:
        picture(rng, path := root / f"{rng.integers(1 << 60):x}.png")
        boxes = [
            (names.index(x), *rng.uniform(0.3, 0.7, 2), *rng.uniform(0.2, 0.5, 2)) for x in shown
        ]
        path.with_suffix(".txt").write_text("".join(" ".join(map(str, x)) + "\n" for x in boxes))
    (root / "classes.txt").write_text("\n".join(names))


def write_masks(rng, root, names, used):
    """The masks have a few stripes, some of which are not counted."""
    (root / "masks").mkdir(parents=True)
    for shown in [used, *(some(rng, used) for _ in range(11))]:
        picture(rng, path := root / f"images/{rng.integers(1 << 60):x}.png")
        values = np.uint8([0, *(1 + names.index(x) for x in shown), *[255] * (len(names) > 1)])
        with Image.open(path) as image:
            mask = Image.fromarray(values[None]).resize(image.size, Image.Resampling.NEAREST)
        mask.save(root / "masks" / path.name)
    (root / "classes.txt").write_text("\n".join(["background", *names]))


TASKS = {
    "classify": (write_classes, CFG),
    "multilabel": (write_tags, CFG),
    "regress": (write_numbers, CFG),
    "detect": (write_boxes, detectors.CFG),
    "segment": (write_masks, segmenters.CFG),
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("task", TASKS)
def test_train_test_predict_export_and_resume(task, seed, tmp_path):
    rng, (write, cfg) = np.random.default_rng(seed), TASKS[task]
    names = NAMES[: max(1 + seed % 3, 2 * (task == "classify"))]
    own, other = tmp_path / "own", tmp_path / "other"
    write(
        rng, own, names, (some(rng, names) or names[:1]) if task in ("detect", "segment") else names
    )
    write(rng, other, names, some(rng, names) or names[-1:])
    (tmp_path / "net.cfg").write_text(cfg)
    keys = {"task": task, "epochs": 2, "batch": 4, "validation": 0.3}

    def train(out, **more):
        arguments = {"out": tmp_path / out, "overrides": keys, "threads": 1, "quiet": True}
        return darkpy.train(tmp_path / "net.cfg", own, **arguments, **more)

    run, pictures = train("whole"), pictures_in(other)
    validated = darkpy.test(run, quiet=True)
    assert 0 < validated.images < len(pictures_in(own))
    assert darkpy.test(run, other, quiet=True).images == len(pictures)
    moved = shutil.copytree(own, tmp_path / "moved")
    assert darkpy.test(run, moved, quiet=True).to_dict() == validated.to_dict()

    answers = darkpy.load(run).predict(pictures)
    assert [answer.path for answer in answers] == list(map(str, pictures))
    assert darkpy.export(run, tmp_path / "net.onnx", int8=seed == 0, data=None if seed else other)

    with pytest.raises(Cut):
        train("cut", on_epoch=cut_at(1))
    assert outcome(darkpy.resume(tmp_path / "cut", moved, quiet=True)) == outcome(run)
