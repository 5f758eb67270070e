"""Which file a WEIGHTS argument means, and what describes that file."""

import os
from pathlib import Path
from typing import NamedTuple

from darkpy.config import Config
from darkpy.errors import DarkpyError, log
from darkpy.inference.hub import fetch, is_on_hub
from darkpy.network.tensors import is_safetensors
from darkpy.runs.description import Description, description_path, has_description, read_description
from darkpy.runs.finding import find_run, run_at
from darkpy.runs.folder import BEST, LAST, Run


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
