"""An option that is given twice combines its values or is refused. None is dropped."""

import click
import pytest
from click.testing import CliRunner

from darkpy.cli import main

SINGLE = [
    (name, option.opts[0])
    for name, command in main.commands.items()
    for option in command.params
    if isinstance(option, click.Option) and not (option.is_flag or option.multiple or option.hidden)
]


def refusal(*arguments):
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 2
    return result.stderr


@pytest.mark.parametrize(("command", "option"), SINGLE)
def test_a_second_value_is_refused(command, option):
    assert f"{option} takes one value" in refusal(command, option, "1", option, "2")


def test_both_ways_to_write_a_value_count():
    assert "--data takes one value" in refusal("train", "--data=a", "--data", "b")


def test_a_key_cannot_be_set_to_two_values():
    assert "both 1 and 2" in refusal("summary", "lenet", "--set", "batch=1", "--set", "Batch=2")
    stretched = "--set", "resize=stretch"
    assert "-letter_box" in refusal("detector", "map", "a.data", "a.cfg", "-letter_box", *stretched)


def test_repeats_that_lose_nothing_pass():
    settings = "--set", "batch=2", "--set", "batch=2", "--set", "width=32"
    result = CliRunner().invoke(main, ["summary", "lenet", "--json", "--json", *settings])
    assert result.exit_code == 0
    no_effect = "-gpus", "0", "-i", "0", "-dont_show", "-nogpu"
    assert "needs a CFG" in refusal("detector", "map", "a.data", *no_effect)
