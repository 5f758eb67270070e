"""Small things that a day's work needs: layer overrides, notebooks, folders, features, exports."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import darkpy
from darkpy import DarkpyError
from darkpy.config import load_config
from darkpy.layers import build_layers


def test_a_layers_key_is_set_as_runs_prints_it(cli, trained):
    darkpy.train("tiny", overrides={"0.filters": 4}, quiet=True)
    assert [row["settings"]["0.filters"] for row in cli.json("runs")] == ["8", "4"]
    with pytest.raises(DarkpyError, match="--set 7.filters=4: error: the layers are 0 to 6"):
        load_config("tiny", {"7.filters": 4})
    with pytest.raises(DarkpyError, match="--set 0.filtres=4: error: .* no option"):
        build_layers(load_config("tiny", {"0.filtres": 4}), 3)
    with pytest.raises(DarkpyError, match="layer 0 cannot change"):
        darkpy.resume(trained, overrides={"0.filters": 4})


def test_runs_shows_the_latest_test(cli, trained, shapes):
    shutil.copytree(shapes / "test", "new")
    accuracy = darkpy.test(trained, "new").accuracy
    darkpy.test(trained, split="train")
    (row,) = cli.json("runs")
    assert (row["test_accuracy"], row["test_data"]) == (accuracy, "new")


def test_a_start_keeps_its_size_unless_told_otherwise(project):
    first = darkpy.train("tiny", overrides={"width": 8, "height": 10, "epochs": 1})
    for overrides, size in [({}, (8, 10)), ({"width": 12}, (12, 10))]:
        run = darkpy.train("tiny", weights=first, overrides={"epochs": 1, **overrides})
        assert (run.config().net.input.width, run.config().net.input.height) == size


def test_a_notebook_gets_curves_and_tables_in_which_names_stay_text(trained):
    (trained / "labels.txt").write_text("<b>\nblock\ndown\n")
    run, tested = darkpy.Run(trained), darkpy.test(trained)._repr_html_()
    assert "<td>&lt;b&gt;</td>" in tested and "<b>" not in tested
    assert (
        run._repr_html_().count('<img src="data:image/svg') == 2 and "<table>" in run._repr_html_()
    )
    assert "rough figure" in run.findings[-1]


def test_predict_takes_a_folder_and_bytes(trained, shapes):
    net, files = darkpy.load(trained), sorted((shapes / "test/down").iterdir())
    expected = net.predict(files)
    assert net.predict(shapes / "test/down") == expected
    assert [x.path for x in net.predict(shapes / "test/down")] == list(map(str, files))
    assert net.predict([file.read_bytes() for file in files]) == expected
    assert net.predict(files[0].read_bytes())[0].label == expected[0].label
    with pytest.raises(DarkpyError, match="no images in cfg"):
        net.predict("cfg")
    with pytest.raises(DarkpyError, match="cannot read the bytes"):
        net.predict(b"no picture")


def test_embed_gives_what_the_head_sees(trained, shapes):
    net = darkpy.load(trained)
    features, head = net.embed(shapes / "test"), net.layers[-2].params
    assert (features.shape, features.dtype, net.embed([]).shape) == ((30, 16), np.float32, (0, 16))
    scores = np.exp(features @ head["weights"].values.T + head["biases"].values)
    expected = [x.probability for x in net.predict(shapes / "test")]
    assert scores.max(axis=1) / scores.sum(axis=1) == pytest.approx(expected, abs=1e-5)


def test_export_takes_a_run_or_a_loaded_model(trained):
    assert darkpy.export(trained, "a.onnx") == [Path("a.onnx")]
    darkpy.export(darkpy.load(trained), "b.onnx")
    assert Path("a.onnx").read_bytes() == Path("b.onnx").read_bytes()
    with pytest.raises(DarkpyError, match="would lose trained weights"):
        darkpy.export(darkpy.load(trained), trained / "best.weights", force=True)


def test_int8_is_scored_before_and_after_and_keeps_its_metadata(cli, trained):
    onnx = pytest.importorskip("onnx")
    darkpy.export(trained, "small.onnx")  # an untouched export may be replaced
    _, before, after = cli("export", "--out", "small.onnx", "--int8").stderr.splitlines()
    assert darkpy.test(trained, split="validation").headline in before
    assert after.startswith("note: int8: ") and "validation split" in after
    model = onnx.load("small.onnx")
    assert "QuantizeLinear" in {node.op_type for node in model.graph.node}
    assert "classes" in {entry.key for entry in model.metadata_props}
    darkpy.export(trained, "small.onnx")


@pytest.mark.parametrize("label, loss", [("tags", "logistic"), ("angle", "cost")])
def test_other_tasks_are_summarised_and_explained(label, loss, cli, project, shapes):
    files = sorted(shapes.glob("test/*/*.png"))
    rows = [f"{file},{file.parent.name};x{n % 2},{n / 7}" for n, file in enumerate(files)]
    Path("table.csv").write_text("\n".join(["image,tags,angle", *rows]))
    layers = cli.json("summary", "tiny", "--data", "table.csv", "--set", f"label={label}")["layers"]
    assert layers[-1]["kind"] == loss
    darkpy.train("tiny", "table.csv", overrides={"label": label, "epochs": 1})
    (entry,) = cli.json("predict", files[0], "--explain", "why")
    assert Path(entry["explanation"]).is_file()
