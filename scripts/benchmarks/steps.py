"""The suites that time one step over and over: a product, an iteration, a forward pass."""

import itertools
import os
from pathlib import Path

import numpy as np

from benchmarks import cfgs
from benchmarks.race import NO_PAGE_FAULTS, Contender, Settings, race
from benchmarks.tables import Table, has_bfloat16
from darkpy.config import Config
from darkpy.engine.runtime.threads import default_threads

GEMM_SHAPES = [  # M, N, K: square, tall, flat and deep
    (256, 256, 256),
    (1024, 1024, 1024),
    (16384, 64, 576),
    (4099, 100, 75),
    (64, 16384, 576),
    (128, 128, 8192),
]
PRECISIONS = (32, 16)
LAYOUTS = ["default", "channels-last"]


def gemm(settings: Settings) -> None:
    """darkpy.gemm has no argument for threads, so both sides use all cores."""
    table = Table("gemm, GFLOP/s", "M×N×K", "TA, TB", "darkpy", "OpenBLAS", "ratio")
    environment = {"OPENBLAS_NUM_THREADS": str(default_threads())}
    for (m, n, k), ta, tb in itertools.product(GEMM_SHAPES, (0, 1), (0, 1)):
        shape = {"m": m, "n": n, "k": k, "ta": ta, "tb": tb}
        entries = {
            "darkpy": dict(job="darkpy_gemm", **shape),
            "numpy": dict(job="numpy_gemm", environment=environment, **shape),
        }
        ours, theirs = (2e-9 * m * n * k / time for time in race(settings, entries, 0.1).values())
        table.add(f"{m}×{n}×{k}", f"{ta}, {tb}", ours, theirs, ratio=ours / theirs)
    table.summarise()


def train(settings: Settings) -> None:
    compare_training(settings, "train_step", cfgs.chosen(settings, [*cfgs.WORKLOADS, "segment"]))


def train_random(settings: Settings) -> None:
    heading = f"train_step on random cfgs (--seed {settings.seed})"
    compare_training(settings, heading, cfgs.drawn(settings))


def train_stock(settings: Settings) -> None:
    configs = cfgs.chosen(settings, ["tiny", "darknet19", "darknet-resnet18", "densenet201"])
    compare_training(settings, "train_step on Darknet's stock cfgs", configs)


def torch_modes(settings: Settings) -> tuple[list[str], list[str]]:
    """Those in float32, and all."""
    float32 = LAYOUTS if settings.quick else [*LAYOUTS, "compile"]
    bfloat16 = ["bfloat16"] if has_bfloat16() and not settings.quick and not settings.avx2 else []
    return float32, float32 + bfloat16


def compare_training(settings: Settings, heading: str, configs: list[Config], **job: str) -> None:
    """The ratios are to PyTorch's fastest float32 mode. `job` replaces darkpy's usual one."""
    float32, modes = torch_modes(settings)
    columns = ["darkpy", "16 bits", *(f"PyTorch {mode}" for mode in modes)]
    table = Table(f"{heading}, images/s", "cfg", "batch", *columns, "ratio", "16 bits")
    for config in configs:
        entries = {bits: darkpy_entry(config) | job | {"precision": bits} for bits in PRECISIONS}
        for mode in modes:
            entries[mode] = torch_entry(config, mode) | {"environment": NO_PAGE_FAULTS}
        batch = config.net.optimiser.batch
        rates = {name: batch / time for name, time in race(settings, entries, 0.3).items()}
        ratios = [rates[bits] / max(rates[mode] for mode in float32) for bits in PRECISIONS]
        table.add(cfgs.title(config), batch, *rates.values(), ratio=ratios)
    table.summarise()


def darkpy_entry(config: Config) -> dict:
    return {"job": "darkpy_train", "cfg": str(config.path)}


def torch_entry(config: Config, mode: str) -> dict:
    return {"job": "torch_train", "description": cfgs.describe(config), "mode": mode}


def forward(settings: Settings) -> None:
    configs = cfgs.chosen(settings, cfgs.WORKLOADS)
    seed = "" if settings.cfgs else f" (--seed {settings.seed})"
    compare_inference(settings, seed, configs + ([] if settings.cfgs else cfgs.drawn(settings)))


def forward_pretrained(settings: Settings) -> None:
    configs = cfgs.chosen(settings, ["resnet18", "resnet50", "mobilenetv2"], classes=1000)
    compare_inference(settings, " of the pretrained nets", configs)


