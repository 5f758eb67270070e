"""A user's layer that is made of darkpy's operations exports to ONNX with no further line."""

import numpy as np
import onnxruntime
import own_layers
import pytest
from test_against_oracle import build

from darkpy.exports import export

pytestmark = pytest.mark.peer


@pytest.mark.parametrize("kind", own_layers.KINDS)
def test_onnx_runtime_gives_the_same_probabilities(kind, tmp_path):
    own_layers.register()
    net, x = build(own_layers.cfg(kind)), np.random.default_rng(0).random((5, 2, 4, 6), np.float32)
    net.layers[1].pure = False  # it need not say so
    (path,) = export(net, None, tmp_path / "net.onnx")[:1]
    (theirs,) = onnxruntime.InferenceSession(path).run(None, {"images": x})
    np.testing.assert_allclose(theirs, net.forward(x), atol=1e-5)
