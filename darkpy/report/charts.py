"""The report's charts, drawn as SVG by pygal."""

import base64
from collections.abc import Mapping, Sequence

import pygal
from pygal.style import Style

Points = Sequence[tuple[float, float]]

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


def line_chart(lines: Mapping[str, Points], x_title: str, y_title: str) -> str:
    chart = _chart(x_title, y_title)
    chart.show_dots = all(len(points) <= 30 for points in lines.values())
    for name, points in lines.items():
        if len(points) <= 10:  # or there would be ticks between whole epochs
            chart.x_labels = [x for x, _ in points]
        step = len(points) // 300 + 1  # more points than this could not be seen
        chart.add(name, [*points[:-1:step], points[-1]])
    return _address(chart)


def scatter_chart(points: Points) -> str:
    """(true, predicted) points, and the line on which exact answers would lie."""
    chart = _chart("true", "predicted")
    chart.add("images", list(map(tuple, points)), stroke=False, dots_size=2)
    ends = min(x for x, _ in points), max(x for x, _ in points)
    chart.add("exact", [(end, end) for end in ends], show_dots=False)
    return _address(chart)


def _chart(x_title: str, y_title: str) -> pygal.XY:
    return pygal.XY(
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


def _address(chart: pygal.XY) -> str:
    """A data: address for an <img>, inside which a browser runs no script and fetches nothing."""
    return f"data:image/svg+xml;base64,{base64.b64encode(chart.render()).decode()}"
