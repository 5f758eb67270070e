"""The network: forward for inference; forward, backward and update for training."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from darkpy.config import Config
from darkpy.config.schedule import rate_at
from darkpy.engine.kernels.batchnorm import rolling_rate
from darkpy.engine.runtime.memory import Floats
from darkpy.engine.runtime.threads import MAX_THREADS, default_threads
from darkpy.errors import DarkpyError
from darkpy.forks import fork_safe_lock
from darkpy.layers import Layer, build_layers
from darkpy.layers.layer import LossLayer
from darkpy.layers.optimiser import Optimiser
from darkpy.network import divergence, footprint, inputs, reference
from darkpy.network.fusion import fuse
from darkpy.network.inputs import Images
from darkpy.network.parameters import Parameters
from darkpy.network.passes import InferencePass, TrainingPass, output_of
from darkpy.network.share import share_of

INFERENCE_FLOATS = 1 << 21  # of one layer's maps, for the images that inference takes at once
MAX_INFERENCE_IMAGES = 256


class Network:
    def __init__(
        self,
        config: Config,
        classes: int | None = None,
        seed: int = 0,
        threads: int | None = None,
        plain: bool = False,
    ) -> None:
        if threads is not None and not (isinstance(threads, int) and 1 <= threads <= MAX_THREADS):
            raise DarkpyError(
                f"threads must be an integer from 1 to {MAX_THREADS}, not {threads!r}"
            )
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise DarkpyError(f"the seed must be an integer from 0, not {seed!r}")
        for key in ("mean", "std"):
            if getattr(config.net.input, key) == "auto":
                help = "load the run's folder, whose model.cfg has the numbers, or write them here"
                raise config.net_section.error(f"`{key}=auto` needs training data", key, help)
        self.config, self.seed, self.plain = config, int(seed), plain
        self.threads = threads or default_threads()
        self.layers = build_layers(config, classes)
        self.outputs = self.layers[-1].shape.size
        footprint.check_inference_fits(config, self.layers)
        if not plain:
            fuse(self.layers)
        self.optimiser = Optimiser(config.net)
        self.parameters = Parameters(self.layers, self.seed, self.optimiser.state_names)
        for layer in self.layers:
            layer.look = self._output_of

        self.seen = 0  # training images so far, as a .weights file counts them
        self.rate = 0.0  # of the latest update
        self._updates = 0  # since the optimiser's state, and any new rolling statistics, began
        self._fresh = np.ones(len(self.layers), bool)  # whose rolling statistics were not loaded
        self._targets = np.zeros((0, 0), np.float32)
        self._latest: TrainingPass | InferencePass | Images | None = None
        self._backward_due = False
        self.share = share_of(config.net)  # of each batch. Under MPI it is a part, and then
        self.combine: Callable[[float], float] | None = None  # this sums all gradients and losses
        self.lock = fork_safe_lock()  # passes have one set of buffers
        self._use(self.layers)

    @contextmanager
    def only(self, part: slice) -> Iterator[None]:
        """Run just these layers, for a while. The input of the first takes the place of images."""
        self._use(self.layers[part])
        try:
            yield
        finally:
            self._use(self.layers)

    def _use(self, layers: list[Layer]) -> None:
        self._used, self._input = layers, inputs.options_for(layers[0], self.config.net)
        self._inference = lru_cache(maxsize=3)(self.record_inference)
        self._latest = None
        vars(self).pop("training", None)  # it is recorded again when next needed

    @property
    def iteration(self) -> int:
        """The updates done so far, which is the position in the schedule."""
        return self.seen // self.config.net.optimiser.batch

    @iteration.setter
    def iteration(self, iteration: int) -> None:
        self.seen = iteration * self.config.net.optimiser.batch

    # Inference

    def forward(self, x: Floats) -> Floats:
        """The output, (n, classes) or (n, C, H, W), for float32 (n, C, H, W) in 0..1."""
        return self._infer(inputs.check_planar(x, self.config.net))

    def forward_images(self, images: np.ndarray) -> Floats:
        """As `forward`, for (n, H, W, C) of uint8, uint16, or float32 in 0..1."""
        return self._infer(inputs.check_channels_last(images, self._input))

    def _infer(self, images: Images) -> Floats:
        count, shape = len(images.array), self._used[-1].shape
        result = np.empty((count, *shape), np.float32)
        with self.lock:
            for first in range(0, count, self._images_at_once):
                rows = np.arange(first, min(first + self._images_at_once, count))
                recorded, mine = self._inference(len(rows)), result[first : first + len(rows)]
                mine[:] = recorded.run(images, rows)
                if self.config.net.input.test_flip:
                    mine[:] = (mine + recorded.run(images.mirrored(rows), rows - first)) / 2
                self._latest = images
        return result.reshape(count, shape.size) if shape.size == shape.channels else result

    @cached_property
    def _images_at_once(self) -> int:
        fit = INFERENCE_FLOATS // max(layer.shape.size for layer in self.layers)
        return min(MAX_INFERENCE_IMAGES, 1 << max(fit, self.threads, 4).bit_length() - 1)

    def record_inference(self, count: int, keep: bool = False) -> InferencePass:
        return InferencePass(
            self._used, self._input, self.parameters, count, self.threads, self.plain, keep
        )

    # Training

    def train_step(self, x: Floats, labels: Any) -> float:
        """One iteration on float32 (batch, C, H, W) in 0..1. Returns the mean loss."""
        with self.lock:
            loss = self.backward_from(self.forward_train(x, labels))
            self.update()
        return loss

    def train_images(self, images: np.ndarray, rows: np.ndarray, labels: Any) -> float:
        """One iteration on images[rows], of the kinds that `forward_images` takes."""
        with self.lock:
            loss = self.backward_from(self.forward_batch(images, rows, labels))
            self.update()
        return loss

    def forward_batch(self, images: np.ndarray, rows: np.ndarray, labels: Any) -> float:
        """As `forward_train`, on images[rows]. Hold `lock` from here until after the update."""
        checked = inputs.check_channels_last(images, self._input)
        rows = inputs.check_indices("rows", rows, self.share.images, len(images))
        return self._forward_train(checked, rows, labels)

    def forward_train(self, x: Floats, labels: Any) -> float:
        """A training step's first part. Returns the mean loss."""
        images, batch = inputs.check_planar(x, self.config.net), self.share.images
        if len(x) != batch:
            raise DarkpyError(f"a training step takes batch={batch} images, not {len(x)}")
        with self.lock:
            return self._forward_train(images, np.arange(batch), labels)

    def backward(self) -> None:
        """The second part: find every parameter's gradient."""
        if not self._backward_due:
            raise DarkpyError("backward() needs a forward_train() before it")
        self._backward_due = False
        self._backward(self.share.subdivisions - 1)

    def backward_from(self, loss: float) -> float:
        """`backward`, but raise Diverged if the loss is not finite. Returns the batch's loss."""
        if math.isfinite(loss):
            self.backward()
        if self.combine:
            loss = self.combine(loss)
        self.check_loss(loss)
        return loss

    def update(self) -> None:
        """The third part: move the parameters, now that no gradient depends on them any more."""
        self._updates += 1
        self.iteration += 1
        self.rate = rate_at(self.config.net.schedule, self.iteration, self.seed)
        self.optimiser.set_rate(self.rate, self._updates)
        self.training.update.run()
        self.parameters.note_change()

    def prepare_training(self) -> None:
        """Compile and record now, what the first step would otherwise wait for."""
        with self.lock:
            self.training.entrance.record("B", False)

    @cached_property
    def training(self) -> TrainingPass:
        last = self.layers[-1]
        if not isinstance(last, LossLayer):
            raise last.section.error(
                "the net has no loss to train on", help="end it with [softmax]"
            )
        footprint.check_training_fits(self.config, self.layers, self.share.place)
        self.parameters.initialise()
        self._targets = np.zeros((self.share.images, self.outputs), np.float32)
        return TrainingPass(
            self._used, self.share, self.parameters, self.optimiser, self.threads, self.plain
        )

    def _forward_train(self, images: Images, rows: np.ndarray, labels: Any) -> float:
        """Mini-batches share their buffers, so all but the last go backward here as well."""
        net, recorded, total = self.config.net, self.training, 0.0
        parts, seed = self.share.subdivisions, self.seed + self.share.place.rank
        inputs.fill_targets(labels, net.optimiser.label_smooth_eps, self._targets)
        self._latest, count = recorded, len(recorded.targets)
        self.parameters.note_change()  # the rolling statistics will move
        for part in range(parts):
            if part:
                self._backward(part - 1)
                recorded.carry.run()
            mine = slice(part * count, (part + 1) * count)
            recorded.targets[:] = self._targets[mine]
            recorded.key[0] = _mix(seed, self.iteration * parts + part)
            recorded.rolling_rates.fill(net.optimiser.rolling_rate)
            early_rate = rolling_rate(self._updates * parts + part)
            recorded.rolling_rates[self._fresh] = max(early_rate, net.optimiser.rolling_rate)
            recorded.entrance.fill(images, rows[mine])
            recorded.tape.run(0, recorded.backward_start)
            total += np.add.reduce(recorded.losses)
            if not math.isfinite(total):
                break
        self._backward_due = True
        return float(total) / net.optimiser.batch

    def _backward(self, part: int) -> None:
        self.training.tape.run(self.training.backward_start)
        if part:
            self.training.add_carried.run()

    def check_loss(self, loss: float) -> None:
        if not math.isfinite(loss):
            x = self.training.entrance.maps.z
            raise divergence.explain(self._used, self.config.net, x, self.iteration + 1)

    # Looking inside, saving and restoring

    def _output_of(self, layer: Layer) -> Floats:
        with self.lock:
            if self._latest is None:
                raise DarkpyError("a layer has no output until the network has been run")
            if isinstance(self._latest, Images):  # inference kept nothing: again, keeping all
                images, count = self._latest, len(self._latest.array)
                self._latest = self.record_inference(count, keep=True)
                self._latest.run(images, np.arange(count))
            return output_of(layer, self._latest.outputs)

    def reference_outputs(
        self, x: np.ndarray, training: bool = False, values: reference.Values | None = None
    ) -> list[np.ndarray]:
        """Every layer's output by the float64 twins. `values` replace parameters, by (layer, name).

        In training, dropout and crop repeat the draws of the latest `forward_train`.
        """
        return reference.outputs(self.layers, self.config.net, x, training, values or {})

    def reference_loss(
        self, x: np.ndarray, labels: Any, values: reference.Values | None = None
    ) -> float:
        return reference.loss(self.layers, self.config.net, x, labels, values or {})

    def mark_loaded(self, layers: Iterable[Layer]) -> None:
        """These layers' rolling statistics come from a file: training must not start them anew."""
        for layer in layers:
            self._fresh[layer.index] = layer.dontloadscales
        self._keep_loaded_statistics()

    def _keep_loaded_statistics(self) -> None:
        """`keep_statistics` is for loaded ones only: a new layer has none to normalise by."""
        if self.config.net.start.keep_statistics:
            for layer in self.layers:
                layer.keep_statistics = not self._fresh[layer.index]
            self._use(self._used)

    def state(self) -> dict[str, np.ndarray]:
        """All that training needs to go on exactly, in an order that suits any machine."""
        counters = {"seen": self.seen, "updates": self._updates, "fresh": self._fresh}
        return self.parameters.state() | {key: np.array(value) for key, value in counters.items()}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        self.parameters.restore(state)
        self.seen, self._updates = int(state["seen"]), int(state["updates"])
        self._fresh[:] = state["fresh"]
        self._keep_loaded_statistics()


def _mix(seed: int, step: int) -> int:
    """A 63-bit key that differs for every step of a run, and between seeds."""
    return (seed * 0x9E3779B97F4A7C15 + step * 0xD1B54A32D192ED03) % (1 << 63)
