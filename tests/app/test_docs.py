"""The manual's commands and examples work, and its links lead somewhere."""

import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import detectors
import numpy as np
import pytest
import segmenters
from click.testing import CliRunner
from darknet_project import write_darknet_project
from PIL import Image
from test_video import write_video

from darkpy.cli import main
from darkpy.config import bundled_cfgs

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
DOWNLOADS = re.compile(r"hf:|\.safetensors|--data (cifar10|fashion-mnist)")


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", read(page), re.DOTALL)


def commands(text):
    """The arguments of each darkpy command, without comments, redirections and [options]."""
    lines = re.findall(
        r"^ *(?:(?:python3? )?scripts/)?darkpy (.*)", text.replace("\\\n", ""), re.MULTILINE
    )
    return [shlex.split(re.sub(r" [#>\[].*", "", line)) for line in lines]


def parse(arguments):
    main.commands[arguments[0]].make_context(arguments[0], arguments[1:])


@pytest.fixture
def stand_ins(project, trained, shapes, monkeypatch, request):
    """Everything that the manual's commands name, but tiny."""
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("a download"))
    tiny = Path("cfg/tiny.cfg").read_text().replace("epochs=4", "epochs=1")
    for name in bundled_cfgs():
        Path(f"cfg/{name}.cfg").write_text(tiny)
    Path("cfg/resnet18.cfg").write_text(tiny.replace("[net]", "[net]\npretrained=../weights/tiny"))
    for name in ("mnist", "small"):
        shutil.copytree(trained, f"weights/{name}")
    for name, source in {"photos": "train", "new-photos": "test", "moved": ""}.items():
        shutil.copytree(shapes / source, name)
    for name in ("7.png", "photo.jpg", "new-photo.jpg", "dog.jpg"):
        Image.open(shapes / "test/down/0.png").save(name)
    Path("my.cfg").write_text(tiny.replace("[avgpool]", "[activation]\n" * 9 + "[avgpool]"))
    Path("prelu.py").write_text(blocks("docs/layers.md", "python")[0])
    if "how-it-works" in request.node.name:
        Path("cfg/mine.cfg").write_text(tiny.replace("[avgpool]", "[prelu]\n[avgpool]"))
    Path("my.list").write_text("\n".join(map(str, sorted(Path("photos").glob("*/*.png")))))
    photos = enumerate(sorted(Path("photos").glob("*/*.png")))
    rows = [f"{path},{path.parent.name};{'odd' if n % 2 else 'even'},{n / 7}" for n, path in photos]
    Path("table.csv").write_text("\n".join(["image,tags,angle", *rows]))
    write_video("street.mp4", [detectors.scene()], [0])
    if re.search("detection|README", request.node.name):
        detector = request.getfixturevalue("first_detector")
        shutil.copytree(request.getfixturevalue("scenes"), "labelled")
        shutil.copytree("labelled/train/images", "pictures")
        for label in sorted(Path("labelled/train/labels").iterdir())[:40]:
            shutil.copy(label, "pictures")
        Path("pictures/classes.txt").write_text("\n".join(detectors.NAMES))
        Path("cfg/detect.cfg").write_text(detectors.CFG.replace("epochs=25", "epochs=1"))
        shutil.copy(detector / "model.cfg", "yolov4-tiny.cfg")
        shutil.copy(detector / "best.weights", "yolov4-tiny.weights")
    if re.search("masks|README", request.node.name):
        shutil.copytree(request.getfixturevalue("masked"), "masked")
        Path("cfg/segment.cfg").write_text(segmenters.CFG.replace("epochs=8", "epochs=1"))
    if "darknet" in request.node.name:
        write_darknet_project(".")
        Path("yolo.cfg").write_text(Path("yolo.cfg").read_text().replace("=900", "=6"))
    Path("my.labels").write_text("across\nblock\ndown\n")
    Path("my.data").write_text("classes=3\ntrain=my.list\nlabels=my.labels\nbackup=backup\n")


