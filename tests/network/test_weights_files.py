import logging
import struct

import numpy as np
import pytest
from oracle import save_weights

from darkpy.config import parse_config
from darkpy.errors import DarkpyError
from darkpy.exports import export
from darkpy.network import Network
from darkpy.network.weights import (
    count_classes,
    load_weights,
    partial_weights,
    start_from_weights,
    weights_bytes,
)

# Floats: 2*4 + 2*9 in the convolution, 4*2 in [batchnorm], 3 + 3*8 + 3*3 in [connected].
FIRST, BODY, ALL = 26, 34, 70
HEADER = struct.pack("<iiiQ", 0, 2, 5, 640)


def config(first="", last="", output=3):
    words = f"""[net] width=4 height=4 channels=1 batch=4
        [conv] filters=2 size=3 batch_normalize=1 {first} [batchnorm]
        [connected] output={output} batch_normalize=1 {last} [softmax]"""
    return parse_config("\n".join(words.split()))


@pytest.fixture
def write(tmp_path):
    """Writes a file whose floats count up from 1."""

    def write(floats, header=HEADER):
        path = tmp_path / "net.weights"
        path.write_bytes(header + np.arange(1, floats + 1, dtype="<f4").tobytes())
        return path

    return write


def values(net, index, name):
    return net.layers[index].params[name].values.tolist()


def test_arrays_lie_in_darknets_order_and_are_written_back_unchanged(write):
    net, path = Network(config()), write(ALL)
    load_weights(net, path)
    assert values(net, 0, "scales") == [3, 4]
    assert values(net, 0, "weights")[1][0][2] == [24, 25, 26]
    assert values(net, 1, "biases") == [27, 28]
    assert values(net, 2, "weights")[1] == list(range(46, 54))
    assert values(net, 2, "rolling_variance") == [68, 69, 70]
    assert (net.seen, net.trainer.iteration) == (640, 160)
    assert weights_bytes(net) == path.read_bytes()


@pytest.mark.parametrize("header", [struct.pack("<4i", 0, 1, 0, 640), HEADER])
@pytest.mark.parametrize(
    "floats, biases, scales", [(ALL, [27, 28], [29, 30]), (68, [0, 0], [27, 28])]
)
def test_both_headers_and_both_forks_batchnorm(write, header, floats, biases, scales):
    net = Network(config())
    load_weights(net, write(floats, header))
    assert (net.seen, values(net, 1, "biases"), values(net, 1, "scales")) == (640, biases, scales)


def test_transposed_matrices(write):
    net, path = Network(config(first="flipped=1")), write(ALL, struct.pack("<4i", 1001, 0, 5, 0))
    load_weights(net, path)
    assert values(net, 0, "weights")[1][0][0] == [10, 12, 14]
    assert values(net, 2, "weights")[1] == list(range(39, 62, 3))
    save_weights(net, path)
    load_weights(again := Network(net.config), path)
    assert values(again, 0, "weights") == values(net, 0, "weights")
    assert values(again, 2, "weights") == values(net, 2, "weights")


