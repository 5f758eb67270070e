"""What a caller gets wrong is a DarkpyError that says so."""

import numpy as np
import pytest
from PIL import Image

import darkpy

PICTURE = np.zeros((12, 12), np.uint8)
BATCH = np.zeros((8, 1, 12, 12), np.float32)
MISTAKES = [
    (lambda net: darkpy.train(3), "`cfg` must be a path"),
    (lambda net: darkpy.train("tiny", weights=net), "`weights` must be a path"),
    (lambda net: darkpy.train("tiny", overrides=["epochs=1"]), "must be a dict"),
    (lambda net: darkpy.train("tiny", on_epoch=3), "must be a function"),
    (
        lambda net: darkpy.train("tiny", ([PICTURE] * 3, ["a", None, "b"])),
        "#1: the row has no label",
    ),
    (
        lambda net: darkpy.train("tiny", ([PICTURE] * 3, ["a", np.nan, "b"])),
        "#1: the row has no label",
    ),
    (lambda net: darkpy.resume(3), "`run` must be a path"),
    (lambda net: darkpy.test(net), "`model` must be a path"),
    (lambda net: net.predict(None), "`images` must be"),
    (lambda net: net.predict(PICTURE[:0]), "is empty"),
    (lambda net: net.predict(Image.new("L", (0, 5))), "no pixels"),
    (lambda net: net.predict(PICTURE, top=1.5), "must be an integer"),
    (lambda net: net.predict(PICTURE, threshold=("down", "high")), "must be a number"),
    (lambda net: net.predict(PICTURE, threshold=("down",)), "must be a number"),
    (lambda net: net.train_step(BATCH, [[0], [1, 2]]), "not all one shape"),
    (lambda net: net.save_weights(None), "must be a path"),
    (lambda net: net.save_weights(""), "not an ordinary file"),
]


@pytest.mark.parametrize(("call", "message"), MISTAKES)
def test_a_wrong_argument(trained, call, message):
    with pytest.raises(darkpy.DarkpyError, match=message):
        call(darkpy.load(trained))


def test_a_cfg_in_place_of_the_data_file(cli, project):
    refused = cli("classifier", "train", "cfg/tiny.cfg", "my.data", status=1)
    assert "comes before the cfg" in refused.stderr
