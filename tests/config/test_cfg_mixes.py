"""`mixup`, `cutmix` and `mosaic` mean what they mean in AlexeyAB's Darknet."""

import pytest

from darkpy.config import parse_config
from darkpy.errors import DarkpyError
from darkpy.training.checks import darknet_notes


def config(keys):
    return parse_config("\n".join(f"[net] width=8 height=8 channels=1 {keys} [softmax]".split()))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("mixup=1", ["mixup"]),
        ("mixup=true", ["mixup"]),
        ("mixup=2", ["cutmix"]),
        ("mixup=3", ["mosaic"]),
        ("mixup=4", ["cutmix", "mosaic"]),
        ("mixup=4 mosaic=1", ["mosaic"]),
        ("mixup=3 mosaic=0", ["mosaic"]),
    ],
)
def test_mixups_number_names_the_mix(caplog, keys, expected):
    options = config(keys).net.augmentation
    assert [mix for mix in ("mixup", "cutmix", "mosaic") if getattr(options, mix)] == expected
    assert not caplog.text


def test_a_number_without_a_meaning_is_refused():
    with pytest.raises(DarkpyError, match="at most 4"):
        config("mixup=5")


def test_mixup_beside_another_mix_is_pointed_out():
    assert "`mixup=0`" in darknet_notes(config("mixup=1 cutmix=1"))[-1]
