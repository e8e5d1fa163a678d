"""`accuracy`: predicted against published, on runs left out of the fit."""

from dsv41sim.evidence.calibration import scores
from dsv41sim.report.results.accuracy import Accuracy


def accuracy(refit: bool = False, rows: bool = False) -> Accuracy:
    """The stored left-out predictions; `refit` makes them again. `rows` prints every figure."""
    if refit:
        from dsv41sim.evidence.calibration.refit import refit as fit_again

        points = fit_again()
    else:
        points = scores.stored_points()
    stock, launch_week = scores.scored(points), scores.scored(points, "launch-week")
    intervals = scores.intervals_without_each_author(points)
    return Accuracy(
        scores=scores.scores(stock, intervals),
        blackwell_scores=scores.scores(scores.on_blackwell(stock), intervals),
        launch_week_scores=scores.scores(launch_week, intervals),
        lone_series_scores=scores.scores(scores.only_series_of_gpu(stock), intervals),
        coverages=scores.coverages(points, intervals),
        points=stock + launch_week,
        _rows=rows,
    )
