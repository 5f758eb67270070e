"""The `darkpy` command. Each command imports what it needs when it runs, so --help is quick."""

import io
import sys
from typing import Any

import click

from darkpy import __version__
from darkpy.cli import darknet, inspecting, networks, predicting, training
from darkpy.errors import DarkpyError
from darkpy.terminal.messages import printed_log, say


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of a day's work

    def invoke(self, ctx: click.Context) -> Any:
        """Run a command, and turn what is not darkpy's own fault into a message and a status."""
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # names may be in any script, or in none
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        try:
            with printed_log():
                return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(130)
        except BrokenPipeError:  # as in `darkpy predict ... | head`, which click ends quietly
            raise
        except (DarkpyError, OSError) as error:
            message = str(error)
        except MemoryError:
            message = "out of memory\nhelp: raise `subdivisions`, or lower `width` and `height`"
        say(message if ": error: " in message.partition("\n")[0] else f"error: {message}")
        sys.exit(1)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="darkpy %(version)s")
def main() -> None:
    """Train image classifiers on a CPU, from Darknet-style cfg files.

    \b
    darkpy train mnist
    darkpy test
    darkpy train small --data photos/

    \b
    For Tab completion in bash (or zsh, with zsh_source):
    eval "$(_DARKPY_COMPLETE=bash_source darkpy)"
    """


for command in (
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
