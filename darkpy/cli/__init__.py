"""The `darkpy` command. Each command imports what it needs when it runs, so --help is quick."""

import sys
from typing import Any

import click

from darkpy import __version__
from darkpy.cli import darknet, data, models, networks, options, training
from darkpy.errors import DarkpyError
from darkpy.terminal.messages import guarded_streams, printed_log, say

GROUPS = {
    "Start here": (training.train, training.test, models.predict, models.export),
    "Look closer": (data.data, training.runs, models.inspect),
    "Design a network": (networks.new, networks.summary, networks.gradcheck, networks.bench),
    "Darknet's spelling": (darknet.classifier, darknet.detector, darknet.partial),
}


class Commands(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        widest = max(map(len, self.commands))
        for title, commands in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{x.name:{widest}}", x.get_short_help_str(limit=200)) for x in commands]
                )

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            options.refuse_repeats(click.Context(command, ctx, name), arguments)
        return name, command, arguments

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
    """Learn classes, boxes, masks, labels or numbers from pictures, on a CPU.

    The networks are Darknet-style cfg files. Each command has its own --help.

    \b
    darkpy train mnist
    darkpy test
    darkpy train --data photos/

    \b
    For Tab completion in bash (or zsh, with zsh_source):
    eval "$(_DARKPY_COMPLETE=bash_source darkpy)"
    """


for commands in GROUPS.values():
    for command in commands:
        main.add_command(command)
