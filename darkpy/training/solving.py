"""`solve=1`: a linear head on fixed features needs no steps, for least squares gives it at once.

The head is fitted to the targets with a penalty on its squared weights (ridge regression). Before a
[softmax] or [logistic], its outputs are then stretched, so that the probabilities can be believed.
Cross-validation chooses both the penalty and the stretch, by the net's own loss.
"""

import math
from collections.abc import Iterator
from time import perf_counter
from typing import NamedTuple

import numpy as np

from darkpy.config import Config
from darkpy.config.options import SOLVING_FOLDS
from darkpy.errors import Progress, counted
from darkpy.layers.layer import Layer, LossLayer, head_of
from darkpy.model.novelty import NoveltyCheck
from darkpy.model.run import FAMILIAR, FOLDS, Run
from darkpy.network.footprint import format_bytes, inference_bytes, usable_bytes
from darkpy.report.summary import format_seconds
from darkpy.training.features import on_features
from darkpy.training.folds import Folds
from darkpy.training.session import Session, Trainer, current_team

PENALTIES = (100, 30, 10, 3, 1, 0.3, 0.1, 0.03, 0.01)  # in units of the features' total variance
SCALES = np.geomspace(1, 256, 25).tolist()
USUAL_SCALE = 8  # for when no image can be cross-validated
BLOCK = 1 << 16  # scores that a loss layer is given at once, so that they stay in the cache


class Setting(NamedTuple):
    """The head's scores are scale * (the fit with this penalty - centre)."""

    penalty: float
    scale: float
    centre: float | np.ndarray


