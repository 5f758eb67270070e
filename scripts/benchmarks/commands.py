"""The suites that time whole commands, as a user waits for them."""

import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import cfgs
from benchmarks.detectors import PHOTO
from benchmarks.race import NO_PAGE_FAULTS, Contender, Settings, in_turns
from benchmarks.steps import darkpy_entry, write_noise
from benchmarks.tables import Table
from darkpy.config import Config, bundled_cfgs
from darkpy.data.pictures.video import Frame, VideoWriter

TORCH_SCRIPT = Path(__file__).with_name("torch_folder.py")
FRAMES = 1000
FORWARD_BATCHES = (1, 8)
TWO_ITERATIONS = ["--set", "max_batches=2"]


def python(settings: Settings, *arguments, launcher=(), **environment: str) -> tuple[float, str]:
    """The seconds that a Python process takes, and its standard output."""
    command = [*launcher, sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(
        command,
        cwd=settings.scratch,
        env=settings.environment(**environment),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return time.perf_counter() - start, done.stdout


def darkpy(settings: Settings, *arguments, **environment: str) -> tuple[float, str]:
    threads = ["--threads", settings.threads] if arguments != ("--help",) else []
    return python(settings, "-m", "darkpy", *arguments, *threads, **environment)


def import_torch(settings: Settings) -> float:
    return python(settings, "-c", "import torch")[0]


def empty_folder(settings: Settings) -> str:
    return tempfile.mkdtemp(dir=settings.scratch)


def whole_training(settings: Settings) -> None:
    columns = ["cfg", "darkpy train", "train_step", "ratio"]
    table = Table("`darkpy train` against its own train_step, images/s", *columns)
    for config in cfgs.chosen(settings, cfgs.WORKLOADS):
        whole, step = whole_and_step_rates(settings, config)
        table.add(cfgs.title(config), whole, step, ratio=whole / step)
    table.summarise()


def whole_and_step_rates(settings: Settings, config: Config) -> list[float]:
    data = write_noise(settings, config, config.net.input.height, config.net.input.width)
    with Contender(settings, **darkpy_entry(config)) as alone:
        iterations = max(round(2 / alone.run(0.5)["seconds"]), 10)
        command = ["train", config.path, "--data", data, "--set", f"max_batches={iterations}"]

        def whole() -> float:
            _, output = darkpy(settings, *command, "--set", "validation=0", "--json")
            return json.loads(output)["images_per_second"]

        def step() -> float:
            return config.net.optimiser.batch / alone.run(1)["seconds"]

        return list(in_turns(settings, {"whole": whole, "step": step}).values())


def startup(settings: Settings) -> None:
    """An edit gives every convolution a width that no earlier run has seen."""
    original = bundled_cfgs()["mnist"].read_text(encoding="utf-8")
    edited, digit = settings.scratch / "edited.cfg", settings.scratch / "digit.png"
    Image.new("L", (28, 28)).save(digit)
    caches = {}

    def first_run() -> float:
        caches.update(NUMBA_CACHE_DIR=empty_folder(settings))
        caches.update(DARKPY_CACHE_DIR=empty_folder(settings))
        return darkpy(settings, "train", "mnist", *TWO_ITERATIONS, **caches)[0]

    def edited_run() -> float:
        text = re.sub(r"(?<=filters=)\d+", lambda found: str(int(found[0]) + 8), original)
        edited.write_text(text, encoding="utf-8")
        return darkpy(settings, "train", edited, *TWO_ITERATIONS, **caches)[0]

    times = in_turns(
        settings,
        {
            'python -c "import torch"': lambda: import_torch(settings),
            "first run ever, two iterations": first_run,
            "first run of an edited cfg, two iterations": edited_run,
            "darkpy predict, one image": lambda: darkpy(settings, "predict", digit, **caches)[0],
            "darkpy --help": lambda: darkpy(settings, "--help")[0],
        },
    )
    table = Table("Start-up", "command", "seconds", "in units of importing PyTorch")
    unit = next(iter(times.values()))
    for name, seconds in times.items():
        table.add(name, seconds, ratio=seconds / unit)


def folders(settings: Settings) -> None:
    unit = in_turns(settings, {"import": lambda: import_torch(settings)})["import"]
    heading = f"A folder of JPEGs, seconds for the whole command (importing PyTorch is {unit:.1f})"
    table = Table(heading, "cfg", "images", "job", "darkpy", "PyTorch", "ratio")
    for count, size in [(50_000, (32, 32)), (200, (4000, 3000))]:
        count //= 5 if settings.quick else 1
        folder = write_jpegs(settings, count, size)
        for config in cfgs.chosen(settings, ["small"]):
            for job, (ours, theirs) in folder_times(settings, config, folder).items():
                images = f"{count:,} of {size[0]}×{size[1]}"
                table.add(cfgs.title(config), images, job, ours, theirs, ratio=theirs / ours)


def folder_times(settings: Settings, config: Config, folder: Path) -> dict[str, list[float]]:
    """darkpy starts with no decoded images; PyTorch gets its better number of loading workers."""
    description = settings.scratch / "network.json"
    description.write_text(json.dumps(cfgs.describe(config)))
    train = ["train", config.path, "--data", folder, "--set", "epochs=1", "--set", "validation=0"]
    darkpy(settings, *train, *TWO_ITERATIONS)  # fills the compile cache
    times = {}
    for job, command in {"train": train, "predict": ["predict", folder, "--csv"]}.items():
        script = [TORCH_SCRIPT, job, description, folder, settings.threads]
        measurements = {
            "darkpy": lambda c=command: darkpy(
                settings, *c, DARKPY_CACHE_DIR=empty_folder(settings)
            )[0]
        }
        for workers in (0, settings.threads):
            measurements[f"{workers} workers"] = lambda a=(*script, workers): python(
                settings, *a, **NO_PAGE_FAULTS
            )[0]
        ours, *theirs = in_turns(settings, measurements).values()
        times["one epoch" if job == "train" else job] = [ours, min(theirs)]
    return times


def predict(settings: Settings) -> None:
    """Against `forward` at its best."""
    trained = cfgs.trained(settings)
    if not trained:
        print("\nThe predict suite needs the path of a cfg that has its weights beside it.")
        return
    columns = "cfg", "source", "predict --csv", "with its start", "forward", "ratio", "with start"
    table = Table(f"`predict` on {FRAMES:,} pictures of 768×432, images/s", *columns)
    sources = write_pan(settings)
    for path in trained:
        seconds = predict_and_forward_times(settings, path, sources)
        alone = max(batch / seconds[f"forward {batch}"] for batch in FORWARD_BATCHES)
        for source in ("video", "JPEGs"):
            rates = FRAMES / (seconds[source] - seconds["one"]), FRAMES / seconds[source]
            table.add(path.stem, source, *rates, alone, ratio=[rate / alone for rate in rates])


def predict_and_forward_times(
    settings: Settings, path: Path, sources: dict[str, Path]
) -> dict[str, float]:
    """Both are timed in the same turns, since the machine's pace drifts."""
    model = "--model", path, "--weights", path.with_suffix(".weights")
    measurements = {
        name: lambda a=(source, *model): darkpy(settings, "predict", *a, "--csv")[0]
        for name, source in sources.items()
    }
    cfg = str(cfgs.prepare(settings, cfgs.find(str(path))).path)
    with ExitStack() as stack:
        for batch in FORWARD_BATCHES:
            net = stack.enter_context(Contender(settings, "darkpy_forward", cfg=cfg, batch=batch))
            measurements[f"forward {batch}"] = lambda net=net: net.run(1)["seconds"]
        return in_turns(settings, measurements)


def write_pan(settings: Settings) -> dict[str, Path]:
    """A camera that sways over a photo, as a video and as JPEGs; and the first picture alone."""
    folder, video = Path(empty_folder(settings)), settings.scratch / "pan.mp4"
    noise = np.random.default_rng(0).integers(256, size=(36, 48, 3), dtype=np.uint8)
    photo = Image.open(PHOTO) if PHOTO.is_file() else Image.fromarray(noise)
    pixels = np.asarray(photo.resize((1024, 768)))
    with video.open("wb") as file, closing(VideoWriter(file)) as writer:
        for number in range(FRAMES):
            left = abs(number % 512 - 256)
            frame = np.ascontiguousarray(pixels[160:592, left : left + 768])
            writer.write(Frame(number, number / 25, frame, Fraction(25)))
            Image.fromarray(frame).save(folder / f"{number}.jpg", quality=85)
    return {"one": folder / "0.jpg", "video": video, "JPEGs": folder}


def write_jpegs(settings: Settings, count: int, size: tuple[int, int]) -> Path:
    """Class folders of enlarged noise, which compresses about as well as photographs do."""
    root, rng = Path(empty_folder(settings)), np.random.default_rng(0)
    for number in range(count):
        folder = root / f"class{number % cfgs.CLASSES}"
        folder.mkdir(exist_ok=True)
        noise = rng.integers(256, size=(size[1] // 8, size[0] // 8, 3), dtype=np.uint8)
        Image.fromarray(noise).resize(size).save(folder / f"{number}.jpg", quality=85)
    return root
