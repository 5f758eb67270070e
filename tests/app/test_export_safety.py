"""`export` replaces only its own untouched files, and writes none that would be run wrongly."""

import numpy as np
import pytest

import darkpy
from darkpy.config import parse_config
from darkpy.exports import export
from darkpy.network import Network


def network(activation="leaky", keys="", seed=0):
    words = f"[net] width=4 height=4 channels=1 {keys} [convolutional] filters=2 "
    words += f"activation={activation} [connected] output=2 activation=linear [softmax]"
    return Network(parse_config("\n".join(words.split())), seed=seed)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


@pytest.mark.parametrize("position", [0, 100, -1])
@pytest.mark.parametrize(
    "out, edited", [("m.onnx", "m.onnx"), ("m.weights", "m.weights"), ("m.weights", "m.cfg")]
)
def test_an_export_is_replaced_until_it_is_edited(tmp_path, out, edited, position):
    if out == "m.onnx":
        pytest.importorskip("onnx")
    export(network(), None, tmp_path / out)
    first = contents(tmp_path)
    export(network(seed=1), None, tmp_path / out)
    assert contents(tmp_path)[out] != first[out]

    content = bytearray((tmp_path / edited).read_bytes())
    content[position] ^= 1
    (tmp_path / edited).write_bytes(content)
    before = contents(tmp_path)
    with pytest.raises(darkpy.DarkpyError, match=f"(?s){edited} exists.*--force"):
        export(network(), None, tmp_path / out)
    assert contents(tmp_path) == before
    export(network(), None, tmp_path / out, force=True)
    assert contents(tmp_path) == first


@pytest.mark.parametrize(
    "net, refused_for",
    [
        ({}, set()),
        ({"activation": "swish"}, {None, "darknet"}),
        ({"activation": "elu"}, {"opencv"}),
        ({"activation": "gelu"}, {None, "darknet", "opencv"}),
        ({"keys": "test_flip=1"}, {None}),
    ],
)
@pytest.mark.parametrize("program", [None, "darknet", "opencv"])
def test_weights_are_written_only_for_a_program_that_runs_them(tmp_path, net, refused_for, program):
    out = tmp_path / "ship/m.weights"
    if program in refused_for:
        with pytest.raises(darkpy.DarkpyError, match="export to .onnx"):
            export(network(**net), None, out, program)
        assert not out.parent.exists()
    else:
        assert all(path.exists() for path in export(network(**net), None, out, program))


def test_force_replaces_a_users_file_but_never_a_runs(cli, trained, project):
    (project / "m.cfg").write_text("mine")
    assert "--force" in cli("export", "--out", "m.weights", status=1).stderr
    cli("export", "--out", "m.weights", "--force", "--for", "opencv")
    assert str(project.parent) not in (project / "m.cfg").read_text()
    before = contents(trained)
    cli("export", "--out", trained / "model.weights", "--force", status=1)
    assert contents(trained) == before


def test_a_run_with_test_flip_exports_only_as_the_single_view_model(cli, trained, project):
    darkpy.resume(overrides={"test_flip": 1, "epochs": 5}, quiet=True)
    assert "test_flip" in cli("export", "--out", "m.weights", status=1).stderr
    assert "single-view" in cli("export", "--out", "m.weights", "--for", "darknet").stderr
    assert "single-view" in (project / "m.cfg").read_text()
    x = np.random.default_rng(0).random((1, 1, 12, 12), np.float32)
    exported = darkpy.load("m.cfg", "m.weights")
    both = (exported.forward(x) + exported.forward(x[..., ::-1].copy())) / 2
    np.testing.assert_allclose(both, darkpy.load(trained).forward(x), atol=1e-4)
