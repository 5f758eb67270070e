"""From masks to areas, as a user goes."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import segmenters
from PIL import Image
from test_docs import blocks
from test_mpi import train as train_on_ranks
from test_mpi import with_mpi

import darkpy
from darkpy import DarkpyError
from darkpy.config import bundled_cfgs, load_config, parse_config
from darkpy.tasks.masks import Mask, Masks
from darkpy.tasks.segment import Segment
from darkpy.tasks.sizing import sized


def made_up(truth, scores, **keys):
    """The task and the Evaluation of a net that gives these (classes, 16, 24) scores."""
    task = Segment(parse_config(segmenters.CFG, "net", keys), len(scores))
    labels = Masks.of(task.names, [Mask.of(truth)]).labels
    return task, task.evaluate("test", np.float32(scores).reshape(1, -1), labels, np.empty(0))


def test_the_scores_are_an_independent_count_of_the_masks_that_predict_writes(
    first_segmenter, masked, cli, tmp_path
):
    tested = cli.json("test", first_segmenter)
    arguments = "--model", first_segmenter, "--labels", "written", "--draw", "drawn"
    answers = cli.json("predict", masked / "test/images", *arguments)
    confusion = np.zeros((3, 3), int)
    for answer in answers:
        name = Path(answer["path"]).name
        true, found = (
            np.array(Image.open(x / name)) for x in (masked / "test/masks", tmp_path / "written")
        )
        assert answer["areas"] == dict(
            zip(segmenters.NAMES, np.bincount(found.ravel(), minlength=3))
        )
        np.add.at(confusion, (true[true != 255], found[true != 255]), 1)
    hits, both = confusion.diagonal(), confusion.sum(0) + confusion.sum(1)
    assert [x["name"] for x in tested["classes"]] == segmenters.NAMES
    assert [x["iou"] for x in tested["classes"]] == pytest.approx(hits / (both - hits))
    assert [x["dice"] for x in tested["classes"]] == pytest.approx(2 * hits / both)
    assert tested["miou"] == pytest.approx(np.mean(hits / (both - hits))) and tested["miou"] > 0.85


@pytest.mark.parametrize("resize, rows", [("stretch", slice(16)), ("letterbox", slice(4, 12))])
def test_scores_are_enlarged_before_the_best_is_taken(resize, rows):
    scores = np.random.default_rng(0).normal(size=(5, 16, 24)).astype(np.float32)
    box = 0, rows.start or 0, 24, rows.stop
    large = [Image.fromarray(x).resize((300, 100), Image.Resampling.BILINEAR, box) for x in scores]
    _, result = made_up(np.argmax(large, axis=0).astype(np.uint8), scores, resize=resize)
    assert result.miou > 0.9995


def test_a_large_picture_needs_no_scores_of_its_size():
    scores = np.random.default_rng(0).normal(size=(20, 16, 24)).astype(np.float32)
    decode = made_up(np.zeros((8, 8), np.uint8), scores)[0].decoder(1, None)
    tracemalloc.start()
    (answer,) = decode(scores.reshape(1, -1), np.array([[4000, 3000]]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert answer.mask.shape == (3000, 4000) and sum(answer.areas.values()) == 4000 * 3000
    assert peak < 4 * 4000 * 3000  # the scores of one class


def test_the_diagnosis_knows_only_background_and_thin_structures():
    truth, scores = np.zeros((320, 480), np.uint8), np.zeros((2, 16, 24))
    truth[:, 100:115] = 1
    task, result = made_up(truth, scores)
    assert "only background" in result.failure()
    (remark,) = result.remarks(task.config.net)
    assert "too thin" in remark and "`1` 1.5" in remark

    truth[:, :240], scores[1, :, :12] = 1, 1
    task, result = made_up(truth, scores)
    assert not result.failure() and not list(result.remarks(task.config.net))


def test_drawing_tints_the_classes_and_leaves_the_background(first_segmenter):
    pixels = np.full((200, 300, 3), 30, np.uint8)
    pixels[60:160, 100:200, 0] = 220
    (answer,) = darkpy.load(first_segmenter).predict([pixels])
    drawn = np.asarray(answer.draw())
    assert answer.mask[120, 130] == 1 and answer.found() == ["red"]
    assert (drawn[120, 130] != pixels[120, 130]).any() and (drawn[:, :60] == 30).all()


def test_the_pages_python_runs_and_its_onnx_recipe_gives_the_mask(
    first_segmenter, masked, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    Image.open(next(masked.glob("test/images/*"))).save("photo.jpg")
    darkpy.export(first_segmenter, "masks.onnx")
    code, names = "\n".join(blocks("docs/masks.md", "python")), {}
    exec(
        code.replace("weights/segment", first_segmenter.as_posix()).replace("new-photos/", "."),
        names,
    )
    assert "'green':" in capsys.readouterr().out
    assert np.mean(names["mask"] == names["result"].mask) > 0.99


@pytest.mark.parametrize("keys", [{"resize": "crop"}, {"test_flip": 1}, {"mixup": 1}])
def test_keys_that_would_part_a_mask_from_its_pixels_are_refused(keys):
    with pytest.raises(DarkpyError, match="a net for masks cannot have it"):
        Segment.adapt(parse_config(segmenters.CFG, "net", keys))


def test_a_net_with_smaller_maps_learns_too(masked, tmp_path):
    cfg = tmp_path / "coarse.cfg"
    cfg.write_text(segmenters.CFG.replace("[upsample]\nstride=2\ninterpolation=bilinear\n", ""))
    run = darkpy.train(cfg, masked, out=tmp_path / "run", threads=1, quiet=True)
    assert run.history[-1].validation_miou > 0.8


@pytest.mark.parametrize("width, chosen", [(3, (640, 480)), (300, (288, 224))])
def test_thin_structures_get_a_larger_input(width, chosen):
    mask = np.zeros((480, 640), np.uint8)
    mask[:, 50 : 50 + width] = 1
    sizes, config = np.array([[640, 480]]), load_config(bundled_cfgs()["segment"])
    detail = Masks.of(["a", "b"], [Mask.of(mask)]).detail(sizes)
    input = sized(config, 100, sizes, detail, Segment.budget).net.input
    assert (input.width, input.height) == chosen


@with_mpi
def test_mpi_ranks_learn_masks(masked, project):
    Path("unet.cfg").write_text(segmenters.CFG)
    train_on_ranks(2, "unet.cfg", "--data", masked)
    run = darkpy.Run("weights/unet")
    validated = darkpy.test(run, split="validation", quiet=True).miou
    assert validated == pytest.approx(run.record.best.validation_miou) and validated > 0.8
