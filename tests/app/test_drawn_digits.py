"""`prepare=mnist`: a digit on a sheet is read, and MNIST's own are left alone."""

import io

import numpy as np
import pytest
from data_helpers import split_of
from PIL import Image, ImageDraw

import darkpy
from darkpy.config import load_config
from darkpy.data.pictures.digits import LEAST_INK
from darkpy.data.pictures.images import View, preprocess

VIEW = View(28, 28, 1, prepare="mnist")


def on_a_sheet(digit, rng):
    """A JPEG of the digit, enlarged, in dark ink, somewhere on unevenly lit and grainy paper."""
    height, width, side = rng.integers(360, 600), rng.integers(360, 800), rng.integers(70, 350)
    ink, top, left = np.zeros((height, width)), *rng.integers((height - side, width - side))
    large = Image.fromarray(digit[..., 0]).resize((side, side), Image.Resampling.BICUBIC)
    ink[top : top + side, left : left + side] = np.asarray(large) / 255
    y, x = np.ogrid[:height, :width]
    distance = np.hypot(y - rng.integers(height), x - rng.integers(width))
    light = 240 - rng.uniform(40, 130) * (distance / distance.max()) ** rng.uniform(1, 2)
    sheet = light * (1 - rng.uniform(0.5, 0.9) * ink) + rng.normal(0, 3, ink.shape)
    Image.fromarray(sheet.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


@pytest.fixture(scope="module")
def digits():
    return split_of("mnist", load_config("lenet").net).images(slice(40))


def test_digits_on_sheets_are_read_as_they_are_in_mnist(digits, project):
    run = darkpy.train("mnist-mlp", overrides={"epochs": 1}, quiet=True)
    net, rng = darkpy.load(run), np.random.default_rng(0)
    sheets = [on_a_sheet(digit, rng) for digit in digits]
    answers = net.predict(sheets)
    assert sum(a.label == b.label for a, b in zip(answers, net.predict(digits))) >= 38
    assert not any(answer.remark for answer in answers)
    assert net.predict(sheets, invert=True) == answers
    darkpy.export(run, "digits.onnx")
    entries = pytest.importorskip("onnx").load("digits.onnx").metadata_props
    assert {entry.key: entry.value for entry in entries}["prepare"] == "mnist"


def test_mnists_own_digits_are_unchanged(digits):
    assert all(np.array_equal(preprocess(digit, VIEW), digit) for digit in digits)


@pytest.mark.parametrize(
    "mode, ground, ink", [("RGB", "white", "blue"), ("L", 0, 255), ("I;16", 60000, 0)]
)
def test_a_thin_ring_beside_a_speck_fills_the_box_in_the_middle(mode, ground, ink):
    sheet = Image.new(mode, (900, 600), ground)
    ImageDraw.Draw(sheet).ellipse((40, 50, 240, 350), outline=ink, width=3)
    ImageDraw.Draw(sheet).ellipse((800, 500, 805, 505), fill=ink)
    pixels = preprocess(sheet, VIEW)[..., 0]
    assert (
        pixels.any(axis=1).sum() == 20
        and pixels[14, 14] == 0
        and pixels.sum() > LEAST_INK * 400 * 255
    )
    assert np.average(np.arange(28), weights=pixels.sum(axis=0)) == pytest.approx(14, abs=0.51)


@pytest.mark.parametrize("size", [(1, 1), (28, 28), (3000, 2)])
def test_a_blank_sheet_is_black(size):
    assert not preprocess(Image.new("L", size, 200), VIEW).any()


def test_other_data_drops_the_key(project):
    run = darkpy.train("tiny", overrides={"prepare": "mnist", "epochs": 1})
    assert run.config().net.input.prepare == ""
