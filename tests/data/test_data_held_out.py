"""No copy of a validation image, and no other shot of its object, is trained on."""

import io
import itertools

import numpy as np
import pytest
from data_helpers import dataset_of, net, noise, photo, save, split_of
from PIL import Image

from darkpy.data.splits.checksums import TrainingChecksums
from darkpy.data.splits.groups import find_groups
from darkpy.data.splits.holdout import Division
from darkpy.errors import silent

OPTIONS = {"width": 32, "height": 32}


def straddling(data, key):
    """The values of `key`, a function of the name, that both splits have."""
    return set(map(key, data.train.names)) & set(map(key, data.validation.names))


def as_tested(data, split=None):
    stored = TrainingChecksums.from_bytes(TrainingChecksums.in_training(data).to_bytes())
    return stored.left_out_of(split or data.test, silent)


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
    data = dataset_of(tmp_path, net(**OPTIONS, resize=resize, validation=0.5))
    assert len(data.validation) == 56 and not straddling(data, lambda name: name.split("_")[0])


def test_turned_copies_are_found_in_a_large_class():
    originals = np.array([photo(seed, (32, 32)) for seed in range(800)]) // 2
    turned = [
        np.rot90(np.fliplr(x), i // 2 % 4) + noise(i, x.shape) // 32
        for i, x in enumerate(originals)
    ]
    source = np.concatenate([originals, turned]), np.arange(1600) % 2
    data = dataset_of(source, net(**OPTIONS, validation=0.5))
    assert len(data.validation) == 800 and not straddling(data, lambda name: int(name[1:]) % 800)


def test_a_turned_picture_of_another_class_is_no_copy(tmp_path):
    for seed in range(6):  # as 6 and 9 are
        save(tmp_path / f"train/{'ab'[seed % 2]}/{seed}.png", photo(seed))
        save(tmp_path / f"test/{'ba'[seed % 2]}/{seed}.png", photo(seed).rotate(180))
    test = as_tested(dataset_of(tmp_path, net(**OPTIONS, validation=0)))
    assert (len(test), test.same_scene) == (6, False)


@pytest.mark.parametrize(("count", "spread"), [(85, 4), (85, 12)])
def test_frames_that_fill_most_of_a_class_stay_on_one_side(count, spread):
    others = np.array([photo(seed, (32, 32)) for seed in range(2, 202)]).reshape(2, 100, 32, 32, 3)
    others[:, :count] = frames(0, count, spread), frames(1, count, spread)
    data = dataset_of((others.reshape(200, 32, 32, 3), np.arange(200) // 100), net(**OPTIONS))
    assert np.bincount(data.validation.labels).tolist() == [10, 10] and not data.division.same_scene
    assert all(int(name[1:]) % 100 >= count for name in data.division.held_out)


def test_a_fixed_cameras_few_odd_pictures_are_no_validation_split():
    images = frames(0, 200)
    images[100:, 10:13, 10:13] = 255  # a small flaw
    images[[0, 100]] = [photo(seed, (32, 32)) for seed in (1, 2)]
    data = dataset_of((images, np.arange(200) // 100), net(**OPTIONS))
    assert np.bincount(data.validation.labels).tolist() == [10, 10]
    assert data.validation.same_scene


@pytest.mark.parametrize("between", ["", "images/"])
def test_many_subfolders_stay_whole_unasked(tmp_path, between):
    for seed in range(100):  # Each patient is in both classes, and has only a stain of their own.
        stain = noise(1000 + seed // 10, 3) // 2
        save(
            tmp_path / f"{'ab'[seed % 2]}/{between}patient{seed // 10}/{seed}.png",
            noise(seed) // 2 + stain,
        )

    def patient(name):
        return name.split("/")[-2]

    data = dataset_of(tmp_path, net())
    assert len(data.validation) == 10 and not straddling(data, patient)
    divided = dataset_of(tmp_path, net(group="none"))
    assert straddling(divided, patient)
    assert (
        dataset_of(tmp_path, net(), division=divided.division).fingerprint()
        == divided.fingerprint()
    )


def test_a_few_subfolders_are_kinds_and_all_are_trained_on(tmp_path):
    for seed in range(80):
        picture = noise(seed) // (1, 4)[seed // 40]
        save(tmp_path / f"{'ab'[seed % 2]}/{('day', 'night')[seed // 40]}/{seed}.png", picture)
    data = dataset_of(tmp_path, net(label="folder"))
    assert len(data.validation) == 8 and data.validation.same_scene


def test_a_run_knows_turned_copies_of_its_training_images(tmp_path):
    for seed in range(14):
        folder, turn = "ab"[seed % 2], list(Image.Transpose)[seed % 7]
        save(tmp_path / f"old/{folder}/{seed}.png", photo(seed))
        save(tmp_path / f"new/{folder}/{seed}.jpg", photo(seed).transpose(turn))
    save(tmp_path / "new/a/fresh.png", photo(99))
    save(tmp_path / "new/a/same.png", photo(0))
    options = net(**OPTIONS, validation=0)
    content = TrainingChecksums.in_training(dataset_of(tmp_path / "old", options)).to_bytes()
    new = split_of(tmp_path / "new", options)
    assert TrainingChecksums.from_bytes(content).left_out_of(new, silent).names == ["a/fresh.png"]

    with np.load(io.BytesIO(content)) as arrays:  # as darkpy 0.2 stored it
        np.savez(older := io.BytesIO(), checksums=arrays["checksums"], facts=arrays["facts"])
    assert len(TrainingChecksums.from_bytes(older.getvalue()).left_out_of(new, silent)) == 15


def pan(scene, count, step=3):
    """Frames of a camera that moves slowly over a wide view."""
    wide = Image.fromarray(noise(scene, (8, 40, 3))).resize((320, 64), Image.Resampling.BICUBIC)
    return [wide.crop((step * i, 0, step * i + 64, 64)) for i in range(count)]


def turned(scene, count):
    angles = np.random.default_rng(scene).uniform(-20, 20, count)
    return [photo(scene, (64, 64)).rotate(angle) for angle in angles]


def clip(scene, count):
    """Frames of a fixed camera, before which a square moves."""
    shots = [photo(scene, (64, 64)) for _ in range(count)]
    for i, shot in enumerate(shots):
        shot.paste((255, 0, 0), (i, 20, i + 10, 30))
    return shots


def write(root, task, shots, name):
    """`shots` has each scene's pictures, under an arbitrary label. Returns each name's scene."""
    scene_of, rows = {}, ["image,label"]
    for scene, pictures in enumerate(shots):
        for i, picture in enumerate(pictures):
            file = name.format(
                scene=scene, i=i, n=len(scene_of), hash=noise([scene, i], 8).tobytes().hex()
            )
            file = f"{'ab'[scene % 2]}/{file}" if task == "classify" else file
            scene_of[file] = scene
            path = save(root / file, picture)
            if task == "detect":
                path.with_suffix(".txt").write_text(f"{scene % 2} {(i + 5) / 64} .4 .15 .15")
            tags = ("a;b", "b", "c;a")[scene % 3]
            rows.append(f"{file},{tags if task == 'multilabel' else scene + 0.5}")
    if task == "detect":
        (root / "classes.txt").write_text("a\nb")
    elif task != "classify":
        (root / "labels.csv").write_text("\n".join(rows))
    return scene_of


TASKS = ["classify", "multilabel", "regress", "detect"]
RELATED = [
    (clip, 8, 30, "clip{scene}_frame{i:03}.jpg"),
    (clip, 8, 30, "{hash}.jpg"),
    (pan, 8, 20, "clip{scene}_frame{i:03}.jpg"),
    (pan, 4, 20, "clip{scene}_frame_{i}_jpg.rf.{hash}.jpg"),
    (pan, 8, 20, "frame{n}.jpg"),
    (turned, 24, 6, "img{scene}_aug{i}.jpg"),
    (turned, 24, 6, "img{scene}aug{i}.jpg"),
    (turned, 24, 6, "aug{i}_img{scene}.jpg"),
    (turned, 24, 6, "v{scene} ({i}).jpg"),
    (turned, 24, 3, "IMG_{scene}_jpg.rf.{hash}.jpg"),
]


@pytest.mark.parametrize(("shoot", "scenes", "count", "name"), RELATED)
@pytest.mark.parametrize("task", TASKS)
def test_related_pictures_stay_on_one_side(tmp_path, task, shoot, scenes, count, name):
    scene_of = write(tmp_path, task, [shoot(scene, count) for scene in range(scenes)], name)
    data = dataset_of(tmp_path, net(**OPTIONS, task=task))
    assert not straddling(data, scene_of.get) and not data.division.same_scene
    assert len(data.validation) <= len(data.train)
    data = dataset_of(tmp_path, net(**OPTIONS, task=task, folds=4))
    assert len(set(zip(map(scene_of.get, data.train.names), data.folds))) == scenes
    assert data.folds.min() >= 0 and not data.division.same_scene


@pytest.mark.parametrize("shoot", [clip, pan])
@pytest.mark.parametrize("task", TASKS)
def test_one_scene_is_validated_and_marked(tmp_path, task, shoot):
    shots = shoot(0, 40)
    write(tmp_path, task, [shots[:20], shots[20:]], "frame{n}.jpg")
    data = dataset_of(tmp_path, net(**OPTIONS, task=task))
    assert len(data.validation) == 4 and data.validation.same_scene
    again = dataset_of(tmp_path, net(**OPTIONS, task=task), division=data.division)
    assert again.validation.same_scene
    data = dataset_of(tmp_path, net(**OPTIONS, task=task, folds=4))
    assert np.bincount(data.folds).tolist() == [10] * 4 and data.division.same_scene


@pytest.mark.parametrize("name", ["{n}.jpg", "pet_{n}.jpg", "IMG_{hash}.jpg", "day{scene}_{i}.jpg"])
@pytest.mark.parametrize("task", TASKS)
def test_names_that_the_pictures_do_not_confirm_group_nothing(tmp_path, task, name):
    write(tmp_path, task, [[photo([day, i]) for i in range(10)] for day in range(12)], name)
    groups = find_groups(split_of(tmp_path, net(**OPTIONS, task=task)), "", is_named=False)
    assert len(set(groups.numbers)) == 120


@pytest.mark.parametrize("task", ["classify", "detect"])
def test_files_named_after_their_class_are_no_family(tmp_path, task):
    shots = [
        [Image.blend(photo(label), photo([1, label, i]), 0.5) for i in range(40)]
        for label in (0, 1)
    ]
    write(tmp_path, task, shots, "class{scene}_{i}.jpg")
    data = dataset_of(tmp_path, net(**OPTIONS))
    assert data.validation.targets.counts().tolist() == [4, 4] and not data.division.same_scene


def test_a_minor_class_of_one_scene_leaves_the_others_an_honest_score(caplog):
    images = np.concatenate([[photo(seed, (32, 32)) for seed in range(1, 61)], frames(0, 30)])
    data = dataset_of((images, np.arange(90) // 30), net(**OPTIONS))
    assert data.validation.targets.counts().tolist() == [3, 3, 0] and not data.division.same_scene
    assert "cannot be validated" in caplog.text


def write_splits(root, task, train, other, split, name):
    write(root / "train", task, train, name)
    write(root / split, task, other, name)
    return dataset_of(root, net(**OPTIONS))


@pytest.mark.parametrize("task", ["classify", "detect"])
def test_relatives_in_the_users_splits(tmp_path, task):
    shots, name = [turned(scene, 6) for scene in range(24)], "img{scene}_{hash}.jpg"
    first, last = [x[:4] for x in shots], [x[4:] for x in shots]
    data = write_splits(tmp_path / "all", task, first, last, "val", name)
    assert data.division.held_out and not data.division.own_validation
    data = write_splits(tmp_path / "half", task, first[:12], last, "val", name)
    assert (len(data.validation), len(data.division.left_out)) == (24, 24)
    assert as_tested(write_splits(tmp_path / "test", task, first, last, "test", name)).same_scene


@pytest.mark.parametrize("task", ["classify", "detect"])
def test_new_scenes_may_have_the_names_of_old_ones(tmp_path, task):
    shots, name = [pan(scene, 12) for scene in range(16)], "clip{scene}_frame{i}.jpg"
    data = write_splits(tmp_path / "one", task, shots[:8], shots[8:], "val", name)
    assert len(data.validation) == 96 and not data.validation.same_scene
    test = as_tested(write_splits(tmp_path / "two", task, shots[:8], shots[8:], "test", name))
    assert len(test) == 96 and not test.same_scene


def test_a_fixed_cameras_own_validation_split_is_kept_and_marked(tmp_path):
    shots = clip(0, 40)
    data = write_splits(tmp_path, "detect", [shots[::2]], [shots[1::2]], "val", "{hash}.jpg")
    assert len(data.validation) == 20 and data.validation.same_scene


def test_a_class_may_be_called_as_backgrounds_once_were(tmp_path):
    write(tmp_path, "detect", [[photo(seed)] for seed in range(6)], "{n}.jpg")
    (tmp_path / "classes.txt").write_text("no class\nb")
    (tmp_path / "1.txt").write_text("")
    fingerprint = dataset_of(tmp_path, net(validation=0)).fingerprint()
    assert {name: images for name, (images, _) in fingerprint["train"].items()} == {
        "no class": 3,
        "b": 2,
    }
    save(tmp_path / "1.jpg", photo(99))
    changes = dataset_of(tmp_path, net(validation=0)).changes_since(fingerprint)
    assert changes == ["images of the train backgrounds were edited, replaced or renamed"]


def test_many_classes_of_boxes_named_after_their_class_keep_their_own_splits(tmp_path):
    for split, numbers in [("train", range(8)), ("val", range(8, 11))]:
        for label, i in itertools.product(range(6), numbers):
            picture = Image.blend(photo(label), photo([1, label, i]), 0.5)
            path = save(tmp_path / f"{split}/breed{label}_{i}.jpg", picture)
            path.with_suffix(".txt").write_text(f"{label} .5 .5 .2 .2")
    (tmp_path / "classes.txt").write_text("\n".join("abcdef"))
    assert dataset_of(tmp_path, net(**OPTIONS)).division == Division(own_validation=True)


def test_a_rare_class_may_have_only_two_families(tmp_path):
    shots = [turned(scene, 4) if scene % 2 == 0 or scene < 4 else [] for scene in range(40)]
    scene_of = write(tmp_path, "classify", shots, "part{scene}_{hash}.jpg")
    data = dataset_of(tmp_path, net(**OPTIONS))
    assert data.validation.targets.counts().all() and not straddling(data, scene_of.get)
