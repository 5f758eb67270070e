"""What a WEIGHTS argument means: a file, a run, or a model on the Hugging Face Hub."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from darkpy.config import Config
from darkpy.data.names import match_classes
from darkpy.errors import DarkpyError, log
from darkpy.files import read_text
from darkpy.layers.layer import LossLayer, head_of
from darkpy.model.description import (
    Description,
    description_path,
    has_description,
    input_keys_in,
    read_description,
)
from darkpy.model.model import Model
from darkpy.model.run import BEST, LAST, MODEL_CFG, Run, find_run, run_at
from darkpy.network.tensors import is_safetensors
from darkpy.network.weights import start_from_weights
from darkpy.shell import command
from darkpy.tasks import task_of

if TYPE_CHECKING:
    from darkpy.data.splits.dataset import Dataset

PREFIX, FILE = "hf:", "model.safetensors"  # as in hf:OWNER/NAME[@REVISION]


class FoundWeights(NamedTuple):
    path: Path
    description: Description | None = None  # None for weights that darkpy did not write
    run: Run | None = None  # the folder that describes them, if one does

    @property
    def held_out(self) -> list[str]:
        """The names of the images that validated these weights. Only their run knows them."""
        return self.run.record.division.held_out if self.run and self.run.has_state else []


def is_weights_file(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in (".weights", ".onnx") or is_safetensors(Path(path))


def find_weights(weights: str | os.PathLike[str]) -> FoundWeights:
    if is_on_hub(weights):
        return FoundWeights(fetch(str(weights)))
    path = Path(weights).expanduser()
    if not path.is_file():
        if is_weights_file(path) and not run_at(path):
            raise DarkpyError(f"there is no weights file {path}")
        path = find_run(weights).best_weights
    if path.suffix.lower() == ".onnx":
        help = "name the run folder or the .weights file that it was exported from"
        raise DarkpyError(f"darkpy writes ONNX files, but cannot run {path}\nhelp: {help}")
    if path.name in (BEST, LAST) and (run := run_at(path.parent)):
        is_changing = run.has_state and not run.record.finished
        if has_description(path) and not is_changing and not _saved_description(run, path):
            raise DarkpyError(
                f"{path} is not the file that this run wrote\n"
                "help: move it elsewhere, and give it with its cfg; "
                f"`{command('train', '--resume', run.path)}` then writes the run's own again"
            )
        return described_by(run, path)
    description = read_description(path)
    if description is None and has_description(path):
        log.info("%s describes other weights, so it is not used", description_path(path))
    return FoundWeights(path, description)


def described_by(run: Run, weights: Path) -> FoundWeights:
    if run.has_state:
        return FoundWeights(weights, run.description(), run)
    cfg = read_text(run.path / MODEL_CFG)
    saved = _saved_description(run, run.path / BEST) or _saved_description(run, run.path / LAST)
    saved = saved or Description(cfg, None, input_keys_in(cfg))
    return FoundWeights(weights, replace(saved, cfg=cfg, classes=run.labels), run)


def _saved_description(run: Run, weights: Path) -> Description | None:
    """Either of the run's will do, since people copy last.weights over best.weights."""
    if not weights.is_file():
        return None
    return read_description(run.path / BEST, weights) or read_description(run.path / LAST, weights)


def pretrained_of(config: Config) -> str | Path | None:
    """What the `pretrained` key names."""
    given = config.net.start.pretrained
    if not given or is_on_hub(given):
        return given or None
    path = config.folder_for("pretrained") / Path(given.replace("\\", "/")).expanduser()
    if not os.path.exists(path):
        help = "give a path, which in a cfg is relative to it, or hf:OWNER/NAME"
        raise config.net_section.error(f"there are no weights at {path}", "pretrained", help)
    return path


