"""The cfgs that the benchmark times."""

import random
from pathlib import Path

from benchmarks.race import SCRIPTS, Settings
from benchmarks.random_cfg import draw_cfg
from darkpy.config import Config, bundled_cfgs, load_config, parse_config
from darkpy.layers import build_layers

WORKLOADS = ["mlp", "lenet", "small-bn", "vgg-small", "residual", "depthwise", "photo"]
STOCK_FOLDER = Path("/usr/share/darknet/cfg")  # Debian's darknet package
CLASSES = 10  # for output=classes
STOCK_BATCH = 16  # those for ImageNet say 1, which is for inference, or 128, for a GPU


def chosen(settings: Settings, default: list[str], classes: int = CLASSES) -> list[Config]:
    """The cfgs on the command line, or else a suite's own."""
    return [prepare(settings, find(name), classes) for name in settings.cfgs or default]


def trained(settings: Settings) -> list[Path]:
    """The cfgs on the command line that have their weights beside them.

    What follows `forward` takes time by the box, and an untrained net finds none or thousands.
    """
    paths = (Path(name).resolve() for name in settings.cfgs)
    return [path for path in paths if path.with_suffix(".weights").is_file()]


def drawn(settings: Settings) -> list[Config]:
    rng = random.Random(settings.seed)
    names = (f"random-{settings.seed}-{number}.cfg" for number in range(settings.count))
    return [prepare(settings, parse_config(draw_cfg(rng), name)) for name in names]


def find(name: str) -> Config:
    workload = SCRIPTS / "workloads" / f"{name}.cfg"
    if workload.is_file():
        return load_config(workload)
    if name in bundled_cfgs():
        return load_config(bundled_cfgs()[name])
    stock = STOCK_FOLDER / f"{name.removeprefix('darknet-')}.cfg"
    if stock.is_file():
        config = load_config(stock)
        return config if name == "cifar" else config.with_net(batch=STOCK_BATCH, subdivisions=1)
    return load_config(name)


def prepare(settings: Settings, config: Config, classes: int = CLASSES) -> Config:
    """A copy on disk that needs no data, with a rate at which random labels do not diverge."""
    net = config.net
    config = config.with_measured(mean=0.5, std=0.25).with_net(
        learning_rate=min(net.schedule.learning_rate, 0.001),
        max_batches=1_000_000,
        pretrained=None,
        precision=None,  # the jobs set it
        test_flip=None,
        keep_statistics=None,  # torch_model.py always takes the batch's
    )
    settings.cfg_folder.mkdir(parents=True, exist_ok=True)
    path = settings.cfg_folder.resolve() / f"{config.name}.timed.cfg"
    path.write_text(config.render(classes), encoding="utf-8")
    return load_config(path)


def title(config: Config) -> str:
    return config.name.removesuffix(".timed")


def describe(config: Config) -> dict:
    """A network as plain data, from which torch_model.py builds the same one."""
    return {
        "net": config.net.by_key(),
        "layers": [describe_layer(layer) for layer in build_layers(config)],
    }


def describe_layer(layer) -> dict:
    plain = int | float | str | tuple
    fields = {name: value for name, value in vars(layer).items() if isinstance(value, plain)}
    for name in ("functions", "decoding", "loss_options"):  # tuples too, but not of plain data
        fields.pop(name, None)
    return fields | {"params": list(layer.params), "input_shape": layer.input_shape}
