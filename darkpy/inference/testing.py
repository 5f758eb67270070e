"""Which images a model is tested on: never its training images, unless they are asked for."""

from darkpy.data.progress import Progress
from darkpy.data.sources.named import NAMES
from darkpy.data.sources.options import ReadOptions
from darkpy.data.sources.readers import Source, read_source
from darkpy.data.splits.dataset import class_names, is_runs_own_data, open_split
from darkpy.data.splits.seen import Seen
from darkpy.data.splits.split import Split
from darkpy.errors import DarkpyError, log
from darkpy.inference.completing import data_source, own_source
from darkpy.inference.loading import Choice
from darkpy.inference.model import Model
from darkpy.inference.renaming import namings_of, renamed_images, under_old_names
from darkpy.layers import build_layers
from darkpy.runs.description import TrainingData


def images_to_test(
    choice: Choice, model: Model, data: Source | None, split: str | None, progress: Progress
) -> tuple[Split, bool]:
    """The images, and whether they belong to the data that the model was trained on."""
    trained = choice.trained_on
    source = data_source(model.config, trained.source if trained and data is None else data)
    if source is None:
        raise DarkpyError("there is no data to test on\nhelp: give it with --data")
    options = ReadOptions.for_trained_model(model.config.net.dataset, [])
    classes = choice.classes or class_names(source, options)
    if len(classes) != model.outputs and not model.labels[0].isdecimal():
        classes = model.labels  # they come from a names file; the data may have only some of them
    build_layers(model.config, len(classes))  # refuses a net with another number of outputs
    if trained:
        classes = naming_in_use(model, source, trained, classes, split, progress)
    elif split is None and set(read_source(source, options=options)) == {"train"}:
        if choice.run or (isinstance(source, str) and source == own_source(model.config)):
            raise DarkpyError(
                f"nothing beside {choice.weights} tells which images it was trained on\n"
                "help: use the whole run folder; or, if all these are new, add --split test"
            )
        log.info("testing on all of these images; nothing tells whether any were trained on")
    held_out = held_out_of(model, source, trained, classes)
    images = unseen_images(model, source, trained, classes, held_out, split, progress)
    return images, held_out is not None


def naming_in_use(
    model: Model,
    source: Source,
    trained: TrainingData,
    classes: list[str],
    split: str | None,
    progress: Progress,
) -> list[str]:
    """The old class names or the new. If both fit, only the run's unchanged data has the old."""
    namings = namings_of(source, model.config.net, trained.classes, classes)
    if len(namings) == 2 and trained.seen:
        held_out = held_out_of(model, source, trained, trained.classes)
        found = open_split(
            source, model.config.net, trained.classes, held_out, split, model.threads, progress
        )
        known = [*Seen.from_bytes(trained.seen).own_splits, trained.fingerprint["train"]]
        checksums = found.class_checksums()
        swapped = {old for old, new in zip(*namings) if old != new} & set(checksums)
        if any(own.get(name) == checksums[name] for own in known for name in swapped):
            return trained.classes
    return namings[-1]


def held_out_of(
    model: Model, source: Source, trained: TrainingData | None, classes: list[str]
) -> list[str] | None:
    """The images of `source` that training held out. None if the model was not trained on it."""
    if trained is None:
        return None
    held_out = renamed_images(source, model.config.net, trained.held_out, trained.classes, classes)
    if isinstance(source, str) and source == trained.source:
        return held_out
    renamed = dict(zip(trained.classes, classes))
    checksums = {renamed[name]: x for name, x in trained.fingerprint.get("validation", {}).items()}
    is_own = is_runs_own_data(
        source, model.config.net, classes, held_out, {"validation": checksums}
    )
    return held_out if is_own else None


def unseen_images(
    model: Model,
    source: Source,
    trained: TrainingData | None,
    classes: list[str],
    held_out: list[str] | None,
    split: str | None,
    progress: Progress,
) -> Split:
    """A split without the model's training images, unless it is the training split."""
    found = open_split(source, model.config.net, classes, held_out, split, model.threads, progress)
    is_benchmark = isinstance(source, str) and source in NAMES and held_out is not None
    if not (trained and trained.seen) or split == "train" or is_benchmark:
        return found
    found = under_old_names(found, trained.classes, classes)
    return Seen.from_bytes(trained.seen).left_out_of(found, progress)
