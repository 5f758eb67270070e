"""Measuring a model on images whose labels are known."""

from dataclasses import replace

import numpy as np

from darkpy.data.progress import Progress, silent
from darkpy.data.splits.split import Split
from darkpy.inference.model import Model
from darkpy.tasks.task import Evaluation


def evaluate(
    model: Model, split: Split, indices: np.ndarray | None = None, progress: Progress = silent
) -> Evaluation:
    """Run the model over a split, or over some of its images."""
    indices = np.arange(len(split)) if indices is None else indices
    parts = []
    for start in range(0, len(indices), model.chunk):
        progress("testing", start, len(indices))
        chunk = indices[start : start + model.chunk]
        outputs = model.checked_outputs(split.images(chunk))
        sizes = split.summaries("size", chunk)
        parts.append(model.task.evaluate(split.name, outputs, split.labels[chunk], sizes))
    progress("testing", len(indices), len(indices))
    return replace(Evaluation.joined(parts), unreadable=len(split.unreadable))
