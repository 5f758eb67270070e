"""The figures and pictures that the report is made from, kept in the run as report.json.

With that file, `darkpy test` can add its results to the page without the training data at hand.
"""

import json
from contextlib import suppress
from typing import Any

from darkpy.data.splits.split import Split
from darkpy.report.pictures import thumbnail
from darkpy.runs.folder import RESULTS, Run
from darkpy.tasks.task import Evaluation

MISTAKES = 24
VERSION = 1  # results of another version are dropped; `darkpy train --resume` makes them anew


def read_results(run: Run) -> dict[str, Any]:
    """The stored results, unless the run has trained on since."""
    stamp = {"version": VERSION, "iteration": run.record.iteration}
    with suppress(OSError, ValueError):
        results = json.loads((run.path / RESULTS).read_bytes())
        if results.items() >= stamp.items():
            return results
    return {**stamp, "evaluations": {}}


def write_results(run: Run, results: dict[str, Any]) -> None:
    run.write(RESULTS, json.dumps(results))


def describe(result: Evaluation, split: Split) -> dict[str, Any]:
    """The report's section on one split: its figures, and its worst mistakes."""
    mistakes = [
        {"picture": thumbnail(split.images([i])[0]), "name": split.names[i], **mistake}
        for i, mistake in result.mistakes(MISTAKES).items()
    ]
    return result.for_report() | {"headline": result.headline, "mistakes": mistakes}
