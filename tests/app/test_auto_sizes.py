"""`width=auto`, `height=auto` and `epochs=auto`."""

import logging

import detectors
import numpy as np
import pytest

import darkpy
from darkpy.config import load_config
from darkpy.tasks.sizing import Budget, sized
from darkpy.tasks.targets import Shapes


def chosen(size, object_width, pictures=400, **keys):
    detail = object_width / np.sqrt(np.prod(size))
    net = sized(load_config("detect", keys), pictures, np.array([size]), detail, Budget()).net
    return net.input.width, net.input.height, net.schedule.epochs


@pytest.mark.parametrize(
    "size, object_width, expected",
    [
        ((200, 200), 40, (192, 192)),  # Nothing calls for more pixels than there are.
        ((128, 128), 6, (256, 256)),  # These objects would be missed.
        ((1600, 900), 600, (352, 192)),  # Large objects need few pixels.
        ((960, 1280), 48, (480, 640)),
        ((640, 480), 40, (384, 288)),
    ],
)
def test_the_input_has_the_pictures_shape_and_the_size_that_their_objects_need(
    size, object_width, expected
):
    assert chosen(size, object_width)[:2] == expected


def test_ten_times_the_pictures_take_about_three_times_as_long():
    few, many = (pictures * chosen((640, 480), 32, pictures)[2] for pictures in (200, 2000))
    assert 2.7 < many / few < 3.5


def test_a_key_that_is_set_stays_and_the_other_side_follows_it():
    assert chosen((640, 480), 32, width=640, epochs=3) == (640, 480, 3)


def test_a_rare_class_of_small_objects_decides():
    boxes = np.array([[0, 0.5, 0.5, 0.5, 0.5, 0]] * 9 + [[1, 0.5, 0.5, 0.1, 0.4, 0]])
    shapes = Shapes(["a", "b"], boxes[None])
    assert shapes.detail(np.array([[400, 100]])) == pytest.approx(40 / 200)


def test_a_run_says_what_it_chose_and_keeps_the_numbers(tmp_path, scenes, caplog):
    (cfg := tmp_path / "auto.cfg").write_text(
        detectors.CFG.replace("width=32\nheight=32", "width=auto\nheight=auto")
    )
    with caplog.at_level(logging.INFO, "darkpy"):
        run = darkpy.train(cfg, scenes, out=tmp_path / "run", overrides={"epochs": 1}, threads=1)
    assert "of about 96x64, darkpy chose width=96, height=64;" in caplog.text
    assert "width=96\nheight=64" in (run.path / "model.cfg").read_text()
    assert darkpy.load(cfg, run.best_weights).config.net.input.width == 96

    (bare := tmp_path / "bare.weights").write_bytes(run.best_weights.read_bytes())
    with pytest.raises(darkpy.DarkpyError, match="nothing tells what `auto` came to"):
        darkpy.load(cfg, bare)
