"""The cheapest deployment that holds: which candidate to replay next, and when to stop."""

from bisect import bisect_left
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from math import inf, log1p, nan
from typing import Any, NamedTuple

import numpy as np

from dsv41sim.planning.candidates import Candidate, shape
from dsv41sim.planning.confirm import ReplayVerdict
from dsv41sim.planning.corrections import Corrections
from dsv41sim.planning.ladder import Ladder, Rung
from dsv41sim.planning.trials import Trial, Trials
from dsv41sim.timing.trust import LEVELS

# Confidence is the standard deviations by which a candidate is expected to hold.
LONG_SHOT = -2.0  # a cheaper candidate gets a replay from here
LIKELY = 0.2  # but those from here go first
SAFE_BET = 0.5  # an option beside the best needs this much
TIGHT, ROOMY = 0.9, 1.5  # from this strain, a candidate at the same price with this confidence gets a replay
PATIENCE = 40_000  # each time that replays of this much work have failed, the bar rises by 1
START_WORK = 1500  # of any replay
# Until something holds, each failure asks for this much more. A run of successes asks for as much less.
BOLDER = 0.4
LAST_TRIES = 2  # on the dearest rung, where nothing is expected to hold
COMFORT = 0.3  # of candidates with this much slack, the quickest is the best
NARROW_MISS = -0.05  # of slack
AHEAD = 3  # replays that an executor starts before they are known to be needed


@dataclass(frozen=True, eq=False)
class Held:
    ladder: Ladder
    key: Hashable
    trial: Trial
    cost: float

    @property
    def rank(self) -> tuple[float, ...]:
        """Of two at one price: the better known, the plainer, the further from its limits, the quicker."""
        candidate = self.trial.candidate
        strain = max(*self.trial.verdict.strain[:2], candidate.strain.throughput, 1 - COMFORT)
        form = len(candidate.pools) > 1, candidate.queues
        return self.cost, LEVELS.index(candidate.evidence.level), *form, strain, candidate.tpot_ms

    @property
    def shape(self) -> int:
        return shape(self.trial.candidate.decoding.deployment)


class _Pick(NamedTuple):
    ladder: Ladder
    rung: Rung
    row: int
    candidate: Candidate

    @property
    def key(self) -> Hashable:
        return self.rung.table.key(self.row)

    @property
    def task(self) -> tuple[Hashable, Candidate, int]:
        return self.key, self.candidate, self.rung.rented_gpus


class Sizer:
    """Replays the cheapest candidate that is expected to hold, and then any cheaper one that still might.

    Candidates of all GPUs, engines, layouts and chunks stand in this one line, so none is passed over for
    the sake of another, but only on the evidence of replays like it.
    """

    def __init__(self, trials: Trials) -> None:
        self.goal, self.trials = trials.goal, trials
        self.held: list[Held] = []
        self._corrections = Corrections()

    def cheapest(self, ladders: Sequence[Ladder], below: float = inf, bar: float = LONG_SHOT) -> Held | None:
        """`bar` is the confidence that a candidate needs, to be replayed when another has held."""
        failures = run = 0
        while True:
            known = [h for h in self.held if h.ladder in ladders and h.shape not in h.ladder.shown]
            best = min((h for h in known if h.cost < below), key=lambda h: h.rank, default=None)
            cost = best.cost if best else below
            wanted = max(bar, LIKELY + BOLDER * (-max(run - 1, 0) if cost < inf else failures))
            least = bar if cost < inf else min(bar, SAFE_BET)
            pick = _Chooser(self, self._corrections).next(ladders, cost, wanted, least)
            if pick is None:
                return best
            if self.trials.executor:
                self._start_ahead(pick, ladders, cost, wanted, least)
            found = self._replay(pick)
            run = run + 1 if found.verdict.holds else 0
            if not found.verdict.holds:
                failures += 1
                bar += found.replays * (found.verdict.work + START_WORK) / PATIENCE

    def roomier(self, best: Held, ladders: Sequence[Ladder]) -> Held:
        """Where the best only just holds, one more is tried at its price."""
        if self.goal.seeks_load or max(best.trial.verdict.strain) < TIGHT:
            return best
        pick = _Chooser(self, self._corrections).next(ladders, best.cost + 1e-6, ROOMY, ROOMY)
        if pick and self._replay(pick).verdict.holds:
            return min(best, self.held[-1], key=lambda held: held.rank)
        return best

    def against_the_odds(self, ladders: Sequence[Ladder]) -> Held | None:
        """Where nothing is expected to hold, the nearest misses still get a replay."""
        for tried in range(LAST_TRIES + 1):
            chooser = _Chooser(self, self._corrections)
            pick = chooser.likeliest(ladders, inf, -inf) if tried < LAST_TRIES else chooser.nearest(ladders)
            if pick and self._replay(pick).verdict.holds:
                return self.cheapest(
                    [each for each in ladders if each.screen.guess == pick.ladder.screen.guess]
                )
        return None

    def strike_off(self, held: Held) -> None:
        """It failed a longer replay."""
        verdict = held.trial.verdict
        failed = replace(verdict, cause="ttft" if verdict.strain.ttft >= verdict.strain.tpot else "tpot")
        self.trials.done[held.key] = held.trial._replace(verdict=failed)
        self.held.remove(held)

    def _replay(self, pick: _Pick) -> Trial:
        found = self.trials.result(*pick.task)
        self._corrections = _after(self._corrections, pick, self._replayed_slack(pick, found.verdict))
        if found.verdict.holds:
            cost = pick.ladder.cost(found.candidate.fleet().billed_gpus, found.candidate.load)
            self.held.append(Held(pick.ladder, pick.key, found, cost))
        return found

    def _replayed_slack(self, pick: _Pick, verdict: ReplayVerdict) -> Any:
        """NaN where it shows nothing. Servers that kept up say only that they had some slack."""
        table, row, slack = pick.rung.table, pick.row, [nan] * 3
        for column in (0, 1):
            if table.strain[row, column] > 0 and (verdict.strain[column] > 1 or not self._vague(column)):
                slack[column] = table.replayed_slack(row, column, verdict.strain[column])
        expected, deviation = (each[row, 2] for each in pick.rung.slack(self._corrections))
        if verdict.cause == "throughput" and verdict.strain.throughput > 1:
            slack[2] = -log1p(verdict.overload)
        elif verdict.holds and expected < deviation:
            slack[2] = max(expected, 0) + deviation / 2
        return np.array(slack)

    def _vague(self, column: int) -> bool:
        return column == 0 and self.goal.bounds_queue

    def _start_ahead(self, pick: _Pick, ladders: Sequence[Ladder], *terms: float) -> None:
        """This replay, and those that would follow if each failed narrowly."""
        corrections, assumed = self._corrections, set[Hashable]()
        following: _Pick | None = pick
        while following and len(assumed) <= AHEAD:
            self.trials.start(*following.task)
            assumed.add(following.key)
            slack = following.rung.slack(corrections)[0][following.row].copy()
            slack[slack.argmin()] = min(slack.min(), NARROW_MISS)
            corrections = _after(corrections, following, slack)
            following = _Chooser(self, corrections, assumed).next(ladders, *terms)


