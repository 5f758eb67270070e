"""Suspects among boxes and masks: the labels that the net disputes while it trains on them.

A net learns what most objects teach it before it learns one wrong label by heart. So it is asked
twice early on, and again at the end, when it sees best. Each look costs a third of an epoch.
"""

import json
from collections.abc import Iterable, Iterator
from statistics import median

import numpy as np

from darkpy.model.testing import evaluate
from darkpy.tasks.evaluation import Dispute, Evaluation
from darkpy.training.folds import SUSPECTS
from darkpy.training.session import Session

DOUBTS = "doubts.json"  # inside state.zip: the number of looks, and what they found in each image
EARLY_LOOKS = 8, 3  # after an eighth of the epochs, and after a third
FEWEST_EPOCHS = 3  # Before that a net has learnt nothing by heart, and a look would cost too much.
PIECE = 2000  # images whose answers, or doubts, are held at a time
LEAST_DOUBT = 0.25  # of a suspect: the median of the looks, since one alone may be an accident


def check_labels(session: Session, epoch: int) -> None:
    """After an epoch: take a look if one is due, and bring the record's suspects up to date."""
    record, dataset = session.record, session.dataset
    epochs = record.last_iteration // session.batches.per_epoch
    is_early = epoch >= FEWEST_EPOCHS and epoch in (epochs // part for part in EARLY_LOOKS)
    if not (dataset.train.targets.have_places and (is_early or record.finished)):
        return
    has_features = session.batches.split is not dataset.examples
    results = [session.last_evaluation] if session.last_evaluation else []
    found = {"validation": disputed(results)}
    if record.iteration >= session.batches.per_epoch:
        train = session.batches.split if has_features else dataset.train
        pieces = np.array_split(np.arange(len(train)), len(train) // PIECE + 1)
        found["train"] = disputed(evaluate(session.net, train, rows) for rows in pieces)

    looks, doubts = json.loads(session.members.get(DOUBTS, "[0, {}]"))
    for split, disputes in found.items():
        for image, dispute in disputes:
            doubts.setdefault(f"{split} {image}", []).append(list(dispute))
    looks += 1
    medians = {
        key: median([strength for strength, _ in own] + [0] * (looks - len(own)))
        for key, own in doubts.items()
    }
    ranked = sorted(doubts, key=lambda key: -medians[key])[:PIECE]
    session.members[DOUBTS] = json.dumps([looks, {key: doubts[key] for key in ranked}]).encode()

    record.suspects = []
    for key in ranked[:SUSPECTS]:
        if medians[key] >= LEAST_DOUBT:
            name, number = key.split()
            path = getattr(dataset, name).path(int(number))
            record.suspects.append({"path": path, "reason": max(doubts[key])[1]})


def disputed(results: Iterable[Evaluation]) -> Iterator[tuple[int, Dispute]]:
    """Each image's strongest dispute, over a split's pieces. A net that has failed has no say."""
    first = 0
    for result in results:
        for image in range(0 if result.failure() else result.images):
            if dispute := max(result.disputes(image), default=None):
                yield first + image, dispute
        first += result.images
