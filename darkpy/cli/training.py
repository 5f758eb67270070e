"""train, test and runs."""

import os
import textwrap
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import darkpy
from darkpy.cli import options
from darkpy.errors import DarkpyError, log
from darkpy.shell import command
from darkpy.terminal.messages import printable


@click.command()
@click.argument(
    "target", metavar="[CFG] | --resume [RUN]", required=False, shell_complete=options.complete_cfg
)
@options.data
@options.weights
@click.option(
    "--out", metavar="DIR", type=options.PATH, help="The run's folder. Default: weights/NAME."
)
@options.overrides
@options.seed
@click.option("--resume", is_flag=True, help="Go on with RUN, by default the latest.")
@options.as_json
@options.running
def train(target: str | None, resume: bool, as_json: bool, **given: Any) -> None:
    """Train a network, on your own data or from a cfg.

    CFG is a file, or a name such as `mnist` or `small`. Without it, darkpy fits a pretrained net
    to your data: `photos`, or `detect` for boxes, or `segment` for masks.

    \b
    darkpy train --data photos/
    darkpy train cfg/mnist.cfg
    darkpy train small --data photos/ --set epochs=60
    darkpy train --resume
    """
    (context := click.get_current_context()).with_resource(as_one_team())
    if resume:
        for name in ("weights", "out", "seed", "plain"):
            if context.get_parameter_source(name) != ParameterSource.DEFAULT:
                raise click.UsageError(f"--resume keeps the run's own settings; leave out --{name}")
            del given[name]
        run = darkpy.resume(target, **given)
    elif target or given["data"]:
        run = darkpy.train(target, **given)
    else:
        raise click.UsageError("name a cfg, as in `darkpy train mnist`, or give --data or --resume")
    print_outcome(run, as_json)


def as_one_team() -> AbstractContextManager[None]:
    """Under an MPI launcher, only rank 0 runs the block. The others help it train, then exit."""
    names = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE"]  # of MPICH and its kin, and of Open MPI
    names += ["SLURM_STEP_NUM_TASKS"] if "PMIX_RANK" in os.environ else []  # `srun --mpi=pmix`
    ranks = next((int(os.environ[name]) for name in names if os.environ.get(name)), 1)
    if ranks == 1:
        return nullcontext()
    try:
        from darkpy.training.cluster import joined
    except (ImportError, RuntimeError) as error:  # the second, if mpi4py finds no MPI library
        raise DarkpyError(
            f"started as one of {ranks} MPI ranks, but MPI cannot be used: {error}\n"
            "help: install darkpy's `mpi` extra, or run `pip install mpi4py mpich`"
        ) from None
    return joined(ranks)


def print_outcome(run: "darkpy.Run", as_json: bool = False) -> None:
    from darkpy.model.run import REPORT
    from darkpy.report.page import relative_form
    from darkpy.tasks import task_of
    from darkpy.training.pipeline import trainer_of

    record, results = run.record, run.read_results()
    if as_json:
        crossed = record.cross_validation.get("images", 0)
        figures = {
            "run": str(run.path),
            "iterations": record.iteration,
            "seconds": record.seconds,
            "images_per_second": run.images_per_second,
            "train_images": record.train_images,
            "validation_images": record.validation_images or crossed,
            "validation_accuracy": run.validation_accuracy,
            **{x.column: record.score(x.column) for x in task_of(run.config()).scores},
            "same_scene": record.division.same_scene,
            "findings": results["findings"],
            "suspects": record.suspects,
        }
        return options.print_json(figures)
    lines, measured = ["", trainer_of(run.config()).outcome(run)], results["evaluations"]
    if record.best:
        epoch = f"Best epoch, {record.best.epoch}: " if len(record.history) > 1 else ""
        lines.append(f"{epoch}{measured['validation']['headline']}.")
    if record.cross_validation:
        lines.append(f"{measured['cross-validation']['headline']}.")
    if record.suspects:
        lines += ["", "Check these labels, which the net disputes most (the report has more):"]
        for x in record.suspects[:3]:
            reason = x.get("reason") or f"{x['label']}, or {x['predicted']}?"
            lines.append(f"  {relative_form(x['path']) or x['path']}: {reason}")
    for finding in results["findings"]:
        lines += ["", *textwrap.wrap(printable(finding), 80)]
    lines += [
        "",
        f"The run is in {run.path}, with its report in {run.path / REPORT}. Next:",
        f"  {command('test', run.path)}",
        f"  {command('predict', 'IMAGE', '--model', run.path)}",
    ]
    click.echo("\n".join(map(printable, lines)))


@click.command()
@click.argument("model", required=False, shell_complete=options.complete_cfg)
@options.data
@options.weights
@click.option(
    "--split",
    type=click.Choice(["test", "validation", "train"]),
    metavar="NAME",
    help="test, validation or train. Default: test, or else validation.",
)
@options.as_json
@options.running
def test(as_json: bool, **given: Any) -> None:
    """Measure a model on images that it was not trained on.

    MODEL is a run folder or a cfg, by default the latest run.

    \b
    darkpy test
    darkpy test weights/small --data new-photos/
    """
    from darkpy.terminal.tables import evaluation_tables

    result = darkpy.test(**given)
    if as_json:
        options.print_json(result.to_dict())
        return
    click.echo(f"{evaluation_tables(result)}\n")
    if result.unreadable:
        click.echo(f"Unreadable, and left out: {result.unreadable:,}")
    click.echo(result.headline + ("" if result.loss is None else f", loss {result.loss:.4f}"))


@click.command()
@click.argument("folder", default="weights", type=click.Path(path_type=Path))
@options.as_json
def runs(folder: Path, as_json: bool) -> None:
    """List the runs, with the settings in which they differ.

    \b
    darkpy runs
    """
    from darkpy.model.run import list_runs
    from darkpy.report.comparison import compare
    from darkpy.report.summary import format_seconds
    from darkpy.tasks import task_named
    from darkpy.terminal.tables import table

    def spell(row: dict[str, Any], split: str) -> str:
        score = task_named(row["task"]).scores[0]
        value = row[f"{split}_{score.key}"]
        is_named = value is not None and score.key != "accuracy"
        return f"{score.title} " * is_named + score.format(value)

    found = compare(list_runs(folder))
    if as_json:
        options.print_json(found)
    elif not found:
        log.info("there is no run under %s/; `darkpy train mnist` makes one", folder)
    else:
        rows = [
            (
                row["run"] + ("" if row["finished"] else " (unfinished)"),
                spell(row, "validation"),
                spell(row, "test") + (f" on {row['test_data']}" if row["test_data"] else ""),
                format_seconds(row["seconds"]),
                " ".join(f"{key}={value}" for key, value in row["settings"].items()),
            )
            for row in found
        ]
        click.echo(table(("run", "validation", "test", "time", "differs in"), rows, left=(0, 4)))
