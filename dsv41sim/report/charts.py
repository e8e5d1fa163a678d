"""Pictures as data, and the one style that draws them."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsv41sim.errors import InputError
from dsv41sim.files import PathLike, write_bytes

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The Okabe-Ito colours; markers and line styles repeat what colour says.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#999999")
MARKERS = "os^DvPX*"
LINE_STYLES = ("-", "--", "-.", ":")
FILE_FORMATS = ("png", "svg", "pdf")
STYLE: dict[Any, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "font.size": 9,
    "grid.color": "#e5e5e5",
    "legend.frameon": False,
    "text.parse_math": False,  # names from users' files stay text
}


@dataclass(frozen=True)
class Series:
    label: str
    x: Any
    y: Any
    points: bool = False  # markers in place of a line
    guide: bool = False  # a grey reference line
    x_interval: tuple[Any, Any] | None = None
    y_interval: tuple[Any, Any] | None = None
    notes: Sequence[str] = ()  # a text beside each point


@dataclass(frozen=True)
class Lines:
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    log_x: bool = False
    log_y: bool = False

    def draw(self, axes: "Axes") -> None:
        for i, series in enumerate(self.series):
            colour = "#777777" if series.guide else COLOURS[i % len(COLOURS)]
            line = "none" if series.points else ":" if series.guide else LINE_STYLES[i % len(LINE_STYLES)]
            marker = MARKERS[i % len(MARKERS)] if series.points else None
            axes.plot(
                series.x, series.y, color=colour, linestyle=line, marker=marker, ms=5, label=series.label
            )
            if series.x_interval:
                axes.hlines(series.y, *series.x_interval, color=colour, alpha=0.4)
            if series.y_interval:
                axes.vlines(series.x, *series.y_interval, color=colour, alpha=0.4)
            for x, y, note in zip(series.x, series.y, series.notes, strict=False):
                axes.annotate(note, (x, y), xytext=(5, 4), textcoords="offset points", fontsize=7.5)
        axes.set(xlabel=self.x_label, ylabel=self.y_label)
        axes.set(xscale="log" if self.log_x else "linear", yscale="log" if self.log_y else "linear")
        for axis, log in ((axes.xaxis, self.log_x), (axes.yaxis, self.log_y)):
            _label_ticks(axis, log)
        if not self.log_y and axes.dataLim.y0 >= 0:
            axes.set_ylim(bottom=0)
        axes.grid(True)
        if len(self.series) > 1:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


@dataclass(frozen=True)
class Bars:
    title: str
    x_label: str
    values: Mapping[str, float]

    def draw(self, axes: "Axes") -> None:
        bars = axes.barh(list(self.values), list(self.values.values()), color=COLOURS[0])
        axes.bar_label(bars, [_short(value) for value in self.values.values()], padding=3)
        axes.invert_yaxis()
        axes.set(xlabel=self.x_label)
        axes.margins(x=0.1)
        _label_ticks(axes.xaxis, log=False)


Chart = Lines | Bars


def _short(value: float, _: Any = None) -> str:
    for factor, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= factor:
            return f"{value / factor:.4g}{suffix}"
    return f"{value:.4g}"


def _label_ticks(axis: Any, log: bool) -> None:
    from matplotlib.ticker import LogLocator, NullFormatter

    axis.set_major_formatter(_short)
    axis.set_minor_formatter(NullFormatter())
    low, high = axis.get_view_interval()
    if log and high < 100 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))


def figure(charts: Sequence[Chart]) -> "Figure":
    """The charts one above another. The figure belongs to no window, so scripts need no display."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    class Picture(Figure):
        def _repr_png_(self) -> bytes:
            return image_bytes(self, "png")

    with rc_context(STYLE):
        drawn = Picture(figsize=(8, 3.6 * len(charts)), layout="constrained")
        for chart, panel in zip(charts, drawn.subfigures(len(charts), squeeze=False)[:, 0], strict=True):
            axes = panel.subplots()
            axes.set_title(chart.title)
            chart.draw(axes)
    return drawn


def image_bytes(drawn: "Figure", file_format: str) -> bytes:
    from matplotlib import rc_context

    content = io.BytesIO()
    with rc_context(STYLE):
        drawn.savefig(content, format=file_format, dpi=110)
    return content.getvalue()


def save_figure(drawn: "Figure", path: PathLike) -> None:
    file_format = Path(path).suffix.lower().lstrip(".")
    if file_format not in FILE_FORMATS:
        raise InputError(f"Cannot tell a picture format from {path}. End the name in .png, .svg or .pdf.")
    write_bytes(path, image_bytes(drawn, file_format))
