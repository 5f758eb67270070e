"""Weights named hf:OWNER/NAME[@REVISION], from the Hugging Face Hub by way of its own cache."""

import re
from pathlib import Path

from darkpy.errors import DarkpyError, log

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
