"""What a training step does to the parameters, and what a network shows of itself."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest

from darkpy import DarkpyError
from darkpy.config import parse_config
from darkpy.layers import build_layers
from darkpy.model.inspection import feature_gradient
from darkpy.network import Diverged, Network

LAYERS = """
[conv] filters=6 size=3 pad=1 batch_normalize={bn} activation=leaky {first}
[maxpool] size=2 stride=2
[dropout] probability={drop}
[connected] output=3 activation=linear
[softmax]
"""
RNG = np.random.default_rng(0)
X, LABELS = RNG.random((8, 2, 6, 6), np.float32), RNG.integers(3, size=8)


def config(text):
    return parse_config("\n".join(text.split()))


def build(keys="", first="", bn=1, drop=0, **options):
    net = f"[net] {keys} batch=8 width=6 height=6 channels=2 learning_rate=0.1 decay=0.01"
    return Network(config(net + LAYERS.format(first=first, bn=bn, drop=drop)), **options)


def trainable(net):
    return [
        (layer, name, p) for layer in net.layers for name, p in layer.params.items() if p.trainable
    ]


def same_state(a, b):
    return all(np.array_equal(value, b[key]) for key, value in a.items())


@pytest.mark.parametrize("adam", [0, 1])
def test_the_update_follows_darknets_formulas(adam):
    net = build(f"adam={adam}", first="learning_rate=0.5")
    u, m, v = ({p: 0 for _, _, p in trainable(net)} for _ in range(3))
    for k in (1, 2, 3):
        before = {p: p.values.astype(float) for p in u}
        net.forward_train(X, LABELS)
        net.backward()
        assert all((p.values == before[p]).all() for p in u)
        net.update()
        for layer, name, p in trainable(net):
            rate, w = 0.05 if layer.index == 0 else 0.1, before[p]
            d = -8 * p.gradient - 0.01 * 8 * w * (adam or name == "weights")
            u[p], m[p], v[p] = 0.9 * u[p] + d, 0.9 * m[p] + 0.1 * d, 0.999 * v[p] + 0.001 * d**2
            adam_move = m[p] / (1 - 0.9**k) / (np.sqrt(v[p] / (1 - 0.999**k)) + 1e-7)
            np.testing.assert_allclose(
                p.values - w, rate * (adam_move if adam else u[p] / 8), rtol=1e-3, atol=1e-6
            )


def test_nesterov_looks_ahead_and_only_batchnorms_biases_get_the_bias_rate():
    net = build("nesterov=1 bias_rate=4")
    velocity = {p: 0 for _, _, p in trainable(net)}
    for _ in range(3):
        before = {p: p.values.astype(float) for p in velocity}
        net.train_step(X, LABELS)
        for layer, name, p in trainable(net):
            rate = 0.4 if (layer.index, name) == (0, "biases") else 0.1
            d = p.gradient + 0.01 * before[p] * (name == "weights")
            velocity[p] = 0.9 * velocity[p] + d
            expected = -rate * (0.9 * velocity[p] + d)
            np.testing.assert_allclose(p.values - before[p], expected, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("filters", [6, 40])
def test_muon_steps_along_the_gradients_singular_vectors_with_values_near_1(filters, plain):
    layers = LAYERS.format(first="", bn=1, drop=0).replace("filters=6", f"filters={filters}")
    keys = "[net] muon=0.2 batch=8 width=6 height=6 channels=2 learning_rate=0.1"
    net = Network(config(keys + layers), plain=plain)
    weights = net.layers[0].params["weights"]
    before = weights.values.reshape(filters, -1)
    net.train_step(X, LABELS)
    u, s, v = np.linalg.svd(weights.gradient.reshape(filters, -1), full_matrices=False)
    s /= np.linalg.norm(s)
    for _ in range(3):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    expected = before * filters**0.5 / np.linalg.norm(before) - 0.02 * (u * s) @ v
    np.testing.assert_allclose(weights.values.reshape(filters, -1), expected, atol=1e-5)


def test_subdivisions_add_up_to_the_whole_batch():
    whole, cut = build(bn=0), build("subdivisions=4", bn=0)
    for _ in range(2):
        assert cut.train_step(X, LABELS) == pytest.approx(whole.train_step(X, LABELS), rel=1e-5)
    for (_, _, a), (_, _, b) in zip(trainable(whole), trainable(cut)):
        np.testing.assert_allclose(a.values, b.values, atol=1e-6)


def test_new_rolling_statistics_start_from_the_first_batch_and_loaded_ones_do_not():
    new, loaded = build(), build()
    loaded.trainer.mark_statistics(loaded.layers[0], is_new=False)
    z = build(bn=0, first="", seed=0)
    z.layers[0].params["weights"].values = new.layers[0].params["weights"].values
    y = oracle.outputs(z, X)[0]
    z = np.where(y > 0, y, 10 * y)
    for net, rate in ((new, 1), (loaded, 0.01)):
        net.train_step(X, LABELS)
        params = net.layers[0].params
        np.testing.assert_allclose(
            params["rolling_mean"].values, rate * z.mean((0, 2, 3)), rtol=1e-4
        )
        variance = 1 - rate + rate * z.var((0, 2, 3), ddof=1)
        np.testing.assert_allclose(params["rolling_variance"].values, variance, rtol=1e-4)


def test_a_large_mean_does_not_spoil_the_variance():
    net = Network(
        config("[net] batch=8 width=6 height=6 channels=2 mean=-1000 [batchnorm] [softmax]")
    )
    net.forward_train(X, LABELS)
    np.testing.assert_allclose(
        net.layers[0].params["rolling_variance"].values, X.var((0, 2, 3), ddof=1), rtol=1e-3
    )


def test_frozen_means_unchanged_and_no_backward_work():
    net = build(first="stopbackward=1")
    before = net.trainer.state()
    net.train_step(X, LABELS)
    changed = {
        key.split(".")[0]
        for key, value in net.trainer.state().items()
        if "." in key and (value != before[key]).any()
    }
    assert changed == {"3"}
    assert {
        index for verb, index in net.trainer.passes.program.tape.labels if verb != "forward"
    } == {3, 4}


@pytest.mark.parametrize("threads", [1, 2, 3, 4])
def test_runs_repeat_and_resume_bit_for_bit(threads):
    unbroken, first, second = (build(drop=0.5, threads=threads) for _ in range(3))
    for net in (unbroken, unbroken, first):
        net.train_step(X, LABELS)
    second.trainer.restore(first.trainer.state())
    second.train_step(X, LABELS)
    assert same_state(unbroken.trainer.state(), second.trainer.state())


@pytest.mark.parametrize("plain", [False, True])
def test_stopbackward_with_a_number_freezes_for_so_many_updates(plain):
    net = build(first="stopbackward=2", plain=plain)
    weights, moved = net.layers[0].params["weights"], []
    for _ in range(4):
        before = weights.values
        net.train_step(X, LABELS)
        moved.append(bool((weights.values != before).any()))
    assert moved == [False, False, True, True]


@pytest.mark.parametrize("plain", [False, True])
def test_a_layers_output_is_for_the_images_as_they_were_given(plain):
    net, x = build(plain=plain), X.copy()
    expected = oracle.outputs(net, x)[0]
    net.forward(x)
    x[:] = 0
    np.testing.assert_allclose(net.layers[0].output, expected, atol=1e-5)
    net.layers[0].params["biases"].values = np.ones(6)
    with pytest.raises(DarkpyError, match="weights have changed"):
        net.layers[0].output  # noqa: B018


@pytest.mark.parametrize("plain", [False, True])
def test_inference_between_forward_and_backward_changes_no_gradient(plain):
    unbroken, broken = build(plain=plain), build(plain=plain)
    for net in (unbroken, broken):
        net.forward_train(X, LABELS)
        if net is broken:
            net.forward(1 - X)
        net.backward()
    assert (unbroken.parameters.gradients == broken.parameters.gradients).all()


def test_any_mix_of_sizes_takes_few_programs_and_a_dropped_net_is_freed_at_once():
    net, x = build(), RNG.random((256, 2, 6, 6), np.float32)
    expected = net.forward(x)
    for count in range(1, 257):
        np.testing.assert_allclose(net.forward(x[:count]), expected[:count], atol=1e-6)
    assert len(net.inference.programs) == 28
    assert len(net.inference.workspace.packed_weights) <= 4
    net.train_step(X, LABELS)
    parts = [net, net.layers[0], net.inference.programs[1].tape, net.trainer.passes.program.tape]
    parts = list(map(weakref.ref, parts))
    gc.disable()
    try:
        del net
        assert [part() for part in parts] == [None] * 4
    finally:
        gc.enable()


def test_dropout_draws_anew_and_keeps_the_mean():
    net = Network(
        config(
            "[net] batch=8 width=40 height=40 channels=3 "
            "[dropout] probability=0.3 [avgpool] [softmax]"
        )
    )
    masks = []
    for _ in range(2):
        net.train_step(np.ones((8, 3, 40, 40), np.float32), LABELS)
        masks.append(net.layers[0].output)
    assert masks[0].mean() == pytest.approx(1, abs=0.02)
    assert ((masks[0] == 0) & (masks[1] == 0)).mean() == pytest.approx(0.09, abs=0.01)


def test_the_first_maximum_gets_the_gradient():
    text = "[net] batch=1 width=2 height=2 channels=2 [conv] activation=linear "
    text += "[maxpool] size=2 stride=2 [cost]"
    x = np.float32([[[[0, 1], [1, 1]], [[10, 20], [30, 40]]]])
    for plain in (False, True):
        net = Network(config(text), plain=plain)
        weights = net.layers[0].params["weights"]
        weights.values = [1, 0]
        net.forward_train(x, np.zeros((1, 1)))
        net.backward()
        assert weights.gradient.ravel().tolist() == [1, 20]


def test_cross_entropy_is_stable():
    net = Network(config("[net] batch=1 width=1 height=1 channels=2 std=0.001 [softmax]"))
    assert net.forward_train(np.float32([1, 0]).reshape(1, 2, 1, 1), [1]) == pytest.approx(1000)


def test_initial_weights_are_darknets_times_init_scale():
    text = "[net] width=8 height=8 channels=50 init_scale=3 "
    text += "[conv] filters=50 size=2 [connected] output=20"
    conv, connected = (layer.params["weights"].values for layer in Network(config(text)).layers)
    assert conv.std() == pytest.approx(3 * (2 / 200) ** 0.5, rel=0.03)
    assert connected.max() == pytest.approx(3 * (2 / 2450) ** 0.5, rel=0.01)


def test_identity_init_has_hidden_filters_pass_their_channels_on():
    layers = "".join(
        f" [conv] filters={n} groups={groups} size=3 pad=1 batch_normalize={bn} activation=linear"
        for n, groups, bn in [(4, 1, 1), (6, 1, 1), (4, 2, 1), (3, 1, 0)]
    )
    keys = "[net] width=6 height=6 channels=2 init_scale=2 identity_init="
    net, usual = (Network(config(f"{keys}{flag}{layers}")) for flag in (1, 0))
    first, second, third, _ = oracle.outputs(net, X)
    np.testing.assert_allclose(second[:, :4], 2 * first, rtol=1e-4)
    np.testing.assert_allclose(third, 2 * second[:, [0, 1, 3, 4]], rtol=1e-4)
    for index, random in ((0, slice(None)), (1, slice(4, 6)), (3, slice(None))):
        ours, theirs = (n.layers[index].params["weights"].values[random] for n in (net, usual))
        assert (ours == theirs).all()


def test_divergence_names_the_first_bad_layer_and_changes_no_weight():
    net = build(bn=0)
    weights = net.layers[3].params["weights"]
    weights.values = np.full(weights.shape, np.inf)
    before = net.layers[0].params["weights"].values
    with pytest.raises(Diverged, match=r"layer 3, \[connected\](.|\n)*learning_rate"):
        net.train_step(X, LABELS)
    assert (net.layers[0].params["weights"].values == before).all()


def test_a_batch_that_diverges_leaves_the_net_as_it_was():
    net = build()
    before = net.trainer.state()
    with pytest.raises(Diverged, match="input"):
        net.train_step(X * np.nan, LABELS)
    assert same_state(before, net.trainer.state())


def test_forward_takes_any_count_follows_the_weights_and_allocates_no_gradients():
    net, x = build(), RNG.random((300, 2, 6, 6), np.float32)
    for count in (0, 1, 300):
        assert net.forward(x[:count]).shape == (count, 3)
    assert net.parameters.gradients is None
    for _ in range(2):
        expected = oracle.outputs(net, x)
        np.testing.assert_allclose(net.forward(x), expected[-1][:, :, 0, 0], atol=1e-5)
        np.testing.assert_allclose(net.layers[0].output, expected[0], atol=1e-4)
        net.train_step(X, LABELS)


def test_test_flip_averages_over_the_mirror_image():
    once, twice = build(), build("test_flip=1")
    expected = (once.forward(X) + once.forward(X[..., ::-1])) / 2
    np.testing.assert_allclose(twice.forward(X), expected, atol=1e-6)
    np.testing.assert_allclose(twice.forward_images(X.transpose(0, 2, 3, 1)), expected, atol=1e-6)


def test_integer_images_give_the_same_as_floats():
    net, images = build(), RNG.integers(256, size=(5, 6, 6, 2), dtype=np.uint8)
    expected = net.forward(images.transpose(0, 3, 1, 2) / 255)
    for same in (images, images.astype(np.uint16) * 257, np.float32(images / 255)):
        np.testing.assert_allclose(net.forward_images(same), expected, atol=1e-6)


def test_python_threads_may_share_a_net():
    net = build()
    expected = net.forward(X)
    with ThreadPoolExecutor(4) as pool:
        for i, got in enumerate(pool.map(lambda i: net.forward(X[: i % 8 + 1]), range(40))):
            np.testing.assert_allclose(got, expected[: i % 8 + 1], atol=1e-6)


def test_feature_gradient_is_that_of_the_class_score():
    net, images = build(), RNG.integers(256, size=(2, 6, 6, 2), dtype=np.uint8)
    features, gradient = feature_gradient(net, images, np.array([2, 0]))
    np.testing.assert_allclose(
        features, oracle.outputs(net, images.transpose(0, 3, 1, 2) / 255)[2], atol=1e-5
    )
    np.testing.assert_allclose(
        gradient.reshape(2, -1), net.layers[3].params["weights"].values[[2, 0]], atol=1e-6
    )


@pytest.mark.parametrize(
    "x, labels",
    [(X[:7], LABELS[:7]), (X[:, :1], LABELS), (X.astype(np.uint8), LABELS), (X.tolist(), LABELS),
     (X, LABELS + 3), (X, LABELS - 3), (X, LABELS[:7]), (X, LABELS / 2), (X, None)],
)  # fmt: skip
def test_bad_arguments_are_refused(x, labels):
    with pytest.raises(DarkpyError):
        build().train_step(x, labels)


@pytest.mark.parametrize(
    "layers, expected",
    [
        (
            "[maxpool] size=4 stride=4 padding=0 [maxpool] size=2 padding=0",
            ":10: .*no pixel.*1 x 1 x 3",
        ),
        ("[conv] [route] layers=-3", ":7: .*cannot read layer -2"),
        ("[conv] [shortcut] from=5", ":7: .*cannot read layer 5"),
        ("[conv] filters=4 groups=2", ":7: .*6 x 6 x 3.*6 x 6 x 4"),
        ("[conv] [conv] stride=2 [route] layers=0,1", ":9: .*6 x 6 x 1.*3 x 3 x 1"),
        ("[conv] stride=0", ":6: .*at least 1"),
        ("[dropout] probability=1.5", ":6: .*below 1"),
        ("[conv] activation=rleu", "did you mean `relu`"),
        ("[conv] filtres=3", "did you mean `filters`"),
        ("[convolution]", "did you mean `convolutional`"),
        ("[softmax] [connected]", ":6: .*holds the loss"),
        ("[connected] output=10 [softmax]", "(?s):6: .*10 outputs.*3 classes.*output=classes"),
    ],
)
def test_a_faulty_layer_is_refused_at_its_line(layers, expected):
    with pytest.raises(DarkpyError, match=expected):
        build_layers(config(f"[net] width=6 height=6 channels=3 {layers}"), classes=3)


def test_images_may_be_read_only_or_unaligned():
    net, read_only = build(), X.copy()
    read_only.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    for same in (read_only, unaligned):
        assert (net.forward(same) == net.forward(X)).all()
