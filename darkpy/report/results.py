"""The figures and pictures that the report is made from, kept in the run as report.json.

With that file, `darkpy test` can add its results to the page without the training data at hand.
"""

from typing import Any

from darkpy.data.splits.split import Split
from darkpy.report.pictures import SIDE, thumbnail
from darkpy.tasks.task import Evaluation


def pictures_on_a_sheet(side: int) -> int:
    return 24 if side == SIDE else 12


def describe(result: Evaluation, split: Split, side: int) -> dict[str, Any]:
    """The report's section on one split: its figures, and its worst mistakes."""
    mistakes = [
        {
            "picture": thumbnail(split.images([i])[0], side, result.marks(i)),
            "name": split.names[i],
            **mistake,
        }
        for i, mistake in result.mistakes(pictures_on_a_sheet(side)).items()
    ]
    return result.for_report() | {
        "headline": result.headline,
        "tables": result.tables(),
        "mistakes": mistakes,
    }