@pytest.mark.parametrize("load", [load_weights, start_from_weights])
@pytest.mark.parametrize(
    "content, cause",
    [
        (b"", "empty"),
        (b"\0\0", "cut off"),
        (HEADER, "cut off"),
        (HEADER + bytes(4 * ALL - 1), "cut off"),
        (HEADER + bytes(4 * ALL + 4), "another cfg"),
        (b"\n<!DOCTYPE html>".ljust(16 + 4 * ALL), "web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
def test_a_wrong_file_is_named_with_both_sizes(write, load, content, cause):
    sizes = rf"has {len(content)} bytes, but net.cfg needs (296|300)\n"
    with pytest.raises(DarkpyError, match=f"{sizes}help: .*{cause}"):
        load(Network(config()), write(0, content))


def test_nan_and_missing_files_are_refused(write, tmp_path):
    with pytest.raises(DarkpyError, match="biases of layer 0"):
        load_weights(Network(config()), write(ALL - 1, HEADER + struct.pack("<f", np.nan)))
    with pytest.raises(DarkpyError, match="cannot read"):
        load_weights(Network(config()), tmp_path / "missing")


def test_a_file_that_ends_between_layers_only_starts_training(write, caplog):
    caplog.set_level(logging.INFO, "darkpy")
    net, path = Network(config()), write(FIRST)
    with pytest.raises(DarkpyError, match="ends after layer 0"):
        load_weights(net, path)
    assert start_from_weights(net, path)[0] == 640 and net.trainer.iteration == 0
    assert values(net, 0, "biases") == [1, 2] and values(net, 1, "scales") == [1, 1]
    assert "layers 0 to 0" in caplog.text


def test_another_number_of_classes_gets_a_new_head_in_training_only(write, caplog):
    caplog.set_level(logging.INFO, "darkpy")
    net, path = Network(config(output=5)), write(ALL)
    new_head = values(net, 2, "weights")
    with pytest.raises(DarkpyError, match="3 classes"):
        load_weights(net, path)
    with pytest.raises(DarkpyError, match="needs"):
        start_from_weights(net, path, classes=4)
    assert start_from_weights(net, path)[0] == 0 and "the head is new" in caplog.text
    assert values(net, 1, "biases") == [27, 28] and values(net, 2, "weights") == new_head


def test_classes_are_counted_from_the_size(write):
    assert count_classes(config(), write(ALL)) is None
    assert count_classes(config(output="classes"), write(BODY + 12 * 7)) == 7
    with pytest.raises(DarkpyError, match="no other number of classes"):
        count_classes(config(output="classes"), write(ALL + 1))


@pytest.mark.parametrize(
    "key, floats, first_biases, next_biases",
    [
        ("dontload=1", ALL - FIRST, [0, 0], [1, 2]),  # skipped arrays take no bytes,
        ("dontloadscales=1", ALL - 6, [1, 2], [21, 22]),
        ("dontload=1", ALL, [0, 0], [27, 28]),  # but a complete file is not misread
        ("dontloadscales=1", ALL, [1, 2], [27, 28]),
    ],
)
def test_dontload(write, key, floats, first_biases, next_biases):
    net = Network(config(first=key))
    start_from_weights(net, write(floats))
    assert (values(net, 0, "biases"), values(net, 0, "scales")) == (first_biases, [1, 1])
    assert values(net, 1, "biases") == next_biases


def test_a_finished_model_is_loaded_whole_despite_dontload(write):
    load_weights(net := Network(config(last="dontload=1")), write(ALL))
    assert values(net, 2, "biases") == [35, 36, 37]


@pytest.mark.parametrize("output", [3, "classes"])
@pytest.mark.parametrize("floats", [ALL, BODY])
def test_partial(write, output, floats):
    source = write(floats)
    expected = HEADER[:12] + bytes(8) + source.read_bytes()[20 : 20 + 4 * FIRST]
    assert partial_weights(config(output=output), source, 1) == expected
    for count in (0, 5):
        with pytest.raises(DarkpyError):
            partial_weights(config(), source, count)


def test_export_replaces_only_its_own_files(tmp_path):
    net = Network(config())
    for name in ("mine.cfg", "best.weights"):
        (tmp_path / name).write_text("precious")
        with pytest.raises(DarkpyError, match="did not write it"):
            export(net, None, (tmp_path / name).with_suffix(".weights"))
        assert (tmp_path / name).read_text() == "precious"
    assert export(net, None, tmp_path / "new.weights") == export(
        net, None, tmp_path / "new.weights"
    )


def test_a_variance_that_is_below_zero_only_by_rounding_is_loaded(write):
    net, path = Network(config()), write(ALL)
    path.write_bytes(path.read_bytes()[:-4] + struct.pack("<f", -7e-44))
    load_weights(net, path)
    assert np.isfinite(net.forward(np.ones((1, 1, 4, 4), np.float32))).all()
    path.write_bytes(path.read_bytes()[:-4] + struct.pack("<f", -1e-3))
    with pytest.raises(DarkpyError, match="impossible values in the rolling_variance"):
        load_weights(net, path)
