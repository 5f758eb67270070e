"""Command lines for a user to copy."""

import os
import re
import shlex
from collections.abc import Callable

layer_files: list[str] = []  # of this command's --layers, which the next will need as well


def command(*arguments: object, spell_path: Callable[[str], str] = str) -> str:
    """A darkpy command, quoted for this platform's shell."""
    words = ["darkpy", *map(str, arguments)]
    words += [word for file in layer_files for word in ("--layers", spell_path(file))]
    return " ".join(map(quote_for_windows if os.name == "nt" else shlex.quote, words))


def quote_for_windows(word: str) -> str:
    """Double quotes are what cmd and PowerShell share. Both give meanings to & ( ) ; and more."""
    if re.fullmatch(r"[\w=+:./\\-]+", word):
        return word
    # Backslashes are literal, except before a quote.
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""') + '"'
