"""Bilinear [upsample] and [softmax] spatial=1."""

import numpy as np
import oracle
import pytest
from test_against_oracle import build, check

from darkpy import ops
from darkpy.errors import DarkpyError
from darkpy.exports import export

ENLARGE = "[upsample] stride={} interpolation=bilinear"
DOUBLE = ENLARGE.format(2)


def segmenter(classes=3, size=(7, 5), ending=DOUBLE, keys="", batch=3):
    return (
        f"[net] batch={batch} width={size[0]} height={size[1]} channels=3 {keys} "
        "[conv] filters=8 size=3 pad=1 activation=tanh "
        f"[conv] filters={classes} activation=linear {ending} [softmax] spatial=1"
    )


def batch_for(net):
    rng, count = np.random.default_rng(0), net.config.net.optimiser.batch
    x = rng.random((count, *net.layers[0].input_shape), np.float32)
    return x, net.heads.random_labels(rng, count)


def test_enlarging_on_paper():
    x = np.array([0.0, 4, 12]).reshape(1, 1, 3, 1)
    assert ops.interpolate(x, 2)[0, :, :, 0].tolist() == [[0, 1, 3, 6, 10, 12]] * 2


def test_the_loss_on_paper():
    scores = np.log([[0.8, 0.2], [0.4, 0.6], [0.1, 0.9]]).reshape(1, 1, 3, 2)
    sums = ops.class_sums(scores, np.array([0.0, 1, -1]).reshape(1, 1, 1, 3))
    entropy, dice = -(np.log(0.8) + np.log(0.6)) / 2, (2.6 / 3.2 + 2.2 / 2.8) / 2
    assert ops.mask_loss(sums, 1, 0.5) == pytest.approx([entropy + 0.5 * (1 - dice)])


@pytest.mark.parametrize(
    "classes, size, ending, threads, plain",
    [
        (2, (7, 5), ENLARGE.format(4), 1, False),
        (2, (7, 5), ENLARGE.format(4), 1, True),
        (12, (90, 11), ENLARGE.format(4), 2, False),  # several strips
        (37, (9, 1), ENLARGE.format(3), 4, False),  # more threads than rows
        (16, (33, 20), "", 3, False),
        (3, (6, 6), f"{DOUBLE} {DOUBLE} scale=2", 2, False),
        (3, (6, 6), "[upsample] [activation] activation=tanh", 2, False),
    ],
)
def test_against_the_oracle(classes, size, ending, threads, plain):
    net = check(segmenter(classes, size, ending), threads, plain)
    assert plain or not net.trainer.passes.program.tape.python


@pytest.mark.parametrize("plain", [False, True])
def test_pixels_that_are_not_counted_give_no_loss_and_no_gradient(plain):
    net = build(segmenter(ending=""), plain=plain, threads=1)
    x, masks = batch_for(net)
    masks[0], results = -1, []
    for first, labels in [(x[0].copy(), masks), (1 - x[0], masks.astype(np.uint8))]:
        x[0] = first
        loss = net.forward_train(x, labels)
        net.backward()
        results.append([loss, *net.layers[0].params["weights"].gradient.flat])
    assert results[0] == results[1]
    assert net.forward_train(x, np.full_like(masks, -1)) == pytest.approx(0, abs=1e-7)
    net.backward()
    assert not net.layers[0].params["weights"].gradient.any()


def test_masks_that_do_not_fit_are_refused():
    net = build(segmenter(), threads=1)
    x, masks = batch_for(net)
    for wrong in (masks + 1, masks - 1, masks[:, :5], masks / 2):
        with pytest.raises(DarkpyError, match="mask"):
            net.train_step(x, wrong)


def test_a_task_gets_the_scores_before_they_are_enlarged():
    net = build(segmenter(), threads=1)
    x, _ = batch_for(net)
    assert (net.outputs, net.heads.for_task.shape) == (3, (3, 5, 7))
    assert net.forward(x).shape == (3, 3, 10, 14)
    scores = net.forward_images(x.transpose(0, 2, 3, 1))
    np.testing.assert_allclose(scores, oracle.outputs(net, x)[1], atol=1e-5)


def test_the_dice_term_finds_an_object_of_a_hundredth_of_the_pixels():
    rng, recalls = np.random.default_rng(0), []
    masks = (rng.random((8, 20, 20)) < 0.01).astype(np.uint8)
    x = np.float32(0.5 + rng.normal(0, 0.1, (8, 3, 20, 20)) + 0.3 * masks[:, None])
    for dice in (0, 1):
        text = segmenter(2, (20, 20), "", "learning_rate=0.1 mean=0.5 std=0.25", batch=8)
        net = build(f"{text} dice={dice}", threads=1)
        for _ in range(65):
            net.train_step(x, masks)
        recalls.append(net.forward(x).argmax(axis=1)[masks == 1].mean())
    assert recalls[0] < 0.2 and recalls[1] > 0.7


def test_on_one_pixel_it_is_the_ordinary_softmax_and_learns_no_masks():
    body = "[net] batch=3 width=4 height=4 channels=3 [avgpool] [softmax]"
    net, x = build(f"{body} spatial=1"), np.random.default_rng(0).random((3, 3, 4, 4), np.float32)
    assert np.array_equal(net.forward(x), build(body).forward(x))
    with pytest.raises(DarkpyError, match="for a classifier, remove `spatial`"):
        net.trainer.task.check_layers()


@pytest.mark.parametrize("text", [segmenter(ending=""), segmenter().replace("spatial=1", "")])
@pytest.mark.parametrize("program", [None, "darknet", "opencv"])
def test_darknets_sections_cannot_hold_them(text, program, tmp_path):
    with pytest.raises(DarkpyError, match="export to .onnx"):
        export(build(text), None, tmp_path / "net.weights", program)
    assert not list(tmp_path.iterdir())
