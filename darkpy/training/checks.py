"""Refusing to train a net that could not learn, or whose cfg leaves open what was meant."""

import math

from darkpy.config import Config, NetOptions
from darkpy.config.schedule import Place, share_of
from darkpy.config.yolo import head_notes, head_sections
from darkpy.data.listing import Listing
from darkpy.data.plan import Plan
from darkpy.data.splits.dataset import Dataset
from darkpy.errors import DarkpyError, counted, log
from darkpy.layers import build_layers
from darkpy.layers.batchnorm import uses_batch_statistics
from darkpy.layers.layer import Layer, head_of, heads_of
from darkpy.model.model import Model
from darkpy.model.run import Run
from darkpy.model.weights import FoundWeights
from darkpy.network.trainer import check_resizable
from darkpy.tasks import task_of
from darkpy.training.session import Trainer, current_team

# A run's weights, optimiser state, split and history depend on these, so they stay as they are.
FIXED_KEYS = (
    "width height tile channels resize crop_fraction interpolation antialias prepare mean std "
    "freeze solve folds batch adam adamw data validation group task ignore"
)


class NothingToTrain(DarkpyError):
    """The weights have already seen as many images as the cfg asks for."""


def check_cfg(
    config: Config, plan: Plan, listings: dict[str, Listing], trainer: Trainer, plain: bool,
    is_new: bool,
) -> None:  # fmt: skip
    """Find the cfg's mistakes now, and not after the pictures have been decoded.

    `is_new` says that there are no starting weights, on which two of the checks depend.
    """
    # A number of classes that is written out is not judged yet, since a task may still change it.
    layers = build_layers(config, len(plan.classes) if config.has_open_classes else None)
    task_of(config)(config, heads_of(layers).outputs).check_layers()
    config.check_trainable()
    check_resizable(config, layers)
    trainer.check(config, layers, len(listings.get("train", ())), plain)
    if all(layer.frozen for layer in layers if layer.params):
        advice = "a layer with weights must come after the last `stopbackward`"
        raise head_of(layers).section.error("no layer can learn", help=advice)
    if is_new:
        check_new_head(layers)
        check_batchnorm(config, layers, current_team().place.ranks)
    # Darknet could train this if it has Darknet's lists, or a cfg without darkpy's keys.
    section = config.net_section
    counts_batches = "max_batches" in section and not section.is_overridden("max_batches")
    if plan.format == "darknet" or (counts_batches and "data" not in section):
        for note in darknet_notes(config):
            log.info("%s", note)


def check_start(net: Model, dataset: Dataset, start: FoundWeights | None) -> None:
    """What shows only once the net has its starting weights, and the run its length."""
    section, schedule = net.config.net_section, net.config.net.schedule
    first, last = net.trainer.iteration, schedule.max_batches
    if start and 0 < last <= first:
        raise NothingToTrain(f"{start.path} is already at iteration {first}, the cfg's end")
    check_batchnorm(net.config, net.layers, current_team().place.ranks)
    if first:
        log.info("going on from iteration %d; -clear starts the schedule again", first)
    if not start and any(layer.frozen and layer.params for layer in net.layers):
        log.warning("no weights are given, so the frozen layers keep their random ones")
    if schedule.patience and not dataset.validation:
        section.warn("`patience` has no effect without a validation split", "patience")
    if 0 < last < schedule.burn_in:  # a stock cfg warms up for 1,000 iterations or more
        share = (last / schedule.burn_in) ** schedule.power
        section.warn(
            f"the run ends at iteration {last:,}, within `burn_in`, so the rate reaches only "
            f"{100 * share:.2g}% of `learning_rate`; try burn_in={last // 10}, or a longer run",
            "burn_in",
        )


def check_amendments(run: Run, after: Config) -> None:
    if "epochs" in after.net.auto:
        raise after.net_section.error("`auto` is only for a new run", "epochs", "give a number")
    before = run.config()
    old, new = (config.net.by_key() for config in (before, after))
    changed = [f"`{key}`" for key in FIXED_KEYS.split() if old[key] != new[key]]
    layers = enumerate(zip(before.layers, after.layers))
    changed += [f"layer {number}" for number, (a, b) in layers if a.values() != b.values()]
    if changed:
        raise DarkpyError(
            f"{changed[0]} cannot change in the middle of a run\n"
            f"help: start a new run from this one with --weights {run.path}"
        )


