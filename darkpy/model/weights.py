"""Which file a WEIGHTS argument means, and what describes that file."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from darkpy.config import Config
from darkpy.errors import DarkpyError, log
from darkpy.model.description import (
    Description,
    description_path,
    has_description,
    read_description,
)
from darkpy.model.run import BEST, LAST, Run, find_run, run_at
from darkpy.network.tensors import is_safetensors


class FoundWeights(NamedTuple):
    path: Path
    description: Description | None = None  # None for weights that darkpy did not write
    run: Run | None = None  # the folder that describes them, if one does


def is_weights_file(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix == ".weights" or is_safetensors(Path(path))


def find_weights(weights: str | os.PathLike[str]) -> FoundWeights:
    if is_on_hub(weights):
        return FoundWeights(fetch(str(weights)))
    path = Path(weights).expanduser()
    if not path.is_file():
        if is_weights_file(path) and not run_at(path):
            raise DarkpyError(f"there is no weights file {path}")
        path = find_run(weights).best_weights
    if path.name in (BEST, LAST) and (run := run_at(path.parent)):
        run.check_wrote(path)
        return FoundWeights(path, run.description(), run)
    description = read_description(path)
    if description is None and has_description(path):
        log.info("%s describes other weights, so it is not used", description_path(path))
    return FoundWeights(path, description)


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


PREFIX, FILE = "hf:", "model.safetensors"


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
    except Exception as error:  # its HTTP and transfer libraries raise many kinds
        if isinstance(error, errors.EntryNotFoundError) and not _is_offline(error):
            raise DarkpyError(f"{model} has no {FILE}, the only form that darkpy reads") from None
        cause = "the hub cannot be reached" if _is_offline(error) else error
        raise DarkpyError(
            f"cannot download {model}: {cause}\n"
            f"help: download https://huggingface.co/{model}/resolve/{revision}/{FILE} "
            f"and give it with --weights {FILE}"
        ) from None


def _is_offline(error: Exception) -> bool:
    return isinstance(error, FileNotFoundError)  # as is the hub's LocalEntryNotFoundError
