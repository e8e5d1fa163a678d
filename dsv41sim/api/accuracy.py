"""`accuracy`: predicted against published, on runs left out of the fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dsv41sim.evidence.calibration import scores
from dsv41sim.evidence.calibration.scores import Point, Score
from dsv41sim.report.charts import Chart, Series, agreement
from dsv41sim.report.result import Result
from dsv41sim.report.serving import METRIC_LABELS
from dsv41sim.report.view import Block, Table, percent


@dataclass(frozen=True)
class Accuracy(Result):
    scores: list[Score]
    lone_series_scores: list[Score]  # of series that are the only evidence for their GPU
    points: list[Point]
    _rows: bool = False

    def records(self) -> Sequence[Any]:
        return self.points

    def view(self) -> Sequence[Block]:
        rows = [
            [
                METRIC_LABELS[s.metric],
                s.figures,
                percent(s.error),
                percent(s.author_error),
                percent(s.coverage),
            ]
            for s in self.scores
        ]
        lone = {point.series for point in self.points} - {
            point.series for point in scores.headline(self.points)
        }
        errors = ", ".join(f"{METRIC_LABELS[s.metric]} {percent(s.error)}" for s in self.lone_series_scores)
        return [
            Table(
                ["", "Figures", "Series left out", "Author left out", "Inside the 80% interval"],
                rows,
                "Mean absolute error on published V4.1-Flash runs",
            ),
            f"Apart, as the only evidence for its GPU: {', '.join(sorted(lone))} ({errors})." if lone else "",
            self._point_table() if self._rows else self._series_table(),
        ]

    def _point_table(self) -> Table:
        rows = [
            [
                p.series,
                METRIC_LABELS[p.metric],
                p.published,
                p.without_series,
                f"{p.without_series / p.published - 1:+.0%}",
            ]
            for p in self.points
        ]
        return Table(["Series", "Figure", "Published", "Predicted", "Error"], rows)

    def _series_table(self) -> Table:
        metrics, rows = [score.metric for score in self.scores], []
        for series in dict.fromkeys(point.series for point in self.points):
            own = scores.scores([point for point in self.points if point.series == series], self.points)
            errors = {score.metric: percent(score.error) for score in own}
            rows.append([series, *map(errors.get, metrics)])
        return Table(["Series left out", *(METRIC_LABELS[metric] for metric in metrics)], rows)

    def charts(self) -> Sequence[Chart]:
        series = []
        for score in self.scores:
            own = [point for point in self.points if point.metric == score.metric]
            published, predicted = [p.published for p in own], [p.without_series for p in own]
            series.append(Series(METRIC_LABELS[score.metric], published, predicted, points=True))
        title = "Predicted against published, each series left out of the fit"
        return agreement(title, "published", "ms or tokens/s", series)


def accuracy(refit: bool = False, rows: bool = False) -> Accuracy:
    """The stored left-out predictions; `refit` makes them again. `rows` prints every figure."""
    points = scores.refit() if refit else scores.stored_points()
    main = scores.headline(points)
    lone = [point for point in points if point not in main]
    return Accuracy(scores.scores(main, main), scores.scores(lone, main), points, rows)