class Ridge:
    """Fits x @ weights + biases to t, for x (images, features) and t (images, outputs).

    `counts` says how much each image counts. One decomposition serves every penalty and fold.
    """

    def __init__(self, x: np.ndarray, t: np.ndarray, counts: np.ndarray) -> None:
        self.x_mean, self.t_mean = np.average(x, 0, counts), np.average(t, 0, counts)
        self.t, self.roots = t, np.sqrt(counts)[:, None]
        self.u, self.s, self.vt = np.linalg.svd(self.roots * (x - self.x_mean), full_matrices=False)
        self.along_u = self.u.T @ (self.roots * (t - self.t_mean))
        self.variance = (self.s**2).sum() / counts.sum() or 1

    def head(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        """The weights and the biases."""
        gains = self.s / (self.s**2 + penalty * self.variance)
        weights = self.vt.T @ (gains[:, None] * self.along_u)
        return weights, self.t_mean - self.x_mean @ weights

    def unseen_fit(self, penalty: float, part: np.ndarray) -> np.ndarray:
        """For this part of the images, the outputs of the head that is fitted without them.

        The fit to all images is g @ g.T @ t. Without the rows p, the errors there are exactly
        (I - h @ h.T)^-1 times as large, where h = g[p]. So no head need be fitted again.
        """
        t, roots = self.t[part], self.roots[part]
        shrink = self.s / np.sqrt(self.s**2 + penalty * self.variance)
        shrunk = self.u[part] * shrink
        errors = roots * (t - self.t_mean) - (shrunk * shrink) @ self.along_u
        h = np.hstack([shrunk, roots / np.linalg.norm(self.roots)])  # the last column is the bias's
        if len(h) <= h.shape[1]:
            errors = np.linalg.solve(np.eye(len(h)) - h @ h.T, errors)
        else:  # the same by Woodbury's identity, with a smaller matrix
            errors += h @ np.linalg.solve(np.eye(h.shape[1]) - h.T @ h, h.T @ errors)
        return t - errors / roots


def through(loss: Layer, scores: np.ndarray, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A loss layer's outputs (images, outputs), and each image's loss."""
    layer = loss.copy()
    layer.arrays |= {"targets": t[:, None, None], "losses": np.zeros(len(t))}
    outputs = layer.forward(scores[:, None, None], training=True)
    return outputs.reshape(scores.shape), layer.losses


def blocks(t: np.ndarray) -> Iterator[slice]:
    rows = math.ceil(BLOCK / t.shape[1])
    return (slice(start, start + rows) for start in range(0, len(t), rows))


def stretches(loss: Layer, t: np.ndarray, counts: np.ndarray) -> tuple[list[float], list]:
    """The scales and the centres to try. The first centre is the usual one."""
    if loss.kind == "logistic":
        return SCALES, [0.5, 0.1, 0.2, 0.3, 0.4, 0.6]
    if loss.kind == "softmax":
        # On unseen images a fit shrinks towards the classes' shares, however they are weighted.
        # That would hide a rare class, so a part of the shares is taken off again.
        parts = (0, 0.2, 0.4, 0.6, 0.8) if np.ptp(counts) else (0,)
        return SCALES, [part * t.mean(axis=0) for part in parts]
    return [1], [0]


def best_setting(
    loss: Layer, ridge: Ridge, parts: list[np.ndarray], counts: np.ndarray, progress: Progress
) -> Setting:
    """The one with the least loss on the parts, each under the head that never saw it."""
    scales, centres = stretches(loss, ridge.t, counts)
    if not parts:
        return Setting(1, min(USUAL_SCALE, scales[-1]), centres[0])
    scored = np.concatenate(parts)
    # As if there were one more image, of any label. Or a faultless head would claim certainty.
    t, counts = ridge.t[scored], counts[scored]
    t += (t.mean(axis=0) - t) / (len(t) + 1)
    fit, tried = np.empty_like(t), []
    for number, penalty in enumerate(PENALTIES):
        progress("solving", number, len(PENALTIES))
        np.concatenate([ridge.unseen_fit(penalty, part).astype(t.dtype) for part in parts], out=fit)
        for centre in centres:
            least = math.inf
            for scale in scales:  # the loss is convex in the scale, so it has one minimum
                total = sum(
                    counts[rows] @ through(loss, scale * (fit[rows] - centre), t[rows])[1]
                    for rows in blocks(t)
                )
                if total > least:
                    break
                tried.append((least := total, Setting(penalty, scale, centre)))
    progress("solving", len(PENALTIES), len(PENALTIES))
    return min(tried, key=lambda pair: pair[0])[1]


def solving_bytes(images: int, features: int, outputs: int) -> int:
    """The peak comes in the decomposition, or later with the targets and one fit."""
    x, t, square = images * features, images * outputs, min(images, features) ** 2
    return 8 * (x + t) + max(32 * x + 48 * square, 8 * x + 28 * t)


class RidgeTrainer(Trainer):
    """The whole of its run is one iteration and one epoch."""

    can_overfit = False  # the head fits its training images only as far as that helps on others

    def folds(self, config: Config) -> int:
        return config.net.dataset.folds or SOLVING_FOLDS

    def check(self, config: Config, layers: list[Layer], images: int, plain: bool) -> None:
        section, head = config.net_section, head_of(layers)
        loss, *later = layers[head.index + 1 :] or [head]
        is_linear = (head.kind, head.activation) == ("connected", "linear")
        is_last = isinstance(loss, LossLayer) and all(layer.kind == "cost" for layer in later)
        is_plain = all(getattr(loss, key, 1) == 1 for key in ("groups", "temperature"))
        if not (head.index and is_linear and is_last and is_plain) or head.batch_normalize:
            message = "`solve` needs a body, one linear [connected] layer, and then a plain loss"
            raise section.error(message, "solve", "write `solve=0`, to train the head in steps")
        current_team().refuse_unless_alone(section, "solve")
        need = solving_bytes(images, head.input_shape.size, head.shape.size)
        if (need := need + inference_bytes(layers)) > (room := usable_bytes()):
            raise section.error(
                f"solving for {counted(images, 'picture')} needs about {format_bytes(need)} of "
                f"memory, but there is room for {format_bytes(room)}",
                "solve",
                "add --set solve=0, to train the head a batch at a time; or give fewer pictures",
            )

    def describe(self, session: Session) -> dict[str, str]:
        return {"training": "the body is frozen, and the head is solved for"}

    def fit(self, session: Session) -> None:
        net, started = session.net, perf_counter()
        with on_features(session, head_of(net.layers).index):
            loss = solve_head(session)
            net.seen = net.config.net.optimiser.batch
            session.count_step(loss, session.record.train_images, perf_counter() - started)
            epoch = session.end_epoch()
        session.checkpoints.save()
        if session.on_epoch:
            session.on_epoch(epoch)

    def outcome(self, run: Run) -> str:
        return f"Solved for the head in {format_seconds(run.record.seconds)}."


def solve_head(session: Session) -> float:
    """Set the head's weights from the session's features, and return the mean training loss."""
    net, train, progress = session.net, session.batches.split, session.watcher.progress
    head, folds = head_of(net.layers), Folds.from_bytes(session.members[FOLDS])
    loss = net.layers[head.index + 1]
    # The features are flattened in the order of Param.values.
    x = train.images(slice(None)).transpose(0, 3, 1, 2).reshape(len(train), -1)
    t = np.zeros((len(train), net.outputs), np.float32)
    net.task.fill_targets(train.labels, loss, t)
    counts = np.ones(len(train))
    if net.config.net.dataset.balance:
        sizes = np.bincount(train.strata)
        counts = sizes.mean() / sizes[train.strata]

    progress("solving", 0, len(PENALTIES))
    ridge, parts = Ridge(x, t, counts), list(map(np.flatnonzero, folds.parts))
    penalty, scale, centre = best_setting(loss, ridge, parts, counts, progress)
    weights, biases = ridge.head(penalty)
    weights, biases = scale * weights, scale * (biases - centre)
    head.params["weights"].values, head.params["biases"].values = weights.T, biases

    if parts and net.config.net.dataset.folds:
        for part in parts:
            scores = scale * (ridge.unseen_fit(penalty, part) - centre)
            folds.outputs[part] = through(loss, scores, t[part])[0]
        folds.conclude(session.record, net.task, train)
        session.members[FOLDS] = folds.to_bytes()
    if novelty := NoveltyCheck.of(x, folds.numbers):
        session.members[FAMILIAR] = novelty.to_bytes()
    total = sum(through(loss, x[rows] @ weights + biases, t[rows])[1].sum() for rows in blocks(t))
    return float(total) / len(t)
