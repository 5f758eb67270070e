"""The `darkpy` command. Each command imports what it needs when it runs, so --help is quick."""

import sys
from typing import Any

import click

from darkpy import __version__
from darkpy.cli import darknet, data, inspecting, networks, predicting, training
from darkpy.errors import DarkpyError
from darkpy.terminal.messages import printed_log, say
from darkpy.terminal.streams import guarded_streams


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of a day's work

    def main(self, *args: Any, **kwargs: Any) -> Any:
        """Run a command. A fault in the user's files or machine becomes a message and a status."""
        try:
            with guarded_streams(), printed_log():
                return super().main(*args, **kwargs)
        except (DarkpyError, OSError) as error:
            message = str(error)
        except MemoryError:
            message = "out of memory\nhelp: raise `subdivisions`, or lower `width` and `height`"
        say(message if ": error: " in message.partition("\n")[0] else f"error: {message}")
        sys.exit(1)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # which click would give the status of a fault
            sys.exit(130)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="darkpy %(version)s")
def main() -> None:
    """Classify pictures, find objects in them, or learn labels and numbers, on a CPU.

    The networks are Darknet-style cfg files.

    \b
    darkpy train mnist
    darkpy test
    darkpy train --data photos/

    \b
    For Tab completion in bash (or zsh, with zsh_source):
    eval "$(_DARKPY_COMPLETE=bash_source darkpy)"
    """


for command in (
    data.data,
    training.train,
    training.test,
    predicting.predict,
    training.runs,
    predicting.export,
    networks.new,
    networks.summary,
    inspecting.inspect,
    networks.gradcheck,
    networks.bench,
    darknet.classifier,
    darknet.partial,
):
    main.add_command(command)
