"""Whatever a cfg or a weights file holds, it gives a result or a DarkpyError."""

import math
import struct
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_against_oracle import MIXED, SQUEEZE, build

from darkpy.config import load_config, parse_config
from darkpy.config.options import POLICIES
from darkpy.config.schedule import rate_at
from darkpy.errors import DarkpyError
from darkpy.layers import build_layers
from darkpy.layers.table import LAYER_TYPES
from darkpy.network.footprint import training_bytes
from darkpy.network.weights import load_weights, start_from_weights, weights_bytes

CFGS = [MIXED.split(), f"{SQUEEZE} [softmax] [cost]".split()]  # as lists of lines
NET_KEYS = [*load_config("mnist").net.by_key(), "min_ratio", "max_ratio", "inputs"]
LAYER_KEYS = sorted({line.partition("=")[0] for lines in CFGS for line in lines if "=" in line})
LAYER_KEYS += ["stride_x", "padding", "temperature", "type", "stopbackward", "output", "scale"]
NUMBERS = [*map(str, [0, 1, 2, 3, -1, -99, 0.5, 255, 2**16, 2**31 - 1, 2**32, 3e38, -3e38, 1e-320])]
NUMBERS += ["1e308", "1e999", "nan"]
WORDS = ["", ",", "1,", "1,2", "-1,-1", "auto", "classes", "(", "a{99999999999}", "²", "٣", "\0"]
GOOD_VALUES = {"resize": "crop", "interpolation": "bicubic", "names": "imagenet", "inputs": "16"}
GOOD_VALUES |= {"precision": "16", "policy": "cosine", "task": "classify", "prepare": "mnist"}
GOOD_VALUES |= {"unlabelled": "skip"}
values = st.sampled_from(NUMBERS + WORDS)
lines = st.one_of(
    st.builds("{}={}".format, st.sampled_from(LAYER_KEYS), values),
    st.builds("[{}]".format, st.sampled_from(["net", *LAYER_TYPES])),
    st.text(max_size=5),
)


def use(read):
    """Returns whether the cfg was accepted."""
    try:
        config = read()
        layers = build_layers(config, 7 if config.has_open_classes else None)
    except DarkpyError:
        return False
    assert all(min(layer.shape) >= 1 for layer in layers)
    assert training_bytes(layers, config.net) > 0
    assert not any(math.isnan(rate_at(config.net.schedule, step, 0)) for step in (1, 2, 5000))
    assert parse_config(config.render()).net == config.net
    return True


def test_any_edit_of_a_cfg():
    outcomes = []

    @settings(max_examples=200)
    @given(
        st.sampled_from(CFGS),
        st.lists(st.tuples(st.integers(0, 70), lines, st.booleans()), min_size=1, max_size=3),
    )
    def check(original, edits):
        edited = list(original)
        for at, line, replaces in edits:
            edited[at : at + replaces] = [line]
        outcomes.append(use(lambda: parse_config("\n".join(edited))))

    check()
    assert all(use(lambda cfg=cfg: parse_config("\n".join(cfg))) for cfg in CFGS)
    assert 5 < sum(outcomes) < len(outcomes) - 5


@pytest.mark.parametrize("key", NET_KEYS)
def test_any_value_of_a_net_key(key):
    policies = [policy for policy, keys in POLICIES.items() if key in keys] or ["poly"]
    text = "[net] width=4 height=4 channels=1 max_batches=9 steps=1 scales=2 [softmax]"
    text = text.replace(" ", "\n")
    for policy in policies:
        accepted = [
            use(partial(parse_config, text, overrides={"policy": policy, key: value}))
            for value in [*NUMBERS, *WORDS, GOOD_VALUES.get(key, "")]
        ]
        assert any(accepted), "no value of this key is accepted"


def test_any_bytes_as_a_cfg(tmp_path):
    @given(st.sampled_from([b"", b"[net]\n", b"\xef\xbb\xbf[net]\r"]), st.binary(max_size=30))
    def check(start, rest):
        (tmp_path / "any.cfg").write_bytes(start + rest)
        assert not use(lambda: load_config(tmp_path / "any.cfg"))  # too short to be a net

    check()
    (tmp_path / "any.cfg").write_bytes(b"\xef\xbb\xbf" + "\r".join(CFGS[0]).encode())
    assert use(lambda: load_config(tmp_path / "any.cfg"))


@pytest.mark.parametrize("load", [load_weights, start_from_weights])
def test_any_damage_to_a_weights_file(tmp_path, load):
    net = build(
        "[net] width=2 height=2 channels=1 [conv] filters=2 batch_normalize=1 [batchnorm] "
        "[connected] output=3 [softmax]"
    )
    whole, path = weights_bytes(net), tmp_path / "any.weights"
    path.write_bytes(whole)
    load(net, path)  # the undamaged file is accepted
    words = st.sampled_from(
        [struct.pack("<f", x) for x in (math.nan, math.inf, -1)] + [b"\xff" * 8]
    )

    @settings(max_examples=200)
    @given(st.integers(0, 50), words | st.binary(max_size=8), st.integers(0, 280) | st.none())
    def check(word, patch, length):
        damaged = whole[: 4 * word] + patch + whole[4 * word + len(patch) :]
        path.write_bytes(damaged.ljust(length or 0, b"\0")[:length])
        with suppress(DarkpyError):
            load(net, path)
            assert path.stat().st_size % 4 == 0 and path.stat().st_size > 20, "a cut file was read"
        assert np.isfinite(net.parameters.values).all() and 0 <= net.seen < 2**64

    check()
