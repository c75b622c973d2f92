"""The `data_visualization` block, Slack's own chart."""

from typing import Any

from bot.demo.workspace.shapes import array, distinct, number, record, require, string, typed

_LABEL = string(20)
_POINT = record({"label": _LABEL, "value": number})
_PIE = record({"segments": array(_POINT, 12)})
_PLOT = record(
    {
        "series": array(record({"name": _LABEL, "data": array(_POINT, 20)}), 12),
        "axis_config": record({"categories": array(_LABEL, 20)}, x_label=string(50), y_label=string(50)),
    }
)


def _pie(chart: Any, path: str) -> None:
    _PIE(chart, path)
    for index, segment in enumerate(chart["segments"]):
        require(segment["value"] > 0, f"{path}/segments/{index}/value", "must be greater than 0")


def _plot(chart: Any, path: str) -> None:
    _PLOT(chart, path)
    distinct(chart["series"], "name", f"{path}/series")
    categories = sorted(chart["axis_config"]["categories"])
    for index, series in enumerate(chart["series"]):
        here = f"{path}/series/{index}/data"
        distinct(series["data"], "label", here)
        labels = sorted(point["label"] for point in series["data"])
        require(labels == categories, here, "must have one point for each category")


CHART = typed(pie=_pie, bar=_plot, area=_plot, line=_plot)
