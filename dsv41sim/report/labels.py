"""Text on pictures: short numbers on the axes, and notes beside points that do not collide."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NOTE_SIZE_PT = 8
_GAP_PT = 5
_MARKER_PT = 7
_CHARACTER_WIDTH = 0.6  # of the font size
_SIDES = ((1, -1), (-1, 1), (1, 0), (-1, 0), (1, 1), (-1, -1))  # right and up, in order of preference
_ALIGN_X = {1: "left", -1: "right"}
_ALIGN_Y = {1: "bottom", 0: "center", -1: "top"}


def short(value: float, _: Any = None) -> str:
    """Three significant figures, with k, M, G or T."""
    rounded = float(f"{value:.3g}")
    for factor, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(rounded) >= factor:
            return f"{rounded / factor:g}{suffix}"
    return f"{rounded:g}"


def label_ticks(axis: Any) -> None:
    from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

    low, high = axis.get_view_interval()
    if axis.get_scale() == "log" and high < 1000 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)) if high > 5 * low else MaxNLocator(5))
    axis.set_major_formatter(short)
    axis.set_minor_formatter(NullFormatter())


def place_notes(axes: "Axes", notes: Sequence[tuple[float, float, str]], marks: Sequence[Any]) -> None:
    """Write each note on the first free side of its point. One with no free side is left out.

    `marks` are the (x, y) points to keep clear. The axes' limits must be final.
    """
    from matplotlib.transforms import Bbox

    pixels = axes.figure.dpi / 72
    taken = [
        Bbox([centre, centre]).padded(_MARKER_PT / 2 * pixels) for centre in axes.transData.transform(marks)
    ]
    for x, y, note in notes:
        centre_x, centre_y = axes.transData.transform((x, y))
        width, height = len(note) * _CHARACTER_WIDTH * NOTE_SIZE_PT * pixels, NOTE_SIZE_PT * pixels
        for right, up in _SIDES:
            offset = (right * _GAP_PT, up * _GAP_PT / 2)
            left = centre_x + offset[0] * pixels + (right - 1) * width / 2
            bottom = centre_y + offset[1] * pixels + (up - 1) * height / 2
            box = Bbox.from_bounds(left, bottom, width, height)
            if axes.bbox.x0 <= box.x0 and box.x1 <= axes.bbox.x1 and not box.count_overlaps(taken):
                taken.append(box)
                text = axes.annotate(note, (x, y), offset, textcoords="offset points", size=NOTE_SIZE_PT)
                text.set(ha=_ALIGN_X[right], va=_ALIGN_Y[up], in_layout=False)
                break
