"""new, summary, gradcheck and bench: working on a cfg before it is trained."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from darkpy.cli import options
from darkpy.errors import DarkpyError, counted, log
from darkpy.shell import command
from darkpy.terminal.messages import printable


@click.command()
@click.argument("name")
@click.option(
    "--from",
    "source",
    metavar="CFG",
    shell_complete=options.complete_cfg,
    help="The cfg to copy. Default: the bundled NAME, or `small`.",
)
def new(name: str, source: str | None) -> None:
    """Copy a bundled cfg to cfg/NAME.cfg, to edit.

    \b
    darkpy new mnist
    darkpy new flowers --from small
    """
    from darkpy.config import bundled_cfgs, find_cfg
    from darkpy.files import read_text, write_file

    path, bundled = Path(name), bundled_cfgs()
    if path.parent not in (Path(), Path("cfg")) or not path.name:
        raise click.BadParameter("expected a name, not a path", param_hint="NAME")
    name = path.name.removesuffix(".cfg")
    target = Path("cfg", f"{name}.cfg")
    if target.exists() or target.is_symlink():
        raise DarkpyError(f"{target} already exists\nhelp: edit it, or choose another name")
    if source is None:
        original = bundled.get(name, bundled["small"])
    elif source in bundled and not Path("cfg", f"{source}.cfg").exists():
        original = bundled[source]  # find_cfg would advise making a copy
    else:
        original = find_cfg(source)
    text = read_text(original)
    target.parent.mkdir(exist_ok=True)
    write_file(target, text)
    data = [] if "\ndata" in text else ["--data", "FOLDER"]
    click.echo(printable(f"Copied {original.name} to {target}. Edit it, then:"))
    click.echo(printable(f"  {command('train', target, *data)}"))


@click.command()
@click.argument("cfg", shell_complete=options.complete_cfg)
@options.data
@options.overrides
@options.as_json
@options.layers
def summary(cfg: str, data: str | None, overrides: dict[str, str], as_json: bool) -> None:
    """Show each layer's shape, parameters, FLOPs and memory.

    FLOPs are for one image's forward pass. Memory is for that image's outputs and the parameters.

    \b
    darkpy summary cfg/mnist.cfg
    """
    from darkpy.layers import build_layers
    from darkpy.model.loading import read_network
    from darkpy.network.footprint import check_training_fits, format_bytes, training_bytes
    from darkpy.report.summary import summarise
    from darkpy.terminal.tables import layer_table

    config, classes = read_network(cfg, overrides, data)
    layers = build_layers(config, classes)
    figures, need = summarise(layers), training_bytes(layers, config.net)
    if as_json:
        options.print_json(figures | {"training_memory": need})
    else:
        click.echo(f"{layer_table(figures)}\n\nTraining needs about {format_bytes(need)}.")
    try:
        check_training_fits(config, layers)
    except DarkpyError as error:  # the table is still of use, perhaps for another machine
        log.warning("%s", str(error).replace(": error: ", ": ", 1))


@click.command()
@click.argument("cfg", required=False, shell_complete=options.complete_cfg)
@options.overrides
@options.seed
@options.running
def gradcheck(cfg: str | None, overrides: dict[str, str], **how: Any) -> None:
    """Check the backward pass against finite differences.

    Without CFG, it checks a net that has every kind of layer.

    \b
    darkpy gradcheck cfg/lenet.cfg
    """
    from darkpy.model.loading import read_network
    from darkpy.network.gradcheck import TOLERANCE, gradcheck
    from darkpy.terminal.tables import table

    if overrides and not cfg:
        raise click.UsageError("--set needs a CFG")
    config, classes = read_network(cfg, overrides) if cfg else (None, None)
    checks = gradcheck(config, classes, **how)
    rows = [(c.index, c.kind, f"{c.error:.1e}", "ok" if c.passed else "WRONG") for c in checks]
    click.echo(table(("#", "layer", "relative error", ""), rows, left=(1, 3)))
    if wrong := [str(check.index) for check in checks if not check.passed]:
        raise DarkpyError(f"the gradient is wrong in these layers: {', '.join(wrong)}")
    click.echo(f"\nEvery gradient is right: all errors are below {TOLERANCE:.0e}.")


@click.command()
@click.argument("cfg", shell_complete=options.complete_cfg)
@options.overrides
@options.number("--seconds", "How long to time.", click.FloatRange(min=0), "S", default=2)
@options.as_json
@options.running
def bench(cfg: str, overrides: dict[str, str], seconds: float, as_json: bool, **how: Any) -> None:
    """Time training steps, and show where the time goes.

    \b
    darkpy bench cfg/cifar10.cfg --set batch=128
    """
    from darkpy.model.loading import read_network
    from darkpy.network import Network
    from darkpy.network.profile import profile
    from darkpy.terminal.tables import table

    config, classes = read_network(cfg, overrides)
    config = config.with_net(task="classify")  # the made-up labels are classes, whatever the loss
    net = Network(config, classes, **how)
    timed, batch = profile(net, seconds), config.net.optimiser.batch
    total = timed.update_seconds + sum(t.forward_seconds + t.backward_seconds for t in timed.layers)
    layers = [
        asdict(t) | {"gflops": t.gflops, "share": (t.forward_seconds + t.backward_seconds) / total}
        for t in timed.layers
    ]
    if as_json:
        figures = {"layers": layers, "batch": batch, "threads": net.threads}
        return options.print_json(asdict(timed) | figures)
    rows: list[tuple[object, ...]] = [
        (
            *(t["index"], t["kind"], t["algorithm"]),
            *(f"{1e3 * t[key]:.3f}" for key in ("forward_seconds", "backward_seconds")),
            f"{t['share']:.1%}",
            f"{t['gflops']:.0f}" if t["flops"] else "",
        )
        for t in layers
    ]
    update = timed.update_seconds
    rows.append(("", "update", "", "", f"{1e3 * update:.3f}", f"{update / total:.1%}", ""))
    columns = ("#", "layer", "algorithm", "forward ms", "backward ms", "share", "GFLOP/s")
    click.echo(table(columns, rows, left=(1, 2)))
    click.echo(
        f"\n{timed.images_per_second:,.0f} images/s: {1e3 * timed.step_seconds:.3f} ms for a "
        f"training step on {counted(batch, 'image')}, with {counted(net.threads, 'thread')}"
    )
