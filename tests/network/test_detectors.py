"""Whole detectors: both modes against the oracle, their output, their files and their faults."""

import numpy as np
import oracle
import pytest
from oracle import save_weights
from test_against_oracle import build, check_training_pass, relative_error

from darkpy.config import parse_config
from darkpy.errors import DarkpyError
from darkpy.layers import build_layers
from darkpy.network.gradcheck import check_network
from darkpy.network.profile import profile
from darkpy.network.weights import count_classes, load_weights, start_from_weights
from darkpy.ops import detection_loss

ANCHORS = "num=4 anchors=5,7,12,9,17,24,36,26"


def detector(keys="", net="", classes="3", activation="linear"):
    """Two heads, with a route's groups, SPP, a pool of stride 1 and a depthwise convolution."""
    scores = (
        f"[conv] filters=auto activation={activation} [yolo] classes={classes} {ANCHORS} {keys}"
    )
    return f"""
    [net] batch=4 width=48 height=32 channels=3 {net}
    [conv] filters=32 size=4 stride=4 batch_normalize=1 activation=leaky
    [route] layers=-1 groups=2 group_id=1
    [conv] filters=16 size=5 pad=1 stride=2 groups=16 batch_normalize=1 activation=mish
    [maxpool] size=2 stride=1
    [maxpool] size=5 stride=1
    [route] layers=-1,-2
    [conv] filters=24 batch_normalize=1 activation=leaky
    {scores} mask=2,3
    [route] layers=6
    [upsample] stride=2
    [route] layers=-1,0
    {scores} mask=0,1
    """


def batch_for(net):
    rng = np.random.default_rng(0)
    x = rng.random((4, *net.layers[0].input_shape), np.float32)
    truths = net.heads.random_labels(rng, 4)
    truths[1], truths[2, 3:] = 0, 0  # a background image, and one with fewer boxes
    return x, truths


HEADS = {
    "v3": ("", "linear"),
    "v4": ("iou_loss=ciou scale_x_y=1.1 iou_thresh=.213 max_delta=5 ignore_thresh=.2", "linear"),
    "v7": ("iou_loss=ciou new_coords=1 scale_x_y=2 objectness_smooth=1 iou_thresh=.2", "logistic"),
    "own": ("loss=darkpy", "linear"),
}


def check_detector(head, plain):
    keys, activation = HEADS[head]
    net = build(detector(keys, activation=activation), threads=2, plain=plain)
    x, truths = batch_for(net)
    maps = oracle.outputs(net, x)
    slots = [maps[index].transpose(0, 2, 3, 1).reshape(4, -1, 8) for index in (8, 13)]
    output = net.forward(x)
    assert (output.shape, output.dtype, net.outputs) == ((4, 2 * (24 + 96), 8), np.float32, 3)
    np.testing.assert_allclose(output, np.concatenate(slots, axis=1), rtol=1e-4, atol=1e-6)
    assert net.forward(x[:0]).shape == (0, 240, 8)

    check_training_pass(net, x, truths)


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("head", HEADS)
def test_against_the_oracle(head, plain):
    check_detector(head, plain)


def test_nothing_runs_eagerly_in_the_fast_mode():
    net = build(
        detector(HEADS["v4"][0]).replace("[upsample]", "[dropout] probability=.1 [upsample]")
    )
    net.forward(batch_for(net)[0])
    assert not net.inference.programs[4].tape.python
    assert not net.trainer.prepare().program.tape.python


@pytest.mark.parametrize(
    "keys",
    [
        *(f"loss=darkpy iou_loss={kind}" for kind in ("iou", "giou", "diou", "ciou")),
        "loss=darkpy scale_x_y=1.5 label_smooth_eps=.1",
        "loss=darkpy objectness_smooth=0 obj_normalizer=3 cls_normalizer=.5",
        HEADS["v4"][0],
        HEADS["v7"][0],
    ],
)
def test_gradcheck(keys):
    net = build(detector(keys, activation="logistic" if "new" in keys else "linear"), threads=1)
    assert [check for check in check_network(net) if not check.passed] == []


def test_gradcheck_finds_a_wrong_gradient_of_boxes(monkeypatch):
    def wrong(*args):
        losses, dx = detection_loss(*args)
        return losses, dx * np.where(np.arange(16) % 8 == 2, 1.01, 1)

    monkeypatch.setattr("darkpy.layers.yolo.detection_loss", wrong)
    checks = check_network(build(detector("loss=darkpy"), plain=True))
    assert [check.index for check in checks if not check.passed] == [8, 13]


def test_an_images_loss_is_its_own():
    without_batchnorm = detector("loss=darkpy", "subdivisions={}").replace("batch_normalize=1", "")
    whole, cut = (build(without_batchnorm.format(parts)) for parts in (1, 4))
    x, truths = batch_for(whole)
    assert whole.forward_train(x, truths) == pytest.approx(cut.forward_train(x, truths), rel=1e-5)
    whole.backward(), cut.backward()
    assert relative_error(cut.parameters.gradients, whole.parameters.gradients) < 1e-5