def load_start(net: Model, found: FoundWeights, dataset: Dataset) -> tuple[int, bool]:
    """Load a new run's weights. Returns how many images they have seen, and if the head is kept."""
    described, head = found.description, head_of(net.layers)
    count = len(described.namings[0]) if described and described.namings else None
    is_same_task = described and task_of(described.trained) is type(net.task)
    rows = (_rows_for(dataset, described) if is_same_task else None) or []
    is_reordered = rows != sorted(rows)
    fits = rows and (not is_reordered or _has_a_row_per_class(net))
    seen, loaded = start_from_weights(
        net, found.path, count, other_classes=bool(count and not fits)
    )
    if head.index in loaded and fits and is_reordered:
        for param in head.params.values():
            param.values = param.values[rows]
    return seen, head.index in loaded


def keeps_head(description: Description, dataset: Dataset) -> bool:
    """Whether the described head serves for the data's classes just as it is."""
    return _rows_for(dataset, description) == list(range(len(dataset.classes)))


def _rows_for(dataset: Dataset, description: Description | None) -> list[int] | None:
    """The described head's output for each of the data's classes; None unless they pair off."""
    if not description or not any(set(x) & set(dataset.classes) for x in description.namings):
        return None
    namings, trained = description.namings, description.trained_on
    if trained and dataset.fingerprint()["train"] == trained.fingerprint["train"]:
        namings = [trained.plan.classes]
    rows = [x for x in match_classes(dataset.classes, *namings, by_place_from=1) if x is not None]
    return rows if len(rows) == len(dataset.classes) == len(namings[0]) else None


def _has_a_row_per_class(net: Model) -> bool:
    """Whether the head alone decides which output a class has."""
    head = head_of(net.layers)
    later = net.layers[head.index + 1 :]
    is_alone = all(isinstance(x, LossLayer) or x.kind in ("avgpool", "dropout") for x in later)
    return is_alone and head.shape.channels == net.outputs and getattr(head, "groups", 1) == 1


def is_on_hub(weights: object) -> bool:
    return isinstance(weights, str) and weights.lower().startswith(PREFIX)


def fetch(weights: str) -> Path:
    """The model's file. Once it has been downloaded, the network is not asked again."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    model, _, revision = weights[len(PREFIX) :].strip().partition("@")
    revision = revision or "main"
    try:
        if not re.fullmatch("[^/]+/[^/]+", model):
            raise errors.HFValidationError
        if isinstance(cached := try_to_load_from_cache(model, FILE, revision=revision), str):
            return Path(cached)
        log.info("downloading %s from Hugging Face", model)
        return Path(hf_hub_download(model, FILE, revision=revision))
    except errors.HFValidationError:
        raise DarkpyError(f"`{weights}` is not a model's name\nhelp: write hf:OWNER/NAME") from None
    except errors.RepositoryNotFoundError:
        raise DarkpyError(
            f"Hugging Face has no model {model} that is open to you\n"
            "help: check its name; for a private or gated one, run `hf auth login`"
        ) from None
    except errors.RevisionNotFoundError:
        raise DarkpyError(f"{model} has no commit, tag or branch `{revision}`") from None
    except Exception as error:  # Its HTTP and transfer libraries raise many kinds.
        # The library reports any failed request as a file that is missing from its cache.
        is_uncached = isinstance(error, errors.LocalEntryNotFoundError)
        if isinstance(error, errors.EntryNotFoundError) and not is_uncached:
            raise DarkpyError(f"{model} has no {FILE}, the only form that darkpy reads") from None
        cause = _refusal(error) or ("the hub cannot be reached" if is_uncached else error)
        raise DarkpyError(
            f"cannot download {model}: {cause}\n"
            f"help: download https://huggingface.co/{model}/resolve/{revision}/{FILE} "
            f"and give it with --weights {FILE}"
        ) from None


def _refusal(error: BaseException | None) -> str | None:
    """The answer that led to an error, if the server gave one."""
    while error and getattr(error, "response", None) is None:
        error = error.__cause__
    status = error and error.response.status_code  # type: ignore[attr-defined]
    if status == 403:
        return "the hub, or a proxy on the way, denies access (403); `hf auth login` may give it"
    return f"the hub answered with error {status}" if status else None
