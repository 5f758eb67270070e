"""Pixels come from the input that was given, and the cache deletes only its own files."""

import os
import time

import numpy as np
import pytest
from data_helpers import dataset_of, everything, fill, net, noise, photo, save
from PIL import Image

from darkpy.data.pictures import decoding
from darkpy.data.pictures.decoding import decode_all
from darkpy.data.pictures.images import UnreadableImage, View, preprocess
from darkpy.files import write_atomically

VIEW = View(8, 8, 3)


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("DARKPY_CACHE_DIR", str(folder))
    (folder / "images").mkdir()
    return folder / "images"


def with_times(monkeypatch, nanoseconds, **fixed):
    """Make every BMP file report the same times, as after `chmod -R` within one clock tick."""
    real = os.stat

    class Status:
        def __init__(self, status):
            vars(self).update(
                fixed, status=status, st_mtime_ns=nanoseconds, st_ctime_ns=nanoseconds
            )

        def __getattr__(self, name):
            return getattr(self.status, name)

    def stat(path, **keys):
        return Status(real(path, **keys)) if str(path).endswith(".bmp") else real(path, **keys)

    monkeypatch.setattr(os, "stat", stat)


def assert_fresh(root):
    train = dataset_of(root, net(validation=0)).train
    assert np.array_equal(everything(train), [preprocess(root / n, VIEW) for n in train.names])


def two_classes(root):
    for seed in range(6):
        save(root / "ab"[seed % 2] / f"{seed // 2}.bmp", noise(seed))
    return root


def test_a_full_cache_spares_the_users_files(tmp_path, cache, monkeypatch):
    root = fill(tmp_path, {"a": 10, "b": 10})
    monkeypatch.setenv("DARKPY_CACHE_GB", "5e-5")
    dataset_of(root, net())
    (entry,) = cache.glob("*.npz")
    mine = [cache / name for name in ("holiday.jpg", "x.npz", f"{entry.name}.bak", ".a.partial")]
    for path in mine:
        path.write_bytes(bytes(60_000))
    save(root / "a/new.png", noise(99))
    for width in (8, 20, 21, 22):
        assert dataset_of(root, net(width=width)).train.pixels.complete
    assert all(path.stat().st_size == 60_000 for path in mine)


def test_leftovers_of_a_kill_go_and_those_of_a_live_run_stay(tmp_path, cache):
    root = fill(tmp_path, {"a": 2, "b": 2})
    dataset_of(root, net())
    leftover = cache / f".{'0' * 32}.partial"
    leftover.write_bytes(b"half")
    with write_atomically(cache / "live") as file:
        dataset_of(root, net())
        file.write(b"whole")
    assert not leftover.exists() and (cache / "live").read_bytes() == b"whole"


def test_swapped_class_folders_are_decoded_again(tmp_path, monkeypatch):
    with_times(monkeypatch, 1_234_567_891)
    assert_fresh(two_classes(tmp_path))
    for old, new in ("ac", "ba", "cb"):
        (tmp_path / old).rename(tmp_path / new)
    assert_fresh(tmp_path)


def test_an_edit_is_noticed_on_a_disk_with_coarse_times(tmp_path, monkeypatch):
    with_times(monkeypatch, 2_000_000_000, st_ino=1)
    assert_fresh(two_classes(tmp_path))
    save(tmp_path / "a/0.bmp", noise(99))
    assert_fresh(tmp_path)


def test_another_version_of_pillow_decodes_again(tmp_path, monkeypatch):
    dataset_of(two_classes(tmp_path), net())
    monkeypatch.setattr("PIL.__version__", "99.0.0")
    reports = []
    dataset_of(tmp_path, net(), progress=lambda *report: reports.append(report))
    assert ("decoding images", 6, 6) in reports


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("side", [8, 200])
@pytest.mark.parametrize("kind", ["array", "image", "file"])
def test_a_refilled_picture_gives_each_frame(tmp_path, monkeypatch, kind, side, threads):
    frames = [np.asarray(photo(seed, (side, side))) for seed in range(6)]
    real = decoding.decode  # a thread that starts late finds the next frame
    monkeypatch.setattr(decoding, "decode", lambda *given: time.sleep(0.005) or real(*given))

    def camera():
        array, image = np.empty_like(frames[0]), Image.new("RGB", (side, side))
        for frame in frames:
            array[:] = frame
            image.frombytes(frame.tobytes())
            yield {"array": array, "image": image, "file": save(tmp_path / "x.bmp", frame)}[kind]

    results = [pixels for _, (pixels, _) in decode_all(camera(), VIEW, threads, snapshots=True)]
    assert np.array_equal(results, [preprocess(frame, VIEW) for frame in frames])


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot replace an open file")
@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "tif", "pgm"])
def test_an_opened_image_is_not_opened_again_by_its_path(tmp_path, suffix):
    path = save(tmp_path / f"x.{suffix}", photo(0, (400, 300)).convert("L"))
    expected = preprocess(path, VIEW)
    with Image.open(path) as image:
        save(tmp_path / f"y.{suffix}", photo(1, (400, 300)).convert("L")).replace(path)
        assert np.array_equal(preprocess(image, VIEW), expected)
        path.unlink()
        assert np.array_equal(preprocess(image, VIEW), expected)


def test_an_opened_image_counts_as_its_owner_left_it(tmp_path):
    path = save(tmp_path / "x.jpg", photo(0))
    with Image.open(path) as image:
        image.draft("L", image.size)
        assert np.ptp(preprocess(image, VIEW), axis=2).max() == 0  # grey
    with Image.open(path) as closed:
        pass
    with pytest.raises(UnreadableImage, match="closed before"):
        preprocess(closed, VIEW)
