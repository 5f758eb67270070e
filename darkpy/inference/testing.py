"""Which images a model is tested on: never its training images, unless they are asked for."""

from darkpy.data.progress import Progress
from darkpy.data.sources.readers import Source, read_source
from darkpy.data.splits.dataset import class_names, is_runs_own_data, open_dataset, open_split
from darkpy.data.splits.seen import Seen
from darkpy.data.splits.split import Split
from darkpy.errors import DarkpyError, log
from darkpy.inference.loading import data_source, own_source
from darkpy.inference.model import Model
from darkpy.layers import build_layers


def images_to_test(
    model: Model, data: Source | None, split: str | None, progress: Progress
) -> tuple[Split, bool]:
    """The images, and whether they belong to the data that the model was trained on."""
    config, threads = model.config, model.threads
    record = model.run.record if model.run and model.run.has_state else None
    if record and record.data and data is None:
        data = record.data
    source = data_source(config, data)
    if source is None:
        raise DarkpyError("there is no data to test on\nhelp: give it with --data")

    classes = record.labels if record else model.labels if model.knows_labels else None
    classes = classes or class_names(source)
    build_layers(config, len(classes))  # refuses a net with another number of outputs
    held_out = None
    if record:
        if (isinstance(source, str) and source == record.data) or is_runs_own_data(
            source, config.net, classes, record.held_out, record.fingerprint
        ):
            held_out = record.held_out
    elif data is None or (isinstance(source, str) and source == own_source(config)):
        # No record says which images were held out, but the cfg and the data decide that.
        held_out = open_dataset(source, config.net, threads, progress).held_out
    elif set(read_source(source)) == {"train"}:
        log.info("testing on all of these images; no run tells whether any were trained on")
    found = open_split(source, config.net, classes, held_out, split, threads, progress)
    if record and model.run and split != "train" and (seen := model.run.read_seen()):
        found = Seen.from_bytes(seen).left_out_of(found, progress)
    return found, held_out is not None
