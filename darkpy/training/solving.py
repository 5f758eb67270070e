"""`solve=1`: a linear head on fixed features needs no steps, for least squares gives it at once.

The head is fitted to the targets with a penalty on its squared weights (ridge regression). Before a
[softmax] or [logistic], its outputs are then stretched, so that the probabilities can be believed.
Cross-validation chooses both the penalty and the stretch.
"""

import itertools
from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

import numpy as np

from darkpy.inference.familiar import Familiar
from darkpy.layers.layer import head_of
from darkpy.runs.folder import FAMILIAR, FOLDS
from darkpy.runs.record import Epoch
from darkpy.training.folds import Folds
from darkpy.training.session import Session

PENALTIES = (100, 30, 10, 3, 1, 0.3, 0.1, 0.03, 0.01)  # in units of the features' total variance
SCALES = np.geomspace(1, 256, 25)


class Setting(NamedTuple):
    """The head's scores are scale * (the fit with this penalty - centre)."""

    penalty: float
    scale: float
    centre: float


class Loss(NamedTuple):
    """What the solver needs to know of a loss layer."""

    outputs: Callable[[np.ndarray], np.ndarray]  # from scores, both (images, outputs)
    of: Callable[[np.ndarray, np.ndarray], np.ndarray]  # each image's, from scores and targets
    stretches: list[tuple[float, float]]  # the scales and centres to try
    usual: Setting  # for when no image can be cross-validated


LOSSES = {
    "softmax": Loss(
        lambda z: np.exp(z - np.logaddexp.reduce(z, axis=1, keepdims=True)),
        lambda z, t: np.logaddexp.reduce(z, axis=1) - (t * z).sum(axis=1),
        [(scale, 0) for scale in SCALES],
        Setting(1, 8, 0),
    ),
    "logistic": Loss(
        lambda z: np.exp(-np.logaddexp(0, -z)),
        lambda z, t: (np.logaddexp(0, z) - t * z).sum(axis=1),
        list(itertools.product(SCALES, (0.1, 0.2, 0.3, 0.4, 0.5, 0.6))),
        Setting(1, 8, 0.5),
    ),
    "cost": Loss(lambda z: z, lambda z, t: ((z - t) ** 2).sum(axis=1), [(1, 0)], Setting(1, 1, 0)),
}


class Ridge:
    """Fits x @ weights + biases to t, for x (images, features) and t (images, outputs).

    `counts` says how much each image counts. One decomposition serves every penalty and fold.
    """

    def __init__(self, x: np.ndarray, t: np.ndarray, counts: np.ndarray) -> None:
        self.x_mean, self.t_mean = np.average(x, 0, counts), np.average(t, 0, counts)
        self.x, self.t, self.roots = x, t, np.sqrt(counts)[:, None]
        self.u, self.s, self.vt = np.linalg.svd(self.roots * (x - self.x_mean), full_matrices=False)
        self.variance = (self.s**2).sum() / counts.sum() or 1

    def head(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        """The weights and the biases."""
        gains = self.s / (self.s**2 + penalty * self.variance)
        along_u = self.u.T @ (self.roots * (self.t - self.t_mean))
        weights = self.vt.T @ (gains[:, None] * along_u)
        return weights, self.t_mean - self.x_mean @ weights

    def unseen_fits(self, penalty: float, parts: list[np.ndarray]) -> np.ndarray:
        """For each part of the images, the outputs of the head that is fitted without that part.

        The fit to all images is g @ g.T @ t. Without the rows p, the errors there are exactly
        (I - g[p] @ g[p].T)^-1 times as large, so no head need be fitted again.
        """
        weights, biases = self.head(penalty)
        errors = self.roots * (self.t - self.x @ weights - biases)
        shrunk = self.u * (self.s / np.sqrt(self.s**2 + penalty * self.variance))
        g = np.hstack([shrunk, self.roots / np.linalg.norm(self.roots)])  # the last is the bias's
        for part in parts:
            h, e = g[part], errors[part]
            if len(h) <= h.shape[1]:
                errors[part] = np.linalg.solve(np.eye(len(h)) - h @ h.T, e)
            else:  # the same by Woodbury's identity, with a smaller matrix
                errors[part] += h @ np.linalg.solve(np.eye(h.shape[1]) - h.T @ h, h.T @ e)
        return self.t - errors / self.roots


def best_setting(loss: Loss, fits: np.ndarray, t: np.ndarray, counts: np.ndarray) -> Setting:
    """`fits` is (PENALTIES, images, outputs), each from a head that never saw the image."""
    if not len(t):
        return loss.usual
    # As if there were one more image, of any label. Or a faultless head would claim certainty.
    softened = (len(t) * t + t.mean(axis=0)) / (len(t) + 1)
    losses = {
        Setting(penalty, scale, centre): counts @ loss.of(scale * (fit - centre), softened)
        for penalty, fit in zip(PENALTIES, fits)
        for scale, centre in loss.stretches
    }
    return min(losses, key=losses.__getitem__)


def solve_head(session: Session, on_epoch: Callable[[Epoch], object] | None) -> None:
    """The whole of such a run, as one iteration and one epoch. The session must hold features."""
    net, train, started = session.net, session.batches.split, perf_counter()
    head, folds = head_of(net.layers), Folds.from_bytes(session.members[FOLDS])
    loss_layer = net.layers[head.index + 1]
    loss = LOSSES[loss_layer.kind]
    features = train.images(slice(None)).transpose(0, 3, 1, 2)  # in the order of Param.values
    x, t = features.reshape(len(train), -1), np.zeros((len(train), net.outputs))
    net.task.fill_targets(train.labels, loss_layer, t)
    counts = np.ones(len(train))
    if net.config.net.dataset.balance:
        sizes = np.bincount(train.strata)
        counts = sizes.mean() / sizes[train.strata]

    ridge, parts, scored = Ridge(x, t, counts), folds.parts, folds.scored
    fits = np.array([ridge.unseen_fits(penalty, parts) for penalty in PENALTIES])
    penalty, scale, centre = best_setting(loss, fits[:, scored], t[scored], counts[scored])
    weights, biases = ridge.head(penalty)
    weights, biases = scale * weights, scale * (biases - centre)
    head.params["weights"].values, head.params["biases"].values = weights.T, biases

    if parts and net.config.net.dataset.folds:
        folds.outputs[:] = loss.outputs(scale * (fits[PENALTIES.index(penalty)] - centre))
        folds.conclude(session.record, net.task, train)
        session.members[FOLDS] = folds.to_bytes()
    if familiar := Familiar.of(x, folds.numbers):
        session.members[FAMILIAR] = familiar.to_bytes()
    net.seen = net.config.net.optimiser.batch
    session.count_step(float(loss.of(x @ weights + biases, t).mean()), perf_counter() - started)
    epoch = session.end_epoch()
    session.save_checkpoint()
    if on_epoch:
        on_epoch(epoch)
