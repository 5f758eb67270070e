"""The figures and pictures that the report is made from, kept in the run as report.json.

With that file, `darkpy test` can add its results to the page without the training data at hand.
"""

from typing import Any

from darkpy.data.splits.split import Split
from darkpy.report.pictures import thumbnail
from darkpy.tasks.task import Evaluation

MISTAKES = 24


def describe(result: Evaluation, split: Split) -> dict[str, Any]:
    """The report's section on one split: its figures, and its worst mistakes."""
    mistakes = [
        {"picture": thumbnail(split.images([i])[0]), "name": split.names[i], **mistake}
        for i, mistake in result.mistakes(MISTAKES).items()
    ]
    return result.for_report() | {
        "headline": result.headline,
        "tables": result.tables(),
        "mistakes": mistakes,
    }
