"""The network: a cfg's layers with their parameters. It checks what a caller gives it, and hands
that to inference.py or trainer.py. Both run the three loops of loops.py; start there."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any
from weakref import WeakMethod

import numpy as np

from darkpy.config import Config
from darkpy.engine.checked import is_checked
from darkpy.engine.runtime.threads import MAX_THREADS, default_threads
from darkpy.errors import DarkpyError
from darkpy.forks import fork_safe_lock
from darkpy.layers import Layer, build_layers
from darkpy.layers.layer import Heads, head_of, heads_of
from darkpy.layers.optimiser import state_names
from darkpy.layers.table import KINDS
from darkpy.network import footprint
from darkpy.network.inference import Inference, LatestImages, images_at_once
from darkpy.network.inputs import Images
from darkpy.network.parameters import Parameters
from darkpy.network.tracing import can_compile_loops
from darkpy.network.trainer import Diverged as Diverged
from darkpy.network.trainer import Trainer
from darkpy.ops import Tensor
from darkpy.tasks.task import check_indices


class Network:
    def __init__(
        self,
        config: Config,
        classes: int | None = None,
        seed: int = 0,
        threads: int | None = None,
        plain: bool = False,
    ) -> None:
        check_arguments(seed, threads)
        plain = plain or not can_compile_loops()
        self.config, self.seed, self.plain = config, int(seed), plain
        self.threads = threads or default_threads()
        self.layers = layers = build_layers(config, classes)
        self.heads = heads_of(layers)
        self.outputs = self.heads.outputs
        footprint.check_inference_fits(config, layers)
        self.parameters = Parameters(layers, self.seed, state_names(config.net.optimiser))
        self.trainer = Trainer(config, layers, self.parameters, self.seed, self.threads, plain)
        self.latest = LatestImages(self.parameters.version)
        self.lock = fork_safe_lock()  # passes have one set of buffers
        for layer in layers:
            layer.find_output = WeakMethod(self._output_of)  # no cycle, so a net is freed at once
            layer.random |= not is_checked(layer.functions.forward)  # for all that darkpy knows
            if layer.kind in KINDS or layer.pure:  # a program holds their settings
                layer.version = self.parameters.version
        self.at_once = images_at_once(layers, self.threads)
        self._use(layers)

    @contextmanager
    def only(self, part: slice) -> Iterator[None]:
        """Run just these layers, for a while. The input of the first takes the place of images."""
        self._use(self.layers[part])
        try:
            yield
        finally:
            self._use(self.layers)

    def _use(self, layers: list[Layer]) -> None:
        self.trainer.use(layers)
        self.latest.forget()
        heads, self._trained_last = heads_of(layers), False
        self.inference = self._for_task = self._inference_of(heads, self.plain)
        if heads.for_task is not heads:
            self._for_task = self._inference_of(heads.for_task, self.plain)

    def _inference_of(self, heads: Heads, plain: bool) -> Inference:
        return Inference(heads, self.config.net, self.parameters, self.threads, plain, self.at_once)

    @cached_property
    def _body_and_head(self) -> list[Inference]:
        cut = head_of(self.layers).index
        if not cut:
            raise DarkpyError("this net has no layer before its head, so it makes no features")
        parts = self.layers[:cut], self.layers[cut:]
        return [self._inference_of(heads_of(part), self.plain) for part in parts]

    @property
    def seen(self) -> int:
        """The training images so far, as a .weights file counts them."""
        return self.parameters.seen

    @seen.setter
    def seen(self, images: int) -> None:
        self.parameters.seen = images

    @property
    def has_weights(self) -> bool:
        """Whether the net has been trained, or every layer's weights loaded or assigned."""
        weights = (param for _, name, param in self.parameters.all if name == "weights")
        return self.trainer.updates > 0 or not any(param.is_drawn for param in weights)

    # Inference

    def forward(self, x: Tensor) -> Tensor:
        """The output, (n, classes) or (n, C, H, W), for float32 (n, C, H, W) in 0..1.

        A detector's is (n, slots, 5 + classes): head by head, row by row, and cell by cell.
        """
        return self._infer(self.inference, self.inference.input.planar(x))

    def forward_images(self, images: np.ndarray) -> Tensor:
        """What a task reads, which is as a rule what `forward` gives; see `Heads.for_task`.

        `images` is (n, H, W, C) of uint8, uint16, or float32 in 0..1.
        """
        return self._infer(self._for_task, self.inference.input.channels_last(images))

    def features_of(self, images: np.ndarray) -> Tensor:
        """The head's input as (n, C, H, W), for images as `forward_images` takes them."""
        body = self._body_and_head[0]
        features = self._infer(body, body.input.channels_last(images), may_flip=False)
        return features.reshape(-1, *body.layers[-1].shape)

    def forward_features(self, features: Tensor) -> Tensor:
        """The output as (n, C, H, W), from `features_of`. The head must read nothing else."""
        head = self._body_and_head[1]
        with self.lock:
            return head.maps(head.input.planar(features))

    def _infer(self, inference: Inference, images: Images, may_flip: bool = True) -> Tensor:
        with self.lock:
            self.latest.add(images)
            self._trained_last = False
            if self.config.net.input.test_flip and may_flip:
                return (inference.output(images) + inference.output(images.mirrored())) / 2
            return inference.output(images)

    def _output_of(self, layer: Layer) -> Tensor:
        with self.lock:
            if self._trained_last and self.trainer.passes:
                return self.trainer.passes.output_of(layer).transpose(0, 3, 1, 2).copy()
            layers = [each for each in self.trainer.layers if each.index <= layer.index]
            inference = self._inference_of(Heads(layers), plain=True)
            return np.concatenate([inference.maps(x) for x in self.latest.parts()])

    # Training. trainer.py does the work.

    def train_step(self, x: Tensor, labels: Any) -> float:
        """One iteration on float32 (batch, C, H, W) in 0..1. Returns the mean loss."""
        with self.lock:
            loss = self.forward_train(x, labels)
            self.trainer.check_loss(loss)
            self.backward()
            self.update()
        return loss

    def forward_train(self, x: Tensor, labels: Any, rows: np.ndarray | None = None) -> float:
        """A training step's first part. Returns the mean loss.

        With `rows`, x holds images as for `forward_images`, and the batch is x[rows].
        """
        batch = self.trainer.share.images
        if rows is None:
            images, rows = self.inference.input.planar(x), np.arange(batch)
            if len(x) != batch:
                raise DarkpyError(f"a training step takes batch={batch} images, not {len(x)}")
        else:
            images = self.inference.input.channels_last(x, bool(self.config.net.framing.random))
            rows = check_indices("rows", rows, batch, len(x))
        with self.lock:
            loss, self._trained_last = self.trainer.forward(images, rows, labels), True
        return loss

    def backward(self) -> None:
        """The second part: find the gradient of every parameter."""
        self.trainer.backward()

    def update(self) -> None:
        """The third part: move every parameter against its gradient."""
        self.trainer.update()


def check_arguments(seed: int, threads: int | None) -> None:
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= MAX_THREADS):
        raise DarkpyError(f"threads must be an integer from 1 to {MAX_THREADS}, not {threads!r}")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise DarkpyError(f"the seed must be an integer from 0, not {seed!r}")
