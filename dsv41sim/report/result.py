"""What every result can do: print, show in Jupyter, plot, and become a page, JSON or a DataFrame."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from math import isfinite
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from dsv41sim.errors import InputError
from dsv41sim.files import PathLike, write_text
from dsv41sim.report.charts import Chart, figure, save_figure
from dsv41sim.report.page import Cover, page
from dsv41sim.report.view import Block, as_html, as_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


def plain(value: Any) -> Any:
    """A value as JSON holds it. Unset scenario fields and fields named `_...` are left out."""
    if isinstance(value, BaseModel):
        return plain(value.model_dump(exclude_none=True))
    if is_dataclass(value):
        return {f.name: plain(getattr(value, f.name)) for f in fields(value) if not f.name.startswith("_")}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    return None if isinstance(value, float) and not isfinite(value) else value


class Result:
    """The base of the frozen dataclasses that public functions return."""

    def __init_subclass__(cls) -> None:
        cls.__repr__ = Result.__str__  # type: ignore[method-assign,assignment]

    @property
    def ok(self) -> bool:
        """False where the answer is no; the command then exits with 1."""
        return True

    def view(self) -> Sequence[Block]:
        """What to show, the answer first."""
        raise NotImplementedError

    def details(self) -> Sequence[Block]:
        """What a page or a notebook shows, with more room than a terminal."""
        return self.view()

    def charts(self) -> Sequence[Chart]:
        return ()

    def cover(self) -> Cover:
        """The title, main figures and assumptions of the HTML page."""
        return Cover()

    def records(self) -> Sequence[Any]:
        """The rows of `to_frame`: by default the whole result, as one."""
        return [self]

    def to_dict(self) -> Any:
        """Plain dicts and lists, as `--json` prints them."""
        return plain(self)

    def to_frame(self) -> "DataFrame":
        """The result's main table, as a pandas DataFrame."""
        import pandas

        return pandas.json_normalize(plain(list(self.records())))

    def plot(self, path: PathLike | None = None) -> "Figure":
        """The result's pictures, also saved if a .png, .svg or .pdf path is given."""
        charts = self.charts()
        if not charts:
            raise InputError("This result has no picture. Leave out the plot.")
        drawn = figure(charts)
        if path is not None:
            save_figure(drawn, path)
        return drawn

    def to_html(self, path: PathLike | None = None) -> str:
        """One self-contained page, with the pictures; also saved if a path is given."""
        text = page(self.cover(), self.details(), self.charts())
        if path is not None:
            write_text(path, text)
        return text

    def __str__(self) -> str:
        return as_text(self.view())

    def _repr_html_(self) -> str:
        return as_html(self.details())
