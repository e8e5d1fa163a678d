"""Pictures as data, and how they are drawn. The style is in pictures.mplstyle."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from dsv41sim.errors import InputError
from dsv41sim.files import PathLike, write_bytes
from dsv41sim.report.labels import label_ticks, place_notes, short

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

STYLE_FILE = Path(__file__).with_name("pictures.mplstyle")
GUIDE_COLOUR = "#666666"
MARKERS = "os^DvPX*"
WIDTH_IN = 8.0
# Dates are left out, so that the same picture gives the same file.
FILE_METADATA: dict[str, dict[str, Any]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
_TITLE_CHARACTERS_PER_IN = 9.5
_LEGEND_CHARACTERS_PER_IN = 14
_KEY_CHARACTERS = 8  # the room that a legend's key takes


class Chart(Protocol):
    @property
    def title(self) -> str: ...

    @property
    def height_in(self) -> float: ...

    def draw(self, axes: "Axes") -> None:
        """Whatever is drawn with a label goes into the legend."""


@dataclass(frozen=True)
class Series:
    label: str
    x: Any
    y: Any
    points: bool = False  # markers in place of a line
    guide: bool = False  # a grey reference line
    x_interval: tuple[Any, Any] | None = None  # a band around a line, or a bar through each point
    notes: Sequence[str] = ()  # a text beside each point
    filled: bool = False  # shaded down to 0

    def draw(self, axes: "Axes", marker: str) -> None:
        style: dict[str, Any] = {"marker": marker if self.points or self.notes else None, "markersize": 5}
        if self.guide:
            style |= {"color": GUIDE_COLOUR, "linestyle": ":", "zorder": 1.9}
        if self.points:
            style |= {"linestyle": "none", "markersize": 6, "markeredgecolor": "white", "mew": 0.5}
        (line,) = axes.plot(self.x, self.y, label=self.label, **style)
        if self.filled:
            axes.fill_between(self.x, self.y, color=line.get_color(), alpha=0.18, linewidth=0)
        if self.x_interval and (self.points or len(self.x) == 1):
            axes.hlines(self.y, *self.x_interval, color=line.get_color(), alpha=0.6)
        elif self.x_interval:
            axes.fill_betweenx(self.y, *self.x_interval, color=line.get_color(), alpha=0.13, linewidth=0)


@dataclass(frozen=True)
class Lines:
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    log_x: bool = False
    log_y: bool = False
    height_in: float = 3.8

    def draw(self, axes: "Axes") -> None:
        for i, series in enumerate(self.series):
            series.draw(axes, MARKERS[i % len(MARKERS)])
        axes.set(xlabel=self.x_label, ylabel=self.y_label)
        axes.set(xscale="log" if self.log_x else "linear", yscale="log" if self.log_y else "linear")
        axes.margins(y=0.09)
        if not self.log_y and 0 <= axes.dataLim.y0 < float("inf"):
            axes.set_ylim(0, 1.06 * axes.dataLim.y1 or 1)
        label_ticks(axes.xaxis)
        label_ticks(axes.yaxis)
        if notes := [note for s in self.series for note in zip(s.x, s.y, s.notes, strict=False)]:
            marks = [xy for s in self.series if s.points or s.notes for xy in zip(s.x, s.y, strict=True)]
            place_notes(axes, notes, marks)


@dataclass(frozen=True)
class Bars:
    title: str
    x_label: str
    values: Mapping[str, float]

    @property
    def height_in(self) -> float:
        return 1 + 0.25 * len(self.values)

    def draw(self, axes: "Axes") -> None:
        bars = axes.barh(list(self.values), list(self.values.values()))
        axes.bar_label(bars, [short(value) for value in self.values.values()], padding=3)
        axes.invert_yaxis()
        axes.set(xlabel=self.x_label)
        axes.margins(x=0.15, y=0.02)
        axes.yaxis.grid(False)
        label_ticks(axes.xaxis)


def agreement(title: str, observed: str, unit: str, series: Sequence[Series]) -> list[Chart]:
    """Predictions (y) against observations (x), and their ratio: decades of range hide a large error."""
    ends = [extreme(x for each in series for x in each.x) for extreme in (min, max)]
    ratios = [replace(each, y=[y / x for x, y in zip(each.x, each.y, strict=True)]) for each in series]
    x_label, equal = f"{observed.capitalize()} ({unit})", Series("equal", ends, ends, guide=True)
    level = replace(equal, y=[1, 1])
    return [
        Lines(title, x_label, f"Predicted ({unit})", [*series, equal], True, True),
        Lines("The same, as ratios", x_label, f"Predicted / {observed}", [*ratios, level], True, True),
    ]


def figure(charts: Sequence[Chart], width_in: float = WIDTH_IN) -> "Figure":
    """The charts one above another. The figure belongs to no window, so scripts need no display."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    class Picture(Figure):
        def _repr_png_(self) -> bytes:
            return image_bytes(self, "png")

    heights, characters = [chart.height_in for chart in charts], int(width_in * _TITLE_CHARACTERS_PER_IN)
    with rc_context(fname=STYLE_FILE):
        drawn = Picture(figsize=(width_in, sum(heights)), layout="constrained")
        panels = drawn.subfigures(len(charts), squeeze=False, height_ratios=heights)[:, 0]
        for chart, panel in zip(charts, panels, strict=True):
            panel.suptitle(textwrap.fill(chart.title, characters), x=0.01, ha="left", size=11, weight="bold")
            axes = panel.subplots()
            chart.draw(axes)
            handles, labels = axes.get_legend_handles_labels()
            if len(labels) > 1:
                columns = _legend_columns(labels, width_in)
                panel.legend(handles, labels, loc="outside lower center", ncols=columns)
    return drawn


def _legend_columns(labels: Sequence[str], width_in: float) -> int:
    room, widths = width_in * _LEGEND_CHARACTERS_PER_IN, [len(label) + _KEY_CHARACTERS for label in labels]
    return len(labels) if sum(widths) <= room else max(1, int(room / max(widths)))


def image_bytes(drawn: "Figure", file_format: str) -> bytes:
    from matplotlib import rc_context

    content = io.BytesIO()
    with rc_context(fname=STYLE_FILE):
        drawn.savefig(content, format=file_format, dpi=110, metadata=FILE_METADATA[file_format])
    return content.getvalue()


def picture_format(path: PathLike) -> str:
    file_format = Path(path).suffix.lower().lstrip(".")
    if file_format not in FILE_METADATA:
        raise InputError(f"Cannot tell a picture format from {path}. End the name in .png, .svg or .pdf.")
    return file_format


def save_figure(drawn: "Figure", path: PathLike) -> None:
    write_bytes(path, image_bytes(drawn, picture_format(path)))
