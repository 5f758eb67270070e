"""What a table's columns are taken for, where a careless rule would misread them."""

import pytest

from darkpy.data.discover import find_plan, open_source
from darkpy.data.plan import Keys
from darkpy.errors import DarkpyError


@pytest.fixture
def plan_of(tmp_path):
    def find(headings, rows, **keys):
        lines = [f"f,{headings}", *(f"{i}.png,{row}" for i, row in enumerate(rows))]
        (tmp_path / "t.csv").write_text("\n".join(lines))
        return find_plan(open_source(tmp_path / "t.csv"), Keys(**keys))

    return find


def test_negative_numbers_are_no_codes(plan_of):
    assert plan_of("label", [-1, 0, 1] * 4).task == "classify"
    with pytest.raises(DarkpyError, match="--set task=regress"):
        plan_of("label", [-90, -45, 0] * 4)


def test_ids_that_recur_may_be_the_classes_unless_a_heading_says_otherwise(plan_of):
    rows = ["5,a", "7,a", "9,b"] * 2
    with pytest.raises(DarkpyError, match="--set label=site_id"):
        plan_of("site_id,land", rows)
    assert plan_of("site_id,label", rows).classes == ["a", "b"]


@pytest.mark.parametrize("heading", ["is_test", "in_test_set", "test"])
def test_yes_and_no_divide_the_rows(plan_of, heading):
    assert list(plan_of(f"label,{heading}", ["a,no", "b,no", "a,yes"]).splits) == ["train", "test"]


def test_a_class_that_no_row_has_is_named(plan_of):
    plan = plan_of("ant,bee,wasp", ["1,0,0", "0,1,0"])
    assert plan.classes == ["ant", "bee"] and "wasp" in plan.left_out[0]["what"]


def test_several_columns_of_names_are_refused_unless_they_are_tags(plan_of):
    with pytest.raises(DarkpyError, match="--set label=hue"):
        plan_of("hue,cut", ["red,long", "blue,short"], label="hue,cut")
    plan = plan_of("hue,cut", ["dark red,long", "blue,"], label="hue,cut", task="multilabel")
    assert plan.classes == ["blue", "dark red", "long"]


def test_a_comma_under_tags_is_not_taken_for_a_decimal_mark(plan_of):
    rows = ['"1,2"', "2", '"3,1"']
    with pytest.raises(DarkpyError, match="--set task=multilabel"):
        plan_of("tags", rows)
    assert plan_of("tags", rows, task="multilabel").classes == ["1", "2", "3"]


def test_a_number_that_is_not_plain_is_named(plan_of):
    with pytest.raises(DarkpyError, match="t.csv:2: `1,000.5` in `mm` is not a number"):
        plan_of("mm,kg", ['"1,000.5",0.5', '"2,000.5",1.5'])
