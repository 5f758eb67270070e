"""report.html: one file, which fetches nothing and holds no absolute path."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from darkpy import tasks
from darkpy.layers import build_layers
from darkpy.report import summary
from darkpy.report.charts import line_chart, scatter_chart
from darkpy.report.paths import relative_form, shorten, shorten_results, shorten_settings
from darkpy.runs.folder import MODEL_CFG, REPORT, RESULTS, Run
from darkpy.shell import command
from darkpy.tasks.task import LOSS, Curves


def write_report(run: Run, results: dict[str, Any]) -> None:
    results = shorten_results(results) | {"curves": curves(run)}
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader([Path(__file__).parent, Path(tasks.__file__).parent]),
        extensions=["jinja2.ext.do"],
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["percent"] = lambda share, digits=1: f"{share:.{digits}%}"
    templates.filters["thousands"] = lambda number: f"{number:,}"
    templates.filters |= {"shorten": shorten, "shorten_settings": shorten_settings}
    page = templates.get_template("report.html").render(
        name=run.path.resolve().name,
        folder=shorten(run.path),
        record=run.record,
        net=run.config().net,
        seconds=summary.spell_seconds(run.record.seconds),
        results=results,
        task=tasks.task_of(run.config()),
        curves=results["curves"],
        line_chart=line_chart,
        scatter_chart=scatter_chart,
        command=partial(command, spell_path=shorten),
        reproduce=reproducing_command(run),
        columns=summary.COLUMNS,
        layers=summary.layer_rows(summary.summarise(build_layers(run.config()))),
    )
    run.write(REPORT, page)
    run.write(RESULTS, json.dumps(results))  # last, since it marks the report as complete


def curves(run: Run) -> dict[str, str]:
    history = [] if run.config().net.start.solve else run.history  # one point is no curve
    losses = [(float(epoch.epoch), epoch.loss) for epoch in history]
    charts: Curves = {"loss": {"training": losses, "validation": LOSS.curve(history)}}
    charts |= tasks.task_of(run.config()).curves(history)
    return {
        title: line_chart(drawn, "epoch", title)
        for title, lines in charts.items()
        if (drawn := {name: points for name, points in lines.items() if points})
    }


def reproducing_command(run: Run) -> str:
    """The command names the run's own copy of the cfg, which no later edit can change."""
    record = run.record
    words: list[object] = ["train", Path(shorten(run.path), MODEL_CFG)]
    data = record.data or "DATA"
    if relative_form(data) or not run.config().net.dataset.data:  # else only the cfg tells where
        words += ["--data", shorten(data)]
    words += ["--weights", shorten(record.start_weights)] if record.start_weights else []
    words += ["--seed", record.seed, "--threads", record.threads]
    launcher = f"mpiexec -n {record.ranks} " if record.ranks > 1 else ""
    return launcher + command(*words, *["--plain"] * record.plain, spell_path=shorten)
