"""The validation split, statistics, fingerprints and the cache."""

import json
import shutil

import numpy as np
import pytest
from data_helpers import dataset_of, everything, fill, net, noise, photo, save, split_of
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageEnhance

from darkpy.data.batches import Batches
from darkpy.data.pictures import decoding
from darkpy.data.pictures.images import View, preprocess
from darkpy.data.splits.holdout import Division, choose_held_out
from darkpy.data.splits.look_alikes import merge
from darkpy.errors import DarkpyError
from darkpy.tasks.targets import Classes


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("DARKPY_CACHE_DIR", str(folder))
    return folder / "images"


@pytest.fixture
def decoded(monkeypatch):
    """The pictures that have been decoded."""
    pictures, real = [], decoding.preprocess_with_size
    monkeypatch.setattr(
        decoding, "preprocess_with_size", lambda p, view: pictures.append(p) or real(p, view)
    )
    return pictures


def test_validation_is_taken_per_class_and_found_again(tmp_path):
    root = fill(tmp_path, {"a": 40, "b": 20, "c": 2, "d": 1})
    data = dataset_of(root, net())
    assert np.bincount(data.validation.labels).tolist() == [4, 2, 1]
    assert len(data.train) == 56 and not set(data.train.names) & set(data.division.held_out)
    again = dataset_of(root, net(), division=data.division)
    assert (again.train.names, again.validation.names) == (data.train.names, data.validation.names)
    assert np.array_equal(everything(again.validation), everything(data.validation))
    assert dataset_of(root, net(width=5, flip=1)).division == data.division
    assert dataset_of(root, net(), division=Division(["a/7.png"])).validation.names == ["a/7.png"]
    assert len(dataset_of(root, net(validation=0.5)).validation) == 31


def test_nothing_is_held_out_if_the_cfg_says_so(tmp_path):
    root = fill(tmp_path, {"a": 3, "b": 3})
    data = dataset_of(root, net(validation=0))
    assert data.validation is None and len(data.train) == 6
    assert split_of(root, net(), classes=["b", "x", "a"]).labels.tolist() == [2, 2, 2, 0, 0, 0]


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), min_size=1), st.floats(0.01, 0.99)
)
def test_groups_stay_whole_and_every_class_keeps_training_images(images, fraction):
    labels, groups = np.array(images).T
    names = [str(i) for i in range(len(labels))]
    held = choose_held_out(names, Classes(list("abcd"), labels), groups, fraction)
    assert not set(groups[held]) & set(groups[~held])
    assert set(labels[~held]) == set(labels)


def test_merging_follows_chains():
    merged = merge(np.array([0, 0, 1, 1, 2, 2, 3]), np.array([9, 8, 8, 7, 6, 7, 5]))
    assert merged.tolist() == [0, 0, 0, 0, 0, 0, 6]


def test_copies_and_near_copies_stay_on_one_side(tmp_path):
    for seed in range(40):
        folder, original = tmp_path / "ab"[seed % 2], photo(seed)
        save(folder / f"{seed}_original.png", original)
        save(folder / f"{seed}_copy.bmp", original)
        save(folder / f"{seed}_small.jpg", original.resize((48, 32)), quality=60)
        save(folder / f"{seed}_bright.jpg", ImageEnhance.Brightness(original).enhance(1.1))
        save(folder / f"{seed}_trimmed.png", original.crop((1, 1, 95, 63)))
    data = dataset_of(tmp_path, net(width=32, height=32, validation=0.3))
    sides = [
        {name.split("_")[0] for name in split.names} for split in (data.train, data.validation)
    ]
    assert len(data.validation) == 60 and not sides[0] & sides[1]