def check_resumed(run: Run, before: Config, net: Model) -> None:
    """A run may go on as it began, but new settings or more ranks must not spoil it."""
    record, ranks = run.record, current_team().place.ranks
    net.config.check_trainable()
    if fewest_images_at_once(before.net, record.ranks) > 1:
        check_batchnorm(net.config, net.layers, ranks)
    log.info("resuming %s from iteration %d", run.path, record.iteration)
    if (ranks, net.threads) != (record.ranks, record.threads):
        began = f"{counted(record.ranks, 'MPI rank')} and {counted(record.threads, 'thread')}"
        log.info("it began with %s, so results will differ a little", began)


def check_new_head(layers: list[Layer]) -> None:
    """Darknet's default, logistic, is rarely meant before a softmax: scores stay within 0 to 1."""
    head = head_of(layers)
    before_softmax = any(layer.kind == "softmax" for layer in layers[head.index :])
    if before_softmax and "weights" in head.params and "activation" not in head.section:
        raise head.section.error(
            "the last layer before [softmax] has no `activation` line",
            help="add `activation=linear`; or `activation=logistic`, which is Darknet's default "
            "but keeps the net from ever being confident",
        )


def fewest_images_at_once(options: NetOptions, ranks: int) -> int:
    return min(share_of(options, Place(rank, ranks)).mini_batch for rank in range(ranks))


def check_batchnorm(config: Config, layers: list[Layer], ranks: int) -> None:
    """By one image's own statistics, batchnorm erases what sets that image apart from others."""
    measures_batches = any(map(uses_batch_statistics, layers))
    if not measures_batches or fewest_images_at_once(config.net, ranks) > 1:
        return
    subdivisions = config.net.optimiser.subdivisions
    key, help = "batch", f"write `batch={max(32, 8 * ranks)}`"
    if subdivisions > 1:
        fewer = max(config.net.optimiser.batch // 8, 1)
        key, help = "subdivisions", f"write `subdivisions={fewer}`, or raise `batch`"
    if ranks > 1:
        key, help = "batch", f"write `batch={8 * ranks * subdivisions}`, or start fewer ranks"
    message = "batchnorm would train on one image at a time, and the net would learn to guess"
    raise config.net_section.error(message, key, help)


def darknet_notes(config: Config) -> list[str]:
    """Where Darknet would train a cfg differently, and the lines that make darkpy do as it does."""
    net, heads, notes = config.net, head_sections(config.layers), []
    augmentation, largest_zoom = net.augmentation, 2 * net.input.width
    if "flip" not in config.net_section and not heads:
        notes.append("Darknet mirrors half the images unasked; for that, add `flip=1` to [net]")
    if not augmentation.max_crop and augmentation.min_crop < largest_zoom and not heads:
        notes.append(f"Darknet zooms in unasked; for that, add `max_crop={largest_zoom}` to [net]")
    if augmentation.mixup and (augmentation.cutmix or augmentation.mosaic):
        notes.append("Darknet drops mixup when cutmix or mosaic is on; for that, set `mixup=0`")
    notes += head_notes(heads, net.optimiser.label_smooth_eps)
    causes = {}  # of a larger gradient, each with its factor
    if [layer.kind for layer in config.layers[-2:]] == ["softmax", "cost"]:
        causes["[cost] follows [softmax]"] = 2.0
    for layer in config.layers:
        if layer.kind == "softmax" and (temperature := layer.number("temperature", 1)) != 1:
            causes["[softmax] has a temperature"] = temperature
    if causes and not net.optimiser.adam:
        # A larger gradient acts as a higher rate. Dividing the decay keeps rate * decay as it was.
        factor = math.prod(causes.values())
        notes.append(
            f"Darknet's gradient is {factor:g} times as large when {' and '.join(causes)}; "
            f"for that, set `learning_rate={factor * net.schedule.learning_rate:g}` "
            f"and `decay={net.optimiser.decay / factor:g}`"
        )
    if net.optimiser.adamw:
        notes.append("Darknet has no AdamW, and runs SGD; for that, set `adamw=0`")
    elif net.optimiser.adam:
        notes.append("Darknet runs SGD on a CPU even with adam=1; for that, set `adam=0`")
    return notes
