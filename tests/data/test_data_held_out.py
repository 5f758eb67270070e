"""No copy of a validation image, and no other shot of its object, is trained on."""

import io

import numpy as np
import pytest
from data_helpers import net, noise, photo, save
from PIL import Image

from darkpy.data.progress import silent
from darkpy.data.splits.dataset import open_dataset, open_split
from darkpy.data.splits.seen import Seen

OPTIONS = {"width": 32, "height": 32}


def straddling(data, key):
    """The values of `key`, a function of the name, that both splits have."""
    return set(map(key, data.train.names)) & set(map(key, data.validation.names))


def frames(scene, count, spread=4):
    still = np.asarray(photo(scene, (32, 32))) * 0.8 + 25
    grain = np.random.default_rng(scene).normal(0, spread, (count, 32, 32, 3))
    return (still + grain).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("resize", ["stretch", "letterbox", "crop"])
def test_mirrored_and_turned_copies_stay_on_one_side(tmp_path, resize):
    for seed in range(56):
        folder, turn = tmp_path / "ab"[seed % 2], list(Image.Transpose)[seed % 7]
        save(folder / f"{seed}_original.jpg", photo(seed))
        save(folder / f"{seed}_turned.jpg", photo(seed).transpose(turn), quality=60)
    data = open_dataset(tmp_path, net(**OPTIONS, resize=resize, validation=0.5))
    assert len(data.validation) == 56 and not straddling(data, lambda name: name.split("_")[0])


def test_turned_copies_are_found_in_a_large_class():
    originals = np.array([photo(seed, (32, 32)) for seed in range(800)]) // 2
    turned = [
        np.rot90(np.fliplr(x), i // 2 % 4) + noise(i, x.shape) // 32
        for i, x in enumerate(originals)
    ]
    source = np.concatenate([originals, turned]), np.arange(1600) % 2
    data = open_dataset(source, net(**OPTIONS, validation=0.5))
    assert len(data.validation) == 800 and not straddling(data, lambda name: int(name[1:]) % 800)


def test_a_turned_picture_of_another_class_is_no_copy(tmp_path):
    for seed in range(6):  # as 6 and 9 are
        save(tmp_path / f"train/{'ab'[seed % 2]}/{seed}.png", photo(seed))
        save(tmp_path / f"test/{'ba'[seed % 2]}/{seed}.png", photo(seed).rotate(180))
    assert open_dataset(tmp_path, net(**OPTIONS)).copies_across_splits == 0


def test_roboflows_copies_stay_on_one_side(tmp_path):
    for seed in range(90):
        name = f"IMG_{seed // 3}_jpg.rf.{seed * 7919:032x}.jpg"
        save(tmp_path / "ab"[seed // 3 % 2] / name, noise(seed))
    data = open_dataset(tmp_path, net(validation=0.4))
    assert len(data.validation) == 36 and not straddling(data, lambda name: name.split(".")[0])


@pytest.mark.parametrize(("count", "spread"), [(85, 4), (97, 4), (85, 12)])
def test_frames_that_fill_most_of_a_class_stay_on_one_side(count, spread):
    others = np.array([photo(seed, (32, 32)) for seed in range(2, 202)]).reshape(2, 100, 32, 32, 3)
    others[:, :count] = frames(0, count, spread), frames(1, count, spread)
    data = open_dataset((others.reshape(200, 32, 32, 3), np.arange(200) // 100), net(**OPTIONS))
    assert np.bincount(data.validation.labels).tolist() == [min(10, 100 - count)] * 2
    assert all(int(name[1:]) % 100 >= count for name in data.held_out)


def test_classes_of_one_picture_each_are_not_validated(caplog):
    source = np.concatenate([frames(0, 30, 2), frames(1, 30, 2)]), np.arange(60) // 30
    assert open_dataset(source, net(**OPTIONS)).validation is None
    assert "cannot be validated" in caplog.text
    assert len(open_dataset(source, net(**OPTIONS, group="none")).validation) == 6


def test_a_background_that_all_classes_share_is_no_group():
    images = frames(0, 200)
    images[100:, 10:13, 10:13] = 255  # a small flaw
    images[[0, 100]] = [photo(seed, (32, 32)) for seed in (1, 2)]
    data = open_dataset((images, np.arange(200) // 100), net(**OPTIONS))
    assert np.bincount(data.validation.labels).tolist() == [10, 10]


@pytest.mark.parametrize("between", ["", "images/"])
def test_many_subfolders_stay_whole_unasked(tmp_path, caplog, between):
    for seed in range(100):  # each patient is in both classes
        save(tmp_path / f"{'ab'[seed % 2]}/{between}patient{seed // 10}/{seed}.png", noise(seed))

    def patient(name):
        return name.split("/")[-2]

    with caplog.at_level("INFO"):
        data = open_dataset(tmp_path, net())
    assert len(data.validation) == 10 and not straddling(data, patient)
    assert "10 subfolders, such as patient0" in caplog.text
    divided = open_dataset(tmp_path, net(group="none"))
    assert straddling(divided, patient)
    assert open_dataset(tmp_path, net(), held_out=divided.held_out).held_out == divided.held_out


def test_a_few_subfolders_are_kinds_and_all_are_trained_on(tmp_path):
    for seed in range(80):
        save(tmp_path / f"{'ab'[seed % 2]}/{('day', 'night')[seed // 40]}/{seed}.png", noise(seed))
    assert len(open_dataset(tmp_path, net(label="folder")).validation) == 8


def test_a_run_knows_turned_copies_of_its_training_images(tmp_path):
    for seed in range(14):
        folder, turn = "ab"[seed % 2], list(Image.Transpose)[seed % 7]
        save(tmp_path / f"old/{folder}/{seed}.png", photo(seed))
        save(tmp_path / f"new/{folder}/{seed}.jpg", photo(seed).transpose(turn))
    save(tmp_path / "new/a/fresh.png", photo(99))
    save(tmp_path / "new/a/same.png", photo(0))
    options = net(**OPTIONS, validation=0)
    content = Seen.in_training(open_dataset(tmp_path / "old", options)).to_bytes()
    new = open_split(tmp_path / "new", options, ["a", "b"], None)
    assert Seen.from_bytes(content).left_out_of(new, silent).names == ["a/fresh.png"]

    with np.load(io.BytesIO(content)) as arrays:  # as darkpy 0.2 stored it
        np.savez(older := io.BytesIO(), checksums=arrays["checksums"], facts=arrays["facts"])
    assert len(Seen.from_bytes(older.getvalue()).left_out_of(new, silent)) == 15