@pytest.mark.parametrize(("rule", "joint"), [("folder", "/"), (r"^(p\d+)_", "_")])
def test_shots_of_one_object_stay_on_one_side(tmp_path, rule, joint):
    for seed in range(60):  # each patient is in both classes
        save(tmp_path / "ab"[seed % 2] / f"p{seed // 10}{joint}{seed}.png", noise(seed))
    data = dataset_of(tmp_path, net(group=rule))
    assert len(data.validation) == 10 and len({name[2:4] for name in data.division.held_out}) == 1
    with pytest.raises(DarkpyError, match="groups nothing"):
        dataset_of(tmp_path, net(group="^nothing"))


def test_balance_draws_the_classes_equally_often():
    source = noise(0, (2020, 8, 8, 3)), np.repeat([0, 1], [20, 2000])
    data = dataset_of(source, net())
    batches = Batches(data.train, net(balance=1, batch=18), seed=0)
    labels = np.concatenate([batches.get(i + 1)[2] for i in range(batches.per_epoch)])
    assert np.bincount(labels).tolist() == [909, 909]


def test_unreadable_images_are_all_listed_on_every_run(tmp_path, caplog):
    root = fill(tmp_path, {"train/a": 3, "train/b": 3, "test/a": 2})
    broken = [*(f"train/a/bad{i}.jpg" for i in range(12)), "test/a/bad.png"]
    for name in broken:
        (root / name).write_bytes(b"")
    for _ in range(2):
        caplog.clear()
        data = dataset_of(root, net(validation=0))
        assert len(data.train) == 6 and all(name in caplog.text for name in broken)
    test = split_of(root, net(), "test")
    assert len(test) == 2 and test.unreadable == [("test/a/bad.png", "the file is empty")]


def test_auto_statistics_come_from_the_training_split_alone():
    options = net(mean="auto", std="auto", width=5, height=19, validation=0.5)
    images = noise(0, (10, 19, 5, 3)) // np.array([1, 2, 255], np.uint8)
    images[..., 2] = 77
    data = dataset_of((images, np.arange(10) % 2), options)
    x = everything(data.train).reshape(-1, 3) / 255
    mean, std = data.normalisation(options)
    assert np.allclose(mean, x.mean(axis=0), rtol=1e-4)
    assert np.allclose(std, [*x.std(axis=0)[:2], 1], rtol=1e-4)  # blue never varies
    assert data.normalisation(net(mean=0.5)) == ((0.5,) * 3, (1,) * 3)


