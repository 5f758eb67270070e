"""The one exception for faults in a user's input, and the logger for remarks about it."""

import logging

log = logging.getLogger("darkpy")


class DarkpyError(Exception):
    """A fault in the user's files or arguments. The message is what the command prints."""
