"""report.html: one file, which fetches nothing and holds no absolute path.

It is made from report.json, so `darkpy test` can add to it without the training data at hand.
It is made to be passed on, so its paths are shortened until they do not name the user.
"""

import json
import os
import re
import zlib
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from typing import Any

import jinja2
import pygal
from pygal.style import Style

from darkpy.data.splits.split import Split
from darkpy.errors import counted
from darkpy.files import write_file
from darkpy.layers import build_layers
from darkpy.model.run import MODEL_CFG, REPORT, RESULTS, Run
from darkpy.report import summary
from darkpy.report.drawing import thumbnail
from darkpy.shell import command
from darkpy.tasks import task_of
from darkpy.tasks.drawing import data_address
from darkpy.tasks.evaluation import Chart, Evaluation, Mark

STYLE = Style(
    background="transparent",
    # Okabe and Ito's colours, which colour-blind readers too can tell apart
    colors=("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000", "#f0e442"),
    font_family="sans-serif",
    label_font_size=12,
    major_label_font_size=12,
    title_font_size=13,
    legend_font_size=13,
    guide_stroke_color="#ddd",
    major_guide_stroke_color="#ccc",
    stroke_opacity="1",
    stroke_width="2",
)
PATH_SETTING = re.compile(r"\b(data|images|names|pretrained)=(.*?)(?=, \w+=| from iteration \d|$)")


def pictures_on_a_sheet(split: Split) -> int:
    return 12 if split.targets.have_places else 24


def figure(split: Split, image: int, marks: Iterable[Mark]) -> dict[str, str]:
    picture = thumbnail(split.images([image])[0], split.targets.picture_side, marks)
    return {"picture": picture, "name": shorten(split.names[image])}


def describe(result: Evaluation, split: Split) -> dict[str, Any]:
    """The report's section on one split: its figures, and its worst mistakes."""
    worst = result.mistakes(pictures_on_a_sheet(split)).items()
    mistakes = [figure(split, i, result.marks(i)) | facts for i, facts in worst]
    tables, charts = result.for_report()
    return {key: x for key, x in result.to_dict().items() if not isinstance(x, list)} | {
        "headline": result.headline,
        "tables": tables,
        "charts": charts,
        "mistakes": mistakes,
        "on_mistakes": result.on_mistakes,
    }


def write_report(run: Run, results: dict[str, Any]) -> None:
    evaluations = {shorten_title(title): x for title, x in results["evaluations"].items()}
    results = results | {"evaluations": evaluations, "curves": curves(run)}
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {x.__name__: x for x in (counted, drawn_chart, shorten, shorten_settings)}
    page = templates.get_template("report.html").render(
        name=run.path.resolve().name,
        record=run.record,
        seconds=summary.format_seconds(run.record.seconds),
        results=results,
        task=task_of(run.config()),
        reproduce=reproducing_command(run),
        columns=summary.COLUMNS,
        layers=summary.layer_rows(summary.summarise(build_layers(run.config()))),
    )
    write_file(run.path / REPORT, page)
    write_file(run.path / RESULTS, json.dumps(results))  # Last, as it marks the report complete.


def curves(run: Run) -> dict[str, str]:
    """The losses, and the scores that are in the unit of the first. One epoch makes no curve."""
    history, scores = run.history, task_of(run.config()).scores
    charts = {
        "loss": {"training": "loss", "validation": "validation_loss"},
        f"validation {scores[0].title}": {
            x.title: x.column for x in scores if x.form is scores[0].form
        },
    }
    drawn = {}
    for title, columns in charts.items():
        lines = {
            name: [(x.epoch, value) for x in history if (value := vars(x).get(column)) is not None]
            for name, column in columns.items()
        }
        if any(len(points) > 1 for points in lines.values()):
            drawn[title] = drawn_chart(Chart(title, "epoch", title, lines))
    return drawn


def drawn_chart(chart: Chart) -> str:
    _, x_title, y_title, lines, dots = chart  # It is a plain list if it comes from report.json.
    plot = pygal.XY(
        style=STYLE,
        js=[],
        width=480,
        height=320,
        margin=10,
        x_title=x_title,
        y_title=y_title,
        legend_at_bottom=True,
        legend_at_bottom_columns=2,
        truncate_legend=-1,
        truncate_label=-1,
        max_scale=8,
        value_formatter="{:.10g}".format,
        x_value_formatter="{:.10g}".format,
    )
    if dots:
        plot.add("images", list(map(tuple, dots)), stroke=False, dots_size=2)
    for name, points in lines.items():
        if x_title == "epoch" and 0 < len(points) <= 10:  # Ticks must not fall between epochs.
            plot.x_labels = [x for x, _ in points]
        step = len(points) // 300 + 1  # More points than this could not be seen.
        if shown := list(map(tuple, [*points[:-1:step], *points[-1:]])):
            plot.add(name, shown, show_dots=len(points) <= 30 and not dots)
    return data_address(plot.render(), "svg+xml")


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


def shorten(path: str | Path) -> str:
    """A path inside the working directory becomes relative to it. Any other keeps its last name."""
    if relative := relative_form(str(path)):
        return relative
    name = PureWindowsPath(absolute(str(path))).name  # which splits at both kinds of slash
    return "~" if name == absolute("~").name else name


def relative_form(path: str) -> str | None:
    """The way down to `path` from the working directory, if there is one that names no user."""
    written, here = PureWindowsPath(path), Path.cwd()  # a list may come from either system
    if not (written.anchor or ".." in written.parts or path.startswith("~")):
        return path
    is_foreign = written.anchor and not Path(path).is_absolute()
    if is_foreign or here == here.parent or not absolute(path).is_relative_to(here):
        return None
    relative = absolute(path).relative_to(here)
    return None if absolute("~").name in relative.parts else relative.as_posix()


def absolute(path: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def shorten_settings(text: str) -> str:
    """Shorten the paths in a cfg, or in a list of settings."""
    return "\n".join(
        PATH_SETTING.sub(lambda match: f"{match[1]}={shorten(match[2])}", line)
        for line in text.split("\n")
    )


def shorten_title(title: str) -> str:
    """A title is `DATA (SPLIT)`, or the split alone.

    Where only DATA's last name is left, a checksum keeps two folders of that name apart.
    """
    data, bracket, split = title.rpartition(" (")
    if not bracket:
        return shorten(title)
    checksum = zlib.crc32(os.fsencode(absolute(data))) % 0x10000
    return f"{relative_form(data) or f'{shorten(data)} #{checksum:04x}'} ({split}"
