"""The figures and pictures that the report is made from, kept in the run as report.json.

With that file, `darkpy test` can add its results to the page without the training data at hand.
"""

import json
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from darkpy.data.splits.split import Split
from darkpy.inference.evaluation import Evaluation
from darkpy.report.pictures import thumbnail
from darkpy.runs.folder import RESULTS, Run

MISTAKES = 24
MATRIX_CLASSES = 120  # beyond this, only the commonest confusions are listed
THRESHOLDS = [k / 100 for k in range(1, 100)]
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
    """The report's section on one split: its figures, and its most confident mistakes."""
    classes = len(result.names)
    wrong = np.flatnonzero(result.labels != result.predicted)
    worst = wrong[np.argsort(-result.confidence[wrong], kind="stable")[:MISTAKES]]
    return {
        "headline": result.headline,
        "accuracy": result.accuracy,
        "interval": result.interval,
        "images": result.images,
        "loss": result.loss,
        "unreadable": result.unreadable,
        "classes": [asdict(row) for row in result.classes],
        "confusion": result.confusion.tolist() if classes <= MATRIX_CLASSES else None,
        "confusions": result.commonest_confusions(15),
        "thresholds": [trade_off(result, k) for k in range(2)] if classes == 2 else [],
        "mistakes": [
            {
                "picture": thumbnail(split.images(np.array([i]))[0]),
                "name": split.names[i],
                "label": result.names[result.labels[i]],
                "predicted": result.names[result.predicted[i]],
                "probability": float(result.confidence[i]),
            }
            for i in worst.tolist()
        ],
    }


def trade_off(result: Evaluation, wanted: int) -> dict[str, Any]:
    """The misses and false alarms at each threshold for `wanted`, which is one of two classes."""
    is_wanted = result.labels == wanted
    probability = np.where(is_wanted, result.likelihood, 1 - result.likelihood)
    hits, others = probability[is_wanted], probability[~is_wanted]
    return {
        "label": result.names[wanted],
        "positives": len(hits),
        "negatives": len(others),
        "rows": [(t, int((hits < t).sum()), int((others >= t).sum())) for t in THRESHOLDS],
    }
