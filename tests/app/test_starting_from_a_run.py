"""A run that starts from another's weights does not validate on what that one was trained on."""

import shutil

import pytest

import darkpy


def train(data=None, weights=None, **keys):
    return darkpy.train("tiny", data, weights=weights, overrides={"epochs": 1, **keys}, quiet=True)


def test_a_larger_share_takes_only_unseen_images_in_every_later_run(trained):
    unseen = darkpy.Run(trained).record.division.held_out
    assert len(train(validation=0.5).record.division.held_out) > len(unseen)
    second = train(weights=trained, validation=0.5, width=16, height=16)
    assert (
        second.record.division.held_out == unseen == train(weights=trained).record.division.held_out
    )


def test_the_same_pictures_under_other_names_validate_as_before(trained, shapes):
    for path in list(
        shutil.copytree(shapes / "train", trained.parents[1] / "renamed").glob("*/*.png")
    ):
        path.rename(path.with_stem(f"{path.stem}x"))
    held_out = {
        f"train/{name}".replace("x.", ".")
        for name in train("renamed", trained).record.division.held_out
    }
    assert held_out == {
        f"train/{x.removeprefix('train/')}" for x in darkpy.Run(trained).record.division.held_out
    }


def test_what_the_first_run_saw_is_remembered_through_a_run_on_other_images(trained, shapes):
    between = train(shapes / "test", trained)
    darkpy.resume(between, overrides={"epochs": 2})
    third = train(weights=between.path, validation=0.5)
    assert third.record.division.held_out == darkpy.Run(trained).record.division.held_out


@pytest.mark.parametrize("keys", [{}, {"validation": 0}])
@pytest.mark.parametrize("only_seen", [False, True])
def test_the_datas_own_validation_split_loses_the_seen_images(trained, shapes, only_seen, keys):
    shutil.copytree(shapes / "test", "new/train")
    valid = shutil.copytree(shapes / "train", trained.parent.parent / "new/valid")
    unseen = darkpy.Run(trained).record.division.held_out
    for name in unseen if only_seen else ():
        (valid / name.removeprefix("train/")).unlink()
    run = train("new", trained, **keys)
    expected = len(unseen) if not only_seen else 0 if keys else 3
    assert run.record.validation_images == expected
    assert len(darkpy.resume(run, overrides={"epochs": 2}).history) == 2
