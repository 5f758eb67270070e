"""data: seeing how a data set is read, without training."""

import click

from darkpy.cli import completion, options

# The size matters only to the search for copies, and to tables of pixels that are not square.
NET = {"width": 32, "height": 32, "channels": 3}


@click.command()
@click.argument("source", metavar="DATA", shell_complete=completion.data)
@click.option(
    "--set",
    "settings",
    metavar="KEY=VALUE",
    multiple=True,
    callback=options.read_settings,
    help="Say how to read it, by the cfg key label, images or task. May be repeated.",
)
@options.as_json
def data(source: str, settings: dict[str, str], as_json: bool) -> None:
    """Show how a data set is read, and what is left out.

    DATA is anything that `train --data` takes.

    \b
    darkpy data photos.zip
    darkpy data table.csv --set label=breed
    """
    from darkpy.config import parse_config
    from darkpy.data.sources.readers import locate
    from darkpy.data.splits.overview import survey
    from darkpy.terminal.data_summary import long_summary
    from darkpy.terminal.progress import watching

    net = parse_config("[net]\n[softmax]", "data", NET | settings).net
    with watching() as watcher:
        overview = survey(locate(source), net, watcher.progress)
    if as_json:
        options.print_json(overview)
    else:
        click.echo(long_summary(overview))