def _after(corrections: Corrections, pick: _Pick, slack: Any) -> Corrections:
    return corrections.after(pick.rung.features[pick.row], pick.rung.table.slack[pick.row], slack)


class _Chooser:
    """The next candidate, given what is known."""

    def __init__(self, sizer: Sizer, corrections: Corrections, assumed: Collection[Hashable] = ()) -> None:
        self.goal, self._done, self._corrections, self._assumed = (
            sizer.goal,
            sizer.trials.done,
            corrections,
            assumed,
        )

    def next(self, ladders: Sequence[Ladder], cost: float, wanted: float, least: float) -> _Pick | None:
        """Under `cost`: the cheapest with the `wanted` confidence, or else the likeliest with the `least`."""
        found, merit, bound = None, -inf, cost
        for ladder in ladders:
            # One pool comes first, and split pools must be cheaper.
            may_tie = found is not None and found.ladder.screen.split == ladder.screen.split
            number = self._first_rung(ladder, ladder.under(bound + (1e-9 if may_tie else 0)), wanted)
            offer = None if number is None else self._best(ladder, number, wanted, by_slack=True)
            if number is not None and offer and (ladder.costs[number] < bound or offer[0] > merit):
                (merit, found), bound = offer, ladder.costs[number]
        if found:
            return found
        return self.likeliest(ladders, cost, least) if least < wanted else None

    def likeliest(self, ladders: Sequence[Ladder], cost: float, least: float) -> _Pick | None:
        offers = (self._best(each, each.under(cost) - 1, least) for each in ladders if each.under(cost))
        return max(filter(None, offers), key=lambda offer: offer[0], default=(0, None))[1]

    def nearest(self, ladders: Sequence[Ladder]) -> _Pick | None:
        """The least over its limits, so it shows which binds. The likeliest may give up a vague one."""
        offers = (
            self._first(ladder, rung, np.flatnonzero(rung.open), -rung.table.strain.max(axis=1))
            for ladder in ladders
            if (rung := ladder.top)
        )
        return max(filter(None, offers), key=lambda offer: offer[0], default=(0, None))[1]

    def _first_rung(self, ladder: Ladder, count: int, wanted: float) -> int | None:
        """Among the first `count`. Large replicas are timed only if small ones fail."""

        def passes(number: int) -> bool:
            return self._best(ladder, number, wanted) is not None

        low = 0
        while low < count:
            high = (
                min(2 * low or 1, count) if count == len(ladder.costs) and not self.goal.seeks_load else count
            )
            if passes(high - 1):
                stride = 1
                while high - stride > low and passes(high - 1 - stride):
                    high, stride = high - stride, 2 * stride
                return bisect_left(range(count), True, max(low, high - stride), high - 1, key=passes)
            low = high
        return None

    def _best(
        self, ladder: Ladder, number: int, least: float, by_slack: bool = False
    ) -> tuple[float, _Pick] | None:
        """Of a rung's candidates with so much confidence, that with the most; or with the most slack."""
        if not (rung := ladder.rung(number, peek=bool(self._assumed))) or not rung.open.any():
            return None
        table, merit = rung.table, rung.confidence(self._corrections)
        rows = np.flatnonzero(rung.open & (merit >= least))
        if ladder.shown:
            rows = rows[~np.isin(rung.shapes[rows], [*ladder.shown])]
        if by_slack:
            slack = rung.slack(self._corrections)[0].clip(max=2 * COMFORT)
            merit = np.minimum(slack.min(axis=1), COMFORT) + 1e-3 * (
                slack.sum(axis=1) - np.log(table.tpot_ms)
            )
            merit -= table.rows.max_requests > 0  # a queue only where nothing else will do
        return self._first(ladder, rung, rows, merit)

    def _first(self, ladder: Ladder, rung: Rung, rows: Any, merit: Any) -> tuple[float, _Pick] | None:
        """Of these rows, the best that has had no replay."""
        for row in rows[np.argsort(-merit[rows], kind="stable")].tolist():
            key = rung.table.key(row)
            if key not in self._done and key not in self._assumed and (candidate := rung.candidate(row)):
                return float(merit[row]), _Pick(ladder, rung, row, candidate)
        return None