@pytest.mark.parametrize("head", HEADS)
def test_it_learns_to_find_a_box(head):
    keys, activation = HEADS[head]
    keys = keys.removesuffix("ignore_thresh=.2") + " ignore_thresh=1"  # no rough box may score high
    settling = "policy=poly power=1 max_batches=400"
    text = detector(keys, f"adamw=1 learning_rate=.003 rolling_rate=.2 {settling}", "3", activation)
    net = build(text.replace("filters=auto", "filters=auto size=3 pad=1"))  # to see the box's edges
    truths = np.float32([[[n % 3, 0.23 + 0.18 * n, 0.55, 0.25, 0.375]] for n in range(4)])
    x = np.zeros((4, 3, 32, 48), np.float32)
    for n, (label, centre) in enumerate(truths[:, 0, :2]):
        x[n, int(label), 12:24, round(48 * centre) - 6 : round(48 * centre) + 6] = 1
    for _ in range(400):
        net.train_step(x, truths)
    output = net.forward(x)
    best = output[range(4), output[..., 4].argmax(axis=1)]
    np.testing.assert_allclose(best[:, :4], truths[:, 0, 1:], atol=0.02)
    assert best[:, 5:].argmax(axis=1).tolist() == [0, 1, 2, 0]


def test_a_new_head_expects_few_objects():
    net = build(detector("prior=.02").replace("filters=auto", "filters=auto init_scale=0"))
    output = net.forward(batch_for(net)[0])
    np.testing.assert_allclose(
        output[..., 4:], np.tile([0.02, 0.25, 0.25, 0.25], (4, 240, 1)), 1e-5
    )


def test_its_rolling_statistics_keep_up_with_a_short_run():
    assert build(detector()).config.net.optimiser.rolling_rate == 0.1


def test_a_wrong_activation_before_a_head_gets_a_warning(caplog):
    build(detector())
    assert not caplog.text
    build(detector().replace("activation=linear", "", 1))
    assert "expects activation=linear, not logistic" in caplog.text


def test_a_step_can_be_profiled():
    assert [row.kind for row in profile(build(detector()), seconds=0).layers].count("yolo") == 2


def test_weights_of_other_classes_give_all_but_the_heads(tmp_path):
    old, same = build(detector(classes="7"), seed=1), build(detector(classes="7"), seed=2)
    save_weights(old, path := tmp_path / "old.weights")
    load_weights(same, path)
    x = batch_for(old)[0]
    assert (same.forward(x) == old.forward(x)).all()

    text = detector(classes="auto").replace("[upsample]", "[conv] filters=8 [upsample]")
    old, new = build(text, classes=7, seed=1), build(text, classes=2, seed=2)
    save_weights(old, path)
    assert count_classes(new.config, path) == 7
    assert start_from_weights(new, path) == (0, {0, 2, 6, 10})
    assert (new.layers[10].weights == old.layers[10].weights).all()  # it lies between the heads
    with pytest.raises(DarkpyError, match=r"it would fit with 7 classes in each \[yolo\]"):
        load_weights(new, path)


def test_a_run_writes_numbers_for_auto():
    rendered = build(detector(classes="auto"), classes=2).config.render(2)
    assert "auto" not in rendered and rendered.count("filters=14\n") == 2
    assert build_layers(parse_config(rendered))[-1].classes == 2


def test_freezing_leaves_a_new_neck_to_learn():
    text = detector(net="freeze=1")
    assert [layer.frozen for layer in build(text).layers] == [True] * 7 + [False] * 7
    named = text.replace("activation=mish", "activation=mish tensors=conv,bn")
    assert [layer.frozen for layer in build(named).layers] == [True] * 3 + [False] * 11


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("filters=auto", "filters=255", r"2 anchors x \(5 \+ 3 classes\) = 16 channels, not 255"),
        ("filters=24", "filters=auto", r"needs a \[yolo\] as the next layer"),
        ("mask=2,3", "mask=2,4", "different anchors from 0 to 3"),
        ("mask=2,3", "mask=2,2", "different anchors from 0 to 3"),
        ("36,26", "36", "needs 4 pairs"),
        ("36,26", "36,0", "needs 4 pairs"),
        ("classes=3", "classes=2", "has 3 classes, but the first has 2"),
        ("classes=3", "classes=auto", "needs a data set or weights"),
        ("mask=2,3", "mask=2,3 iou_loss=siou", "not a supported iou_loss"),
        ("mask=2,3", "mask=2,3 loss=darkpy iou_loss=mse", "not a supported iou_loss"),
        ("mask=2,3", "mask=2,3 embedding_layer=-2", "does not support `embedding_layer`"),
        ("mask=0,1", "mask=0,1 [route] layers=0", r"must end in \[yolo\]"),
        ("[route] layers=6", "[route] layers=6 [softmax] [route] layers=6", "no other loss"),
        ("[route] layers=6", "[route] layers=-1", "holds the loss"),
        ("[upsample] stride=2", "[upsample] stride=-2", "at least 1"),
        ("[yolo]", "[region]", r"does not support \[region\]"),
    ],
)
def test_faults_are_named(old, new, message):
    with pytest.raises(DarkpyError, match=message):
        build(detector().replace(old, new, 1))
