"""Where downloads and decoded images are kept, and how much room the images may take."""

import os
from pathlib import Path

import platformdirs

from darkpy.errors import DarkpyError

DEFAULT_LIMIT_GB = 10


def cache_folder() -> Path:
    return Path(os.environ.get("DARKPY_CACHE_DIR") or platformdirs.user_cache_dir("darkpy"))


def cache_limit() -> int:
    text = os.environ.get("DARKPY_CACHE_GB") or DEFAULT_LIMIT_GB
    try:
        return max(0, int(float(text) * 1e9))
    except (ValueError, OverflowError):
        raise DarkpyError(f"DARKPY_CACHE_GB must be a number of gigabytes, not {text}") from None
