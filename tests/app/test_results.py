"""What `predict` and `stream` give in Python: results that draw, show and describe themselves."""

import io
import pickle
import weakref

import numpy as np
import pytest
from detectors import scene
from PIL import Image
from test_video import frames_of, write_video

import darkpy

RED, GREEN = (0, 6, 12, 38, 44), (1, 56, 24, 88, 56)


def test_a_result_is_what_the_command_prints_and_draws(detector, cli):
    Image.fromarray(scene(RED)).save("red.png")
    (result,) = darkpy.load(detector).predict("red.png")
    (entry,) = cli.json("predict", "red.png", "--draw", "out")
    assert result.to_dict() | {"drawing": entry["drawing"]} == entry
    result.draw().save(jpeg := io.BytesIO(), "JPEG", quality=90, subsampling=0)
    assert np.array_equal(Image.open(jpeg), Image.open(entry["drawing"]))
    assert not np.array_equal(result.draw(), scene(RED))


def test_every_kind_of_picture_is_drawn_as_it_was_when_it_was_given(detector):
    net, array = darkpy.load(detector), scene(RED)
    (image := Image.fromarray(array)).save("red.png")
    expected = net.predict("red.png")[0].draw()
    with Image.open("red.png") as opened, open("red.png", "rb") as file:
        results = [net.predict(x)[0] for x in (array, image, opened, file.read(), iter([array]))]
    array[:] = 0
    image.paste(0, (0, 0, 96, 64))
    for result in [*results, *pickle.loads(pickle.dumps(results))]:
        assert result.draw().tobytes() == result.draw().tobytes() == expected.tobytes()
        assert "path" not in result.to_dict()


def test_a_drawing_is_upright_and_is_not_turned_again(detector):
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(np.rot90(scene(RED))).save("turned.jpg", exif=exif)
    net = darkpy.load(detector)
    drawing = net.predict("turned.jpg")[0].draw()
    assert drawing.size == net.predict(drawing)[0].draw().size == (96, 64)


def test_kept_results_do_not_keep_all_their_pictures(detector, monkeypatch):
    monkeypatch.setattr("darkpy.model.answers.KEPT_BYTES", 50_000)
    net, pictures = darkpy.load(detector), [scene(RED) for _ in range(9)]
    results = net.predict(pictures)
    assert results[0].draw() == results[-1].draw()
    first = weakref.ref(pictures[0])
    del pictures
    net.predict(scene())
    with pytest.raises(darkpy.DarkpyError, match="the picture is gone"):
        results[0].draw()
    assert first() is None and "<img" not in results[0]._repr_html_()


def test_a_notebook_shows_the_drawing_and_names_stay_text(trained):
    net = darkpy.load(trained)
    net.labels = ["<b>", "<b>a", "<b>b"]
    page = net.predict(scene())[0]._repr_html_()
    assert '<img src="data:image/jpeg;base64,' in page and "&lt;b&gt;" in page and "<b>" not in page


@pytest.mark.parametrize("threads", [1, 2])
def test_a_videos_results_are_those_of_its_frames_and_draw_in_any_order(detector, threads):
    write_video("clip.mp4", [scene(RED, seed=n) for n in range(10)], np.arange(10) / 25)
    net = darkpy.load(detector, threads=threads)
    results = net.predict("clip.mp4", every=3)
    assert [(x.path, x.frame, x.seconds) for x in results] == [
        ("clip.mp4", n, n / 25) for n in (0, 3, 6, 9)
    ]
    alone = net.predict([frame.pixels for frame in frames_of("clip.mp4")], every=3)
    for n in (1, 2, 0, 3, 1):
        assert results[n].detections[0].box == pytest.approx(alone[n].detections[0].box, abs=1e-3)
        assert results[n].draw() == alone[n].draw()


def test_a_stream_answers_each_picture_before_it_asks_for_the_next(trained):
    asked = []
    camera = (asked.append(n) or scene(size=(300, 200)) for n in range(3))
    assert [len(asked) for _ in darkpy.load(trained, threads=2).stream(camera)] == [1, 2, 3]


def test_only_the_chosen_classes_are_found(detector, cli):
    net, both = darkpy.load(detector), scene(RED, GREEN)
    (every,), (green,) = net.predict(both), net.predict(both, classes=["green"])
    assert green.detections == [x for x in every.detections if x.label == "green"] != []
    assert net.predict(scene(RED), classes="green")[0].best.label == "green"
    assert set(net.predict(both, threshold=0, classes="red")[0].found()) == {"red"}
    Image.fromarray(both).save("both.png")
    assert len(cli("predict", "both.png", "--classes", "red, green").stdout.splitlines()) == 2
    assert (
        "did you mean `green`" in cli("predict", "both.png", "--classes", "gren", status=1).stderr
    )


def test_a_model_of_one_class_an_image_has_none_to_leave_out(trained):
    with pytest.raises(darkpy.DarkpyError, match="no classes to leave out"):
        darkpy.load(trained).predict(scene(), classes=["down"])


def test_empty_frames_have_no_line_and_a_summary_follows(detector, cli):
    write_video("clip.mp4", [scene(*[RED] * (n in (4, 5))) for n in range(9)], np.arange(9) / 25)
    result = cli("predict", "clip.mp4", "--every", "2")
    (line,) = result.stdout.splitlines()
    assert line.startswith("red") and line.endswith("clip.mp4, frame 4 at 0.16 s")
    assert "clip.mp4: 5 frames in" in result.stderr and "red  in 1 frame" in result.stderr
