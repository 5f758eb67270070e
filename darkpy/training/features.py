"""A frozen body gives the same features for the same image in every epoch, so it runs only once."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from darkpy.data.augmentation.augment import describe_augmentation
from darkpy.data.batches import Batches
from darkpy.data.pictures.images import View
from darkpy.data.progress import Progress
from darkpy.data.splits.split import Split
from darkpy.errors import log
from darkpy.inference.model import Model
from darkpy.layers.layer import Layer, LossLayer
from darkpy.network.footprint import usable_bytes
from darkpy.training.session import Session


@contextmanager
def frozen_body_run_once(session: Session, progress: Progress) -> Iterator[None]:
    """Have the session train and validate on the body's features, where the result is the same."""
    net, dataset, batches = session.net, session.dataset, session.batches
    count = body_length(net.layers)
    reason = count and obstacle(session, net.layers[count - 1])
    if reason:
        log.info("the frozen layers run again in every epoch, because of %s", reason)
    if reason or not count:
        yield
        return
    log.info("layers 0 to %d are frozen, so their features are computed once", count - 1)
    with net.only(slice(count)):
        body_end = net.layers[count - 1]
        train = as_features(net, body_end, dataset.train, progress)
        validation = dataset.validation and as_features(net, body_end, dataset.validation, progress)
    session.batches = Batches(train, net.config.net, net.outputs, net.seed)
    session.validation = validation
    try:
        with net.only(slice(count, None)):
            yield
    finally:
        session.batches, session.validation = batches, dataset.validation


def body_length(layers: list[Layer]) -> int:
    """How many layers the frozen body has. Later layers may read only its last output."""
    length = 0
    for count, layer in enumerate(layers, start=1):
        learns = layer.params and not layer.frozen
        if learns or layer.random or isinstance(layer, LossLayer):
            break
        if all(min(later.sources) >= layer.index for later in layers[count:]):
            length = count
    return length if any(layer.params for layer in layers[:length]) else 0


def obstacle(session: Session, body_end: Layer) -> str | None:
    if augmentation := describe_augmentation(session.net.config.net):
        return f"the augmentation ({', '.join(augmentation)})"
    if session.net.config.net.input.test_flip:
        return "test_flip"
    if session.team.place.ranks > 1:
        return "MPI"
    images = session.record.train_images + session.record.validation_images
    if 4 * images * body_end.shape.size > usable_bytes() // 4:
        return "the memory that their features would take"
    return None


def as_features(net: Model, body_end: Layer, split: Split, progress: Progress) -> Split:
    """The same split, with the body's float32 output (H, W, C) in the place of each image."""
    channels, height, width = body_end.shape
    view, what = View(width, height, channels), f"computing {split.name} features"
    features = np.empty((len(split), *view.shape), np.float32)
    for start in range(0, len(split), net.chunk):
        progress(what, start, len(split))
        chunk = slice(start, start + net.chunk)
        maps = net.forward_images(split.images(chunk)).reshape(-1, *body_end.shape)
        features[chunk] = maps.transpose(0, 2, 3, 1)
    progress(what, len(split), len(split))
    listing = split.pixels.listing.select(split.rows, what)
    pixels = replace(split.pixels, listing=listing, view=view, held=features)
    return Split(split.name, view, pixels, np.arange(len(split)), split.unreadable)
