"""A frozen body gives the same features for the same image in every epoch, so it runs only once."""

import hashlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

import numpy as np

import darkpy
from darkpy.data.augment import describe_augmentation
from darkpy.data.pictures.cache import cached_arrays
from darkpy.data.pictures.images import View
from darkpy.data.splits.split import Split
from darkpy.engine.checked import edited
from darkpy.errors import Progress, log
from darkpy.layers.layer import Layer, LossLayer
from darkpy.layers.table import KINDS
from darkpy.model.model import Model
from darkpy.network.footprint import usable_bytes
from darkpy.training.session import Session, batches_for


@contextmanager
def on_features(session: Session, count: int) -> Iterator[None]:
    """Run the first `count` layers once, and have the session train the rest on their output."""
    net, dataset, batches = session.net, session.dataset, session.batches
    if not count:
        yield
        return
    log.info("layers 0 to %d are frozen, so their features are computed once", count - 1)
    body_end, progress = net.layers[count - 1], session.watcher.progress
    with net.only(slice(count)):
        train = as_features(net, body_end, dataset.train, progress)
        validation = dataset.validation and as_features(net, body_end, dataset.validation, progress)
    session.batches, session.validation = batches_for(net, train), validation
    try:
        with net.only(slice(count, None)):
            yield
    finally:
        session.batches, session.validation = batches, dataset.validation


def reusable_layers(session: Session) -> int:
    """How many layers need run only once, if training in steps is to give the same result."""
    layers = session.net.layers
    count = body_length(layers)
    reason = count and obstacle(session, layers[count - 1])
    if reason and session.net.config.net.start.freeze:  # which people set in order to save time
        log.info("the frozen layers run again in every epoch, because of %s", reason)
    return 0 if reason else count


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
    if session.dataset.windows:
        return "the windows"
    if session.team.place.ranks > 1:
        return "MPI"
    images = session.record.train_images + session.record.validation_images
    if 4 * images * body_end.shape.size > usable_bytes() // 4:
        return "the memory that their features would take"
    return None


def as_features(net: Model, body_end: Layer, split: Split, progress: Progress) -> Split:
    """The same split, with the body's float32 output (H, W, C) in the place of each image.

    Features are cached by their image's pixels, so renaming or relabelling it costs nothing.
    """
    channels, height, width = body_end.shape
    view, what = View(width, height, channels), f"computing {split.name} features"
    features, used = np.empty((len(split), *view.shape), np.float32), set()
    body, data = body_digest(net, body_end), f"{split.pixels.listing.origin} {split.name}"
    cache: AbstractContextManager = cached_arrays(f"{body} {data}") if body else nullcontext({})
    with cache as known:
        for start in range(0, len(split), net.at_once):
            progress(what, start, len(split))
            images = split.images(chunk := slice(start, start + net.at_once))
            digests = [hashlib.sha256(image.tobytes()).hexdigest()[:32] for image in images]
            if new := [i for i, digest in enumerate(digests) if digest not in known]:
                # Batches of one size round alike, whichever other images were cached.
                maps = net.forward_images(images[np.resize(new, net.at_once)])
                maps = maps.reshape(-1, *body_end.shape).transpose(0, 2, 3, 1)
                known.update(zip([digests[i] for i in new], maps))
            features[chunk] = [known[digest] for digest in digests]
            used.update(digests)
        for digest in known.keys() - used:
            del known[digest]
    progress(what, len(split), len(split))
    listing = split.pixels.listing.select(split.rows, what)
    summaries = split.pixels.summaries[split.rows]
    pixels = replace(split.pixels, listing=listing, view=view, held=features, summaries=summaries)
    return Split(split.name, view, pixels, np.arange(len(split)), split.unreadable)


def body_digest(net: Model, body_end: Layer) -> str | None:
    """Of all that decides an image's features. None if users' code takes part."""
    body, options = net.layers[: body_end.index + 1], net.config.net
    if edited() or any(layer.kind not in KINDS for layer in body):
        return None
    layers = [(layer.kind, layer.section.values()) for layer in body]
    facts = darkpy.__version__, layers, options.input, options.engine, net.threads, net.plain
    digest = hashlib.sha256(repr(facts).encode())
    for param in (param for layer in body for param in layer.params.values()):
        param.initialise()
        digest.update(np.ascontiguousarray(param.array).data)
    return digest.hexdigest()
