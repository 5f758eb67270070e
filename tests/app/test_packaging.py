import configparser
from pathlib import Path

import environment
import pytest

import darkpy

ROOT = Path(__file__).parents[2]


def test_setup_cfg_lists_every_package_and_data_file():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    folders = {".".join(p.parent.relative_to(ROOT).parts) for p in ROOT.glob("darkpy/**/*.py")}
    assert set(setup["options"]["packages"].split()) == folders | {"darkpy.cfg"}

    listed = setup["options.package_data"].items()
    patterns = [(name, glob) for name, globs in listed for glob in globs.split()]
    shipped = {p for name, glob in patterns for p in (ROOT / name.replace(".", "/")).glob(glob)}
    files = {p for p in ROOT.glob("darkpy/**/[!.]*") if p.is_file()}
    assert {p for p in files if p.suffix != ".py" and "__pycache__" not in p.parts} == shipped


def test_every_public_name_is_there():
    assert all(getattr(darkpy, name) for name in dir(darkpy))


@pytest.mark.parametrize("optional", [True, False])
def test_an_optional_extra_without_wheels_costs_a_clone_no_other(tmp_path, monkeypatch, optional):
    installed = []

    def pip(*words):
        if "parquet" not in words[-1]:
            installed.append(words[-1])
        return words[-1] in installed

    monkeypatch.setattr(environment, "VENV", tmp_path)
    monkeypatch.setattr(environment.venv, "create", lambda *_, **__: None)
    monkeypatch.setattr(environment, "pip", pip)
    if optional:
        environment.install("onnx,parquet,video", optional)
    else:
        with pytest.raises(SystemExit, match="could not install"):
            environment.install("onnx,parquet,video", optional)
    assert installed == ([".", ".[onnx]", ".[video]"] if optional else [])
    assert (tmp_path / "installed-onnx,parquet,video").exists() == optional