def test_twelve_bit_data_keeps_its_precision(tmp_path):
    deep = np.random.default_rng(0).integers(0, 4096, (4, 8, 8), np.uint16)
    save(tmp_path / "a/0.png", noise(0, (8, 8)) // 16)
    for i, image in enumerate(deep):
        save(tmp_path / f"b/{i}.png", image)
    options = net(channels=1, validation=0, mean="auto", std="auto")
    data = dataset_of(tmp_path, options)
    expected = np.array([noise(0, (8, 8)) // 16 * np.uint16(257), *deep])
    assert np.array_equal(everything(data.train)[..., 0], expected)
    assert np.isclose(data.normalisation(options)[1][0], expected.std() / 65535, rtol=1e-4)


@pytest.mark.parametrize("resize", ["stretch", "letterbox", "crop"])
@pytest.mark.parametrize("keys", [{}, {"max_crop": 24}])
def test_every_split_sees_what_predict_sees(tmp_path, caplog, resize, keys):
    for seed in range(8):
        save(tmp_path / "ab"[seed % 2] / f"{seed}.jpg", photo(seed, (120, 60 + 20 * seed)))
    options = net(width=12, resize=resize, **keys)
    with caplog.at_level("INFO"):
        data = dataset_of(tmp_path, options, threads=2)
    assert "pictures shrink" in caplog.text
    for split in (data.train, data.validation):
        expected = [preprocess(tmp_path / name, View.of(options)) for name in split.names]
        assert np.array_equal(np.concatenate([x for x, _ in split.batches(4)]), expected)


def test_the_fingerprint_says_what_changed(tmp_path):
    root = fill(tmp_path / "here", {"a": 10, "b": 10})
    first = dataset_of(root, net())
    record = json.loads(json.dumps(first.fingerprint()))
    root = shutil.copytree(root, tmp_path / "there")
    assert dataset_of(root, net(), division=first.division).changes_since(record) == []
    save(root / "a/new.png", noise(98))
    save(root / first.train.names[-1], noise(99))
    assert dataset_of(root, net(), division=first.division).changes_since(record) == [
        "a (train) had 9 images, now 10",
        "images of b (train) were edited, replaced or renamed",
    ]


def test_moved_data_is_known_by_its_pixels_not_its_names(tmp_path):
    data = dataset_of(fill(tmp_path / "here", {"a": 5, "b": 5}), net())
    moved = shutil.copytree(tmp_path / "here", tmp_path / "there")
    other = fill(tmp_path / "other", {"a": 5, "b": 5}, seed=50)
    assert dataset_of(moved, net(), division=data.division).fingerprint() == data.fingerprint()
    assert dataset_of(other, net(), division=data.division).changes_since(data.fingerprint())


def test_the_cache_decodes_only_what_is_new(tmp_path, cache, decoded):
    root, reports = fill(tmp_path, {"a": 3, "b": 3}), []
    dataset_of(root, net(), progress=lambda *report: reports.append(report))
    assert len(decoded) == 6 and reports[-1] == ("decoding images", 6, 6)
    dataset_of(root, net())
    assert len(decoded) == 6
    save(root / "a/1.png", noise(98, (9, 9, 3)))
    save(root / "b/new.png", noise(99))
    (root / "a/0.png").unlink()
    train = dataset_of(root, net(validation=0)).train
    assert decoded[6:] == [str(root / "a/1.png"), str(root / "b/new.png")]
    assert np.array_equal(
        everything(train), [preprocess(root / n, train.view) for n in train.names]
    )
    assert len(train) == 6 and len(list(cache.iterdir())) == 2


@pytest.mark.parametrize("suffix", ["npz", "pixels"])
def test_a_damaged_cache_is_made_again(tmp_path, cache, suffix):
    root = fill(tmp_path, {"a": 3, "b": 3})
    expected = everything(dataset_of(root, net()).train)
    (path,) = cache.glob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[:100])
    assert np.array_equal(everything(dataset_of(root, net()).train), expected)


@pytest.mark.parametrize("keys", [{}, {"shift": 2, "angle": 5}])
@pytest.mark.parametrize("fault", ["small", "none", "unwritable"])
def test_streaming_gives_the_same_batches(tmp_path, cache, monkeypatch, keys, fault):
    root, options = fill(tmp_path / "data", {"a": 10, "b": 10}), net(**keys)

    def epoch():
        data = dataset_of(root, options)
        batches = Batches(data.train, options, seed=1)
        images = [x[rows] for x, rows, _ in map(batches.get, range(1, 6))]
        return len(data.train.pixels.held), images, data.fingerprint()

    _, images, fingerprint = epoch()
    if fault == "unwritable":
        monkeypatch.setenv("DARKPY_CACHE_DIR", str(root / "a" / "0.png"))
    else:
        monkeypatch.setenv("DARKPY_CACHE_GB", "1e-5" if fault == "small" else "0")
    held, streamed, streamed_fingerprint = epoch()
    assert 0 < held < 20 if fault == "small" else held == 0
    assert np.array_equal(streamed, images) and streamed_fingerprint == fingerprint


def test_the_cache_stays_within_its_limit(tmp_path, cache, monkeypatch):
    monkeypatch.setenv("DARKPY_CACHE_GB", "5e-5")
    root = fill(tmp_path, {"a": 10, "b": 10})
    for width in range(20, 25):
        assert dataset_of(root, net(width=width)).train.pixels.complete
        assert sum(path.stat().st_size for path in cache.iterdir()) <= 50_000
