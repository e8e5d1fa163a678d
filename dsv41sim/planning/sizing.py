"""The cheapest deployment of one screen that holds: up or down from a first guess, by replays."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

import numpy as np

from dsv41sim.errors import InputError
from dsv41sim.planning import tune
from dsv41sim.planning.candidates import Candidate, Shape
from dsv41sim.planning.confirm import Cause, ReplayVerdict, confirm, replayed_share
from dsv41sim.planning.fleet import PART_NODE_GPUS
from dsv41sim.planning.screen import Screen
from dsv41sim.timing.trust import LEVELS

# Where the load is sought, rungs are rates that fall by this step from the highest.
HIGHEST_RATE, RATE_STEP, RATE_RUNGS = 1e5, 1.03, 620
FIRST_STEP = 0.06  # of the GPUs or the load; each further step is twice the last
# A candidate gets a replay if the closed form has it within this of its limits, at this share of the load.
TOLERANCE, RELIEF = 1.08, 0.88
COMFORT = 0.6  # of candidates with no more strain than this, the quickest is the best
ATTEMPTS = 4  # candidates replayed on one rung, at the most
MOST_CLIENTS = 15_000  # of one replay
REMEDIES = 2  # for one candidate
# After a failure, the corrected strain up to which a like candidate is tried; and, once, another layout.
PROMISING, WORTH_A_LOOK = 1.015, 1.15


class Replayed(NamedTuple):
    candidate: Candidate
    verdict: ReplayVerdict


class Sizer:
    """Rungs go from cheap to dear: more GPUs under the load or, where the GPUs are given, less load."""

    def __init__(self, screen: Screen, on_replay: Callable[[], None]) -> None:
        self.screen, self.goal, self._on_replay = screen, screen.goal, on_replay
        self.trials: dict[object, Replayed] = {}
        self.shown: set[Shape] = set()  # layouts that are left out, since an option has them
        self.tolerance = TOLERANCE
        node = self.goal.given.gpus_per_node or screen.space.gpu.node_gpus
        parts = [] if self.goal.given.gpus_per_node else [gpus for gpus in PART_NODE_GPUS if gpus < node]
        self._machines = [*parts, node]  # the sizes on offer
        last = bisect_left(range(self.goal.max_gpus), self.goal.max_gpus, key=self._rented_gpus)
        self.rungs = range(last if self.goal.given.n_gpus else 0, last + 1)
        if self.goal.seeks_load:
            self.rungs = range(RATE_RUNGS)
        self._most_rented = self._rented_gpus(last)

    def _rented_gpus(self, rung: int) -> int:
        """Whole nodes, and one more machine."""
        nodes, last = divmod(rung, len(self._machines))
        return nodes * self._machines[-1] + self._machines[last]

    def size(self, rung: int) -> tuple[int, float]:
        """GPUs and load."""
        if self.goal.seeks_load:
            return self.goal.max_gpus, float(f"{HIGHEST_RATE / RATE_STEP**rung:.3g}")
        return min(self._rented_gpus(rung), self.goal.max_gpus), self.goal.load

    def cost(self, rung: int) -> float:
        """What options are ranked by. Without a price it is the GPUs."""
        if self.goal.seeks_load:
            return -self.size(rung)[1]
        price = self.goal.given.usd_per_gpu_hour or self.screen.space.gpu.usd_per_hour or 1
        gpus, pools = self._rented_gpus(rung), 2 if self.screen.split else 1
        return round(price * (gpus + self.goal.spare_nodes * pools * min(gpus, self._machines[-1])), 6)

    def under(self, cost: float) -> range:
        """The rungs that cost less."""
        return self.rungs[: bisect_left(self.rungs, cost, key=self.cost)]

    def guess(self, rungs: range) -> int | None:
        """The first rung on which the closed form holds. Large replicas are timed only if small ones fail."""

        def passes(rung: int) -> bool:
            return self.screen.least_strain(*self.size(rung), self.shown) <= 1

        low = 0
        while low < len(rungs):
            high = len(rungs) if self.goal.seeks_load else min(2 * low or 1, len(rungs))
            if passes(rungs[high - 1]):
                return rungs[bisect_left(rungs, True, low, high - 1, key=passes)]
            low = high
        return None

    def cheapest(self, rungs: range, start: int) -> "Held | None":
        """Steps that double, from `start` until the verdict changes; then halving."""
        failed, held, best = rungs.start - 1, rungs.stop, None
        rung, step, verdicts = start, FIRST_STEP, set()
        while held - failed > 1:
            found = self.attempt(rung)
            verdicts.add(found is None)
            if found:
                best = self.held(found, rung)
                held = best.rung
            else:
                failed = rung
            stride = max(1, round(step * (1 / (RATE_STEP - 1) if self.goal.seeks_load else rung + 1)))
            rung = (failed + held) // 2 if len(verdicts) == 2 else held - stride if found else failed + stride
            rung, step = min(max(rung, failed + 1), held - 1), 2 * step
        return best

    def held(self, trial: Replayed, rung: int) -> "Held":
        """On the rung that its machines cost, which may be below the one that it was found on."""
        if not self.goal.given.n_gpus:
            rung = bisect_left(range(rung), trial.candidate.fleet().billed_gpus, key=self._rented_gpus)
        return Held(self, trial, rung)

    def attempt(self, rung: int) -> Replayed | None:
        """The likeliest candidates in turn. Each failure corrects the closed form for those that remain."""
        gpus, load = self.size(rung)
        table, relieved = (self.screen.table(gpus, share * load, self.shown) for share in (1, RELIEF))
        if relieved.strain.shape != table.strain.shape:  # a vision pool changes size with the load
            relieved = table
        untried = (relieved.strain.max(axis=1) <= self.tolerance) & (table.cache <= 1)
        if not untried.any():
            return None
        strain, layouts = table.strain.copy(), self.screen.layouts(table)
        count, tried = 0, np.zeros_like(untried)
        while count < ATTEMPTS:
            worst = strain.max(axis=1)
            if count:
                untried &= worst <= np.where(tried | (count > 1), PROMISING, WORTH_A_LOOK)
            if not untried.any():
                return None
            order = np.maximum(worst, COMFORT) + 1e-3 * (strain.sum(axis=1) + np.log(table.tpot_ms))
            row = int(np.where(untried, order, inf).argmin())
            untried[row] = False
            if not (trial := self.trial(self.screen.candidate(table, row, load), rung)):
                continue
            if trial.verdict.holds:
                return trial
            seen = np.array(trial.verdict.strain[:2]) / np.maximum(table.strain[row, :2], 1e-9)
            seen = np.where(table.strain[row, :2] > 0, seen, 1)
            tried |= layouts == layouts[row]
            weight = np.where(layouts == layouts[row], 1, 0.5)[:, None]
            corrected = table.strain[:, :2] * seen**weight
            strain[:, :2] = np.maximum(strain[:, :2], corrected) if count else corrected
            if trial.verdict.cause in ("throughput", "context"):
                strain[:, 2] *= (WORTH_A_LOOK / max(table.strain[row, 2], 0.1)) ** weight[:, 0]
            count += 1
        return None

    def trial(self, screened: Candidate, rung: int) -> Replayed | None:
        """Its replay, and others after a change to what bound it. None if it cannot have one on this rung."""
        goal = self.goal
        if screened.key not in self.trials:
            if (
                goal.is_closed
                and screened.load * replayed_share(goal, screened, screened.load) > MOST_CLIENTS
            ):
                return None
            candidate: Candidate | None = tune.provisioned(goal, screened)
            for _ in range(1 + REMEDIES):
                if candidate is None or not self.fits(candidate, rung):
                    break
                verdict = confirm(goal, candidate, candidate.load, goal.margin(candidate.evidence))
                self.trials[screened.key] = Replayed(candidate, verdict)
                self._on_replay()
                candidate = None if verdict.holds else tune.remedy(goal, candidate, verdict)
        if screened.key not in self.trials or not self.fits(self.trials[screened.key].candidate, rung):
            return None
        found = self.trials[screened.key]
        if found.verdict.holds:  # the closed form is too gloomy here, so more is worth a replay
            self.tolerance = max(self.tolerance, TOLERANCE * min(max(screened.strain), 2))
        return found

    def fits(self, candidate: Candidate, rung: int) -> bool:
        """Whether the rung's machines have room for its replicas, and the RAM."""
        rented = self._most_rented if self.goal.seeks_load else self._rented_gpus(rung)
        try:
            return candidate.fleet().billed_gpus <= rented
        except InputError:
            return False

    def strike_off(self, trial: Replayed) -> None:
        """It failed a longer replay."""
        cause: Cause = "ttft" if trial.verdict.strain.ttft >= trial.verdict.strain.tpot else "tpot"
        self.trials[trial.candidate.key] = Replayed(trial.candidate, replace(trial.verdict, cause=cause))

    def nearest(self) -> Candidate | None:
        """What the closed form puts closest to the limits on the dearest rung."""
        gpus, load = self.size(self.rungs[-1])
        table = self.screen.table(gpus, load)
        if not len(table.cache):
            return None
        worst = np.maximum(table.strain.max(axis=1), 1e3 * table.cache * (table.cache > 1))
        return self.screen.candidate(table, int(worst.argmin()), load)


@dataclass(frozen=True, eq=False)
class Held:
    sizer: Sizer
    trial: Replayed
    rung: int

    @property
    def cost(self) -> float:
        return self.sizer.cost(self.rung)

    @property
    def rank(self) -> tuple[float, ...]:
        """Of two at one price: the better known, the further from its limits, and then the quicker."""
        candidate = self.trial.candidate
        strain = max(*self.trial.verdict.strain[:2], candidate.strain.throughput, COMFORT)
        return self.cost, LEVELS.index(candidate.evidence.level), strain, candidate.tpot_ms
