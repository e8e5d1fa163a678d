"""The result of `accuracy`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from statistics import fmean
from typing import Any

from dsv41sim.evidence.calibration.scores import Coverage, Point, Score
from dsv41sim.report.charts import Chart, Series, agreement
from dsv41sim.report.result import Result
from dsv41sim.report.serving import METRIC_LABELS
from dsv41sim.report.view import Block, Table, percent


@dataclass(frozen=True)
class Accuracy(Result):
    scores: list[Score]  # of stock releases from vLLM 0.30 and SGLang 0.5.21 on, and DeepInfer
    blackwell_scores: list[Score]  # of those, on Blackwell
    launch_week_scores: list[Score]
    lone_series_scores: list[Score]  # of the stock series that are the only evidence for their GPU
    coverages: list[Coverage]
    points: list[Point]
    _rows: bool = False

    def records(self) -> Sequence[Any]:
        return self.points

    def view(self) -> Sequence[Block]:
        coverages = [
            [each.level, each.figures, each.authors, percent(each.coverage)] for each in self.coverages
        ]
        return [
            _score_table(self.scores, "Mean error on published V4.1-Flash runs; authors weigh the same"),
            _score_table(self.blackwell_scores, "Of those, on Blackwell"),
            _score_table(self.launch_week_scores, "Apart: builds of the launch week"),
            Table(["Evidence", "Figures", "Authors", "Inside the 80% interval"], coverages),
            self._point_table() if self._rows else self._author_table(),
        ]

    def _point_table(self) -> Table:
        rows = [
            [
                point.series,
                METRIC_LABELS[point.metric],
                point.published,
                point.without_author,
                f"{point.without_author / point.published - 1:+.0%}",
            ]
            for point in self.points
        ]
        return Table(["Series", "Figure", "Published", "Author left out", "Error"], rows)

    def _author_table(self) -> Table:
        metrics, rows, key = [score.metric for score in self.scores], [], attrgetter("build", "author")
        for (build, author), own in groupby(sorted(self.points, key=key), key):
            errors: dict[str, list[float]] = {}
            for point in own:
                errors.setdefault(point.metric, []).append(abs(point.without_author / point.published - 1))
            rows.append(
                [author, build, *(percent(fmean(errors[m])) if m in errors else None for m in metrics)]
            )
        return Table(["Author left out", "Build", *(METRIC_LABELS[metric] for metric in metrics)], rows)

    def charts(self) -> Sequence[Chart]:
        series = []
        for score in self.scores:
            own = [point for point in self.points if (point.metric, point.build) == (score.metric, "stock")]
            published, predicted = [p.published for p in own], [p.without_author for p in own]
            series.append(Series(METRIC_LABELS[score.metric], published, predicted, points=True))
        title = "Predicted against published, each author left out of the fit"
        return agreement(title, "published", "ms or tokens/s", series)


def _score_table(scores: Sequence[Score], title: str) -> Table:
    rows = [
        [
            METRIC_LABELS[score.metric],
            score.figures,
            score.authors,
            *map(percent, (score.author_error, score.error, score.coverage)),
        ]
        for score in scores
    ]
    return Table(["", "Figures", "Authors", "Author left out", "Series left out", "In interval"], rows, title)
