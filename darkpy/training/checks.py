"""Refusing to train a net that could not learn, or whose cfg leaves open what was meant."""

from darkpy.config import Config, NetOptions
from darkpy.inference.completing import ASSUMED_CLASSES, with_normalisation
from darkpy.inference.model import Model
from darkpy.layers.batchnorm import uses_batch_statistics
from darkpy.layers.layer import LossLayer, head_of
from darkpy.network.footprint import check_training_fits
from darkpy.network.share import Place, share_of


def check_network(config: Config, seed: int, threads: int | None, place: Place) -> Model:
    """Find mistakes in the cfg and the arguments now, and not after the data has been decoded."""
    classes = ASSUMED_CLASSES if config.has_open_classes else None
    net = Model(with_normalisation(config, 0, 1), classes, seed, threads)
    net.task.check_layers()
    config.check_trainable()
    check_training_fits(config, net.layers, place)
    if all(layer.frozen for layer in net.layers if layer.params):
        advice = "a layer with weights must come after the last `stopbackward`"
        raise head_of(net.layers).section.error("no layer can learn", help=advice)
    return net


def check_burn_in(config: Config) -> None:
    """A stock cfg warms up for 1,000 iterations or more, which a short run never gets beyond."""
    schedule = config.net.schedule
    last = schedule.max_batches
    if 0 < last < schedule.burn_in:
        share = (last / schedule.burn_in) ** schedule.power
        config.net_section.warn(
            f"the run ends at iteration {last:,}, within `burn_in`, so the rate reaches only "
            f"{100 * share:.2g}% of `learning_rate`; try burn_in={last // 10}, or a longer run",
            "burn_in",
        )


def check_new_head(net: Model) -> None:
    """Darknet's default, logistic, is rarely meant before a softmax: scores stay within 0 to 1."""
    head = head_of(net.layers)
    before_softmax = any(layer.kind == "softmax" for layer in net.layers[head.index :])
    if before_softmax and "weights" in head.params and "activation" not in head.section:
        raise head.section.error(
            "the last layer before [softmax] has no `activation` line",
            help="add `activation=linear`; or `activation=logistic`, which is Darknet's default "
            "but keeps the net from ever being confident",
        )


def fewest_images_at_once(options: NetOptions, ranks: int) -> int:
    return min(share_of(options, Place(rank, ranks)).mini_batch for rank in range(ranks))


def check_batchnorm(net: Model, ranks: int) -> None:
    """By one image's own statistics, batchnorm erases what sets that image apart from others."""
    measures_batches = any(map(uses_batch_statistics, net.layers))
    if not measures_batches or fewest_images_at_once(net.config.net, ranks) > 1:
        return
    subdivisions = net.config.net.optimiser.subdivisions
    key, help = "batch", f"write `batch={max(32, 8 * ranks)}`"
    if subdivisions > 1:
        fewer = max(net.config.net.optimiser.batch // 8, 1)
        key, help = "subdivisions", f"write `subdivisions={fewer}`, or raise `batch`"
    if ranks > 1:
        key, help = "batch", f"write `batch={8 * ranks * subdivisions}`, or start fewer ranks"
    message = "batchnorm would train on one image at a time, and the net would learn to guess"
    raise net.config.net_section.error(message, key, help)


def check_solving_and_folds(net: Model, ranks: int) -> None:
    options, section, head = net.config.net, net.config.net_section, head_of(net.layers)
    if options.start.solve:
        loss, *later = net.layers[head.index + 1 :]
        is_linear = (head.kind, head.activation) == ("connected", "linear")
        is_plain = all(getattr(loss, key, 1) == 1 for key in ("groups", "temperature"))
        is_last = isinstance(loss, LossLayer) and all(layer.kind == "cost" for layer in later)
        if not (head.index and is_linear and is_plain and is_last) or head.batch_normalize:
            message = "`solve` needs a body, one linear [connected] layer, and then a plain loss"
            raise section.error(message, "solve", "write `solve=0`, to train the head in steps")
    elif options.dataset.folds and not options.schedule.max_batches:
        raise section.error("the first fold would never end", "folds", "add a line `epochs=10`")
    if ranks > 1 and (options.start.solve or options.dataset.folds):
        key = "solve" if options.start.solve else "folds"
        raise section.error(f"`{key}` works in one process only", key, "leave out the MPI launcher")
