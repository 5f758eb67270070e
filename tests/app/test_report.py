import os
import re
import shutil
import subprocess
import threading
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import darkpy
from darkpy.config import parse_config
from darkpy.tasks.classify import ClassEvaluation, Classify
from darkpy.tasks.evaluation import Epoch
from darkpy.tasks.findings import Evidence, diagnose


def answers(recalls, images=500):
    """An evaluation of two classes with these recalls."""
    sizes = np.broadcast_to(images, 2)
    labels = np.repeat([0, 1], sizes)
    right = np.concatenate([np.arange(n) < recall * n for recall, n in zip(recalls, sizes)])
    likelihood = np.where(right, 0.8, 0.2)
    predicted = np.where(right, labels, 1 - labels)
    return ClassEvaluation(
        "validation", ["a", "b"], labels, predicted, likelihood, likelihood, ~right
    )


def history(*accuracies):
    return [
        Epoch.of(
            {
                "epoch": n,
                "iteration": 9 * n,
                "loss": 1 - a,
                "validation_loss": 1 - a,
                "validation_recall": a,
            }
        )
        for n, a in enumerate(accuracies, start=1)
    ]


CFG = "[net]\nwidth=32\nheight=32\nchannels=1\n[softmax]"
ALL_TRAINED_ON = parse_config(CFG, overrides={"validation": 0}).net
HEALTHY = Evidence(
    net=parse_config(CFG).net,
    history=history(0.8, 0.9, 0.95, 0.95),
    train=answers((0.96, 0.96)),
    validation=answers((0.95, 0.95)),
)


@pytest.mark.parametrize(
    "change, finding, remedy",
    [
        (
            {"train": answers((0.5, 0.52)), "validation": answers((0.5, 0.5))},
            "guessing",
            "learning_rate=",
        ),
        (
            {"train": answers((1, 0)), "validation": answers((1, 0.02))},
            "called `a`",
            "learning_rate=",
        ),
        ({"train": answers((1, 1)), "validation": answers((0.7, 0.7))}, "overfitting", "cutout=8"),
        ({"history": history(0.6, 0.7, 0.9, 0.95)}, "still improving", "epochs=8"),
        ({"validation": answers((0.99, 0.85), (500, 20))}, "imbalanced", "balance=1"),
        ({"validation": None, "net": ALL_TRAINED_ON}, "No images were held out", "validation="),
        ({"validation": None}, "No images were held out", "more images"),
        ({"validation": answers((1, 0.9), images=10)}, "only 20", "validation="),
    ],
)
def test_each_finding_comes_alone_and_with_a_remedy(change, finding, remedy):
    assert list(diagnose(HEALTHY, Classify)) == []
    (text,) = diagnose(replace(HEALTHY, **change), Classify)
    assert finding in text and remedy in text


def test_a_net_that_is_always_wrong_is_not_said_to_give_one_class():
    assert answers((0, 0)).failure() == "It is no better than guessing."
    assert answers((1, 1), (500, 0)).failure() is None
    assert "called `a`" in answers((1, 0), (120, 12)).failure()


def test_misses_against_false_alarms():
    misses, alarms = map(dict, answers((0.9, 0.7), images=10).trade_off(1).lines.values())
    assert [(misses[t], alarms[t]) for t in (0.1, 0.5, 0.9)] == [(0, 10), (3, 1), (10, 0)]


def test_the_page_is_whole_and_test_adds_to_it(trained):
    page = (trained / "report.html").read_text(encoding="utf-8")
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))
    for part in ("Results: validation", "95% interval", "Confusion", "filters", "trained on"):
        assert part in page
    assert "Results: test" not in page

    darkpy.test()
    page = (trained / "report.html").read_text(encoding="utf-8")
    assert "Results: test" in page and "Results: validation" in page and "trained on" in page
    darkpy.resume(overrides={"epochs": 5})  # other weights, which that test says nothing of
    assert "Results: test" not in (trained / "report.html").read_text(encoding="utf-8")


def train_on_noise(classes):
    images = np.random.default_rng(0).integers(0, 255, (10 * classes, 12, 12), np.uint8)
    labels = [f"class {n % classes}" for n in range(len(images))]
    return darkpy.train("tiny", (images, labels), overrides={"epochs": 2})


def test_training_from_arrays_in_a_thread_prints_plain_lines(project, capsys):
    """As in a notebook or an app: no terminal, and maybe not the main thread."""
    thread = threading.Thread(target=train_on_noise, args=(2,))
    thread.start()
    thread.join()
    printed = capsys.readouterr()
    assert printed.out == "" and "epoch 2/2" in printed.err and "\x1b" not in printed.err
    assert "Looking for class 1" in (project / "weights/tiny/report.html").read_text("utf-8")


PROBE = """<iframe src="report.html" width="1100" onload="
const page = this.contentDocument, cell = page.querySelector('.matrix td');
document.body.textContent = [
  [...page.images].every(image => image.naturalWidth > 0),
  page.documentElement.scrollWidth <= 1100,
  cell.offsetWidth >= 14,
  page.querySelectorAll('.matrix td').length]"></iframe>"""


@pytest.mark.peer
@pytest.mark.parametrize("classes", [2, 100])
def test_chromium_draws_every_picture_and_a_legible_matrix(project, classes):
    folder = train_on_noise(classes).path.resolve()
    (folder / "probe.html").write_text(PROBE)
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking "
    flags += "--disable-component-update --disable-sync --allow-file-access-from-files"
    chromium = [shutil.which("chromium"), *flags.split(), f"--user-data-dir={project / 'profile'}"]
    chromium += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []

    dom = subprocess.check_output(
        [*chromium, "--dump-dom", (folder / "probe.html").as_uri()], text=True
    )
    assert f"true,true,true,{classes**2}" in dom
    subprocess.check_call([*chromium, "--screenshot=page.png", (folder / "report.html").as_uri()])
    assert np.asarray(Image.open("page.png")).std() > 10