def convnext(settings: Settings) -> None:
    """Both `forward` and training, against PyTorch's fastest float32 mode."""
    configs = cfgs.chosen(settings, ["convnext-tiny"], classes=1000)
    float32, modes = torch_modes(settings)
    columns = ["darkpy", "16 bits", *(f"PyTorch {mode}" for mode in modes)]
    table = Table("forward beside PyTorch, images/s", "cfg", "images", *columns, "ratio", "16 bits")
    for config, batch in itertools.product(configs, (1, 32)):
        ours = {"job": "darkpy_forward", "cfg": str(config.path), "batch": batch}
        entries = {bits: ours | {"precision": bits} for bits in PRECISIONS}
        theirs = {"job": "torch_forward", "batch": batch, "environment": NO_PAGE_FAULTS}
        entries |= {mode: torch_entry(config, mode) | theirs for mode in modes}
        rates = {name: batch / time for name, time in race(settings, entries, 0.15).items()}
        ratios = [rates[bits] / max(rates[mode] for mode in float32) for bits in PRECISIONS]
        table.add(cfgs.title(config), batch, *rates.values(), ratio=ratios)
    table.summarise()
    compare_training(settings, "train_step", configs)


def compare_inference(settings: Settings, remark: str, configs: list[Config]) -> None:
    """The ratios are to the faster of ONNX Runtime and OpenVINO in float32."""
    from darkpy.exports import export
    from darkpy.model.model import Model

    peers = {
        "ONNX Runtime": {"job": "onnx_forward"},
        "OpenVINO": {"job": "openvino_forward", "precision": "f32"},
    }
    if has_bfloat16() and not settings.avx2:
        peers["OpenVINO bfloat16"] = {"job": "openvino_forward", "precision": "bf16"}
    columns = "cfg", "images", "darkpy", "16 bits", *peers, "ratio", "16 bits"
    table = Table(f"forward{remark}, images/s", *columns)
    for config in configs:
        path = settings.scratch / f"{config.name}.onnx"
        export(Model(config), None, path, force=True)
        for batch in (1, 32):
            ours = {"job": "darkpy_forward", "cfg": str(config.path), "batch": batch}
            entries = {bits: ours | {"precision": bits} for bits in PRECISIONS}
            entries |= {name: peers[name] | {"path": str(path), "batch": batch} for name in peers}
            rates = {name: batch / time for name, time in race(settings, entries, 0.15).items()}
            best = max(rates["ONNX Runtime"], rates["OpenVINO"])
            ratios = [rates[bits] / best for bits in PRECISIONS]
            table.add(cfgs.title(config), batch, *rates.values(), ratio=ratios)
    table.summarise()


def thread_scaling(settings: Settings) -> None:
    """The lone thread gets the first core, so that the last can be slowed to test uneven cores."""
    many = max(settings.threads, 2)
    first = min(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    table = Table("train_step by threads, images/s", "cfg", "1 thread", f"{many} threads", "ratio")
    for config in cfgs.chosen(settings, [name for name in cfgs.WORKLOADS if name != "mlp"]):
        entries = {
            "alone": darkpy_entry(config) | {"threads": 1, "core": first},
            "together": darkpy_entry(config) | {"threads": many},
        }
        times = race(settings, entries).values()
        alone, together = (config.net.optimiser.batch / time for time in times)
        table.add(cfgs.title(config), alone, together, ratio=together / alone)
    table.summarise()


def memory(settings: Settings) -> None:
    """PyTorch runs in its smaller layout, and without the malloc settings that buy it speed."""

    def peak(entry: dict) -> float:
        with Contender(settings, **entry) as contender:
            return contender.run(1)["peak_bytes"] / 1e6

    columns = ["cfg", "darkpy", "PyTorch", "ratio (lower is better)"]
    table = Table("Peak resident memory in training, MB", *columns)
    for config in cfgs.chosen(settings, ["vgg-small", "depthwise", "photo"]):
        peak(darkpy_entry(config))  # fills the compile cache
        ours = peak(darkpy_entry(config))
        theirs = min(peak(torch_entry(config, mode)) for mode in LAYOUTS)
        table.add(cfgs.title(config), ours, theirs, ratio=ours / theirs)


def augmentation(settings: Settings) -> None:
    columns = ["cfg", "batch", "augmentation", "train_step", "ratio (lower is better)"]
    table = Table("Augmentation against a step, ms", *columns)
    for config in cfgs.chosen(settings, ["cifar"]):
        side = max(
            config.net.augmentation.max_crop, config.net.input.width, config.net.input.height
        )
        data = write_noise(settings, config, side, side)
        entries = {
            "augment": {"job": "darkpy_augment", "cfg": str(config.path), "data": str(data)},
            "step": darkpy_entry(config),
        }
        augment, step = (1000 * time for time in race(settings, entries).values())
        table.add(
            cfgs.title(config), config.net.optimiser.batch, augment, step, ratio=augment / step
        )


def write_noise(settings: Settings, config: Config, height: int, width: int) -> Path:
    """A data set of MNIST's length, or of CIFAR-10's bytes if that is less."""
    shape = height, width, config.net.input.channels
    count = min(60_000, 150_000_000 // np.prod(shape))
    classes = np.prod(cfgs.describe(config)["layers"][-1]["shape"])
    images = np.random.default_rng(0).integers(256, size=(count, *shape), dtype=np.uint8)
    path = settings.scratch / "noise.npz"
    np.savez(path, x_train=images, y_train=np.arange(count) % classes)
    return path