@pytest.mark.parametrize("page", [p for p in PAGES if commands("".join(blocks(p, "sh")))])
def test_the_commands_run(page, stand_ins):
    for arguments in commands("".join(blocks(page, "sh"))):
        if DOWNLOADS.search(" ".join(arguments)):
            parse(arguments)
            continue
        briefly = ["--seconds", "0"] * (arguments[0] == "bench")
        result = CliRunner().invoke(main, arguments + briefly, catch_exceptions=False)
        assert result.exit_code == 0, (arguments, result.output)


def test_the_help_lists_every_command_whole_and_the_first_four_first():
    groups = CliRunner().invoke(main, ["--help"]).output.partition("Start here:")[2]
    names = re.findall(r"^  (\w+)", groups, re.MULTILINE)
    assert names[:4] == ["train", "test", "predict", "export"]
    assert sorted(names) == sorted(main.commands) and "..." not in groups


@pytest.mark.parametrize("name", main.commands)
def test_every_help_has_a_valid_example(name):
    examples = commands(CliRunner().invoke(main, [name, "--help"]).output)
    assert examples and f"`{name}" in read("docs/commands.md")
    for arguments in examples:
        assert arguments[0] == name
        parse(arguments)


def test_the_python_page_runs(project):
    exec("\n".join(blocks("docs/python.md", "python")), {})
    assert (project / "lenet.weights").exists()


def test_the_readmes_python_runs(stand_ins, capsys):
    exec("\n".join(blocks("README.md", "python")), {})
    assert capsys.readouterr().out.strip() in ("across", "block", "down")


def test_the_detection_pages_python_runs(stand_ins, first_detector, capsys):
    shutil.copytree(first_detector, "weights/detect")
    Image.fromarray(detectors.scene((1, 56, 24, 88, 56))).save("new-photos/green.png")
    exec("\n".join(blocks("docs/detection.md", "python")), {})
    assert "green.png green" in capsys.readouterr().out


def test_the_video_pages_python_runs(project, first_detector, capsys):
    shutil.copytree(first_detector, "weights/detect")
    write_video("street.mp4", [detectors.scene((1, 56, 24, 88, 56))], [0])
    exec("\n".join(blocks("docs/video.md", "python")), {})
    assert capsys.readouterr().out == "0.0 green 1\n"


def test_the_tape_example_runs():
    names = {}
    exec("\n".join(blocks("docs/why-it-is-fast.md", "python")), names)
    assert (names["y"] == 3).all()


def test_the_paper_case_has_the_values_in_its_tables(project):
    page, names, checked = "docs/how-it-works.md", {}, 0
    for name, text in zip(["paper.cfg", "head.cfg"], blocks(page, "ini"), strict=True):
        Path(name).write_text(text)
    steps = r"(?s:```python\n(.*?)```)|\| ([-\d., ]+) \| `(.*)` \|\n"
    for code, printed, expression in re.findall(steps, read(page)):
        if code:
            exec(code, names)
        else:
            expected = [float(number) for number in printed.replace(",", "").split()]
            found = np.ravel(eval(expression, names))
            assert found == pytest.approx(expected, rel=1e-5, abs=5e-4), expression
            checked += 1
    assert checked == 23


@pytest.mark.parametrize("block, file", [(0, "training/sgd.py"), (3, "layers/convolutional.py")])
def test_code_is_quoted_as_it_is(block, file):
    quoted = [line.strip() for line in blocks("docs/how-it-works.md", "text")[block].splitlines()]
    source = iter(line.strip() for line in read(f"darkpy/{file}").splitlines())
    assert [line for line in quoted if line not in source] == []


def test_every_rung_of_the_ladder_is_right_and_has_its_section():
    ladder = [sys.executable, ROOT / "scripts/ladder.py", "--seconds", "0", "--threads", "2"]
    rungs = re.findall(r"^(\d) ", subprocess.check_output(ladder, text=True), re.MULTILINE)
    assert rungs == re.findall(r"^## (\d)\.", read("docs/why-it-is-fast.md"), re.MULTILINE)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read(page)):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_is_short_and_lists_every_page():
    readme = read("README.md")
    assert len(readme.splitlines()) < 150
    assert [page for page in PAGES[1:] if f"({page})" not in readme] == []
