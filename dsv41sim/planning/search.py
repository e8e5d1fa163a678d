"""The search over GPUs, engines and pools: the headline, a cheaper guess, and the next best."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from itertools import product, starmap
from math import inf

import numpy as np

from dsv41sim.planning.candidates import Candidate
from dsv41sim.planning.goal import Goal
from dsv41sim.planning.headroom import Confirmed, confirmed
from dsv41sim.planning.ladder import Ladder
from dsv41sim.planning.no_plan import Shortfall, shortfall, too_long
from dsv41sim.planning.screen import OnePoolScreen
from dsv41sim.planning.sizing import SAFE_BET, Held, Sizer
from dsv41sim.planning.space import Space
from dsv41sim.planning.split_screen import SplitScreen
from dsv41sim.planning.trials import Trials
from dsv41sim.progress import tracked, working
from dsv41sim.simulation.workers import in_parallel

FRONTIER_SCALES = (2, 4)  # times the headline's GPUs, for what more speed costs
FRONTIER_STEP = 0.95  # a dearer point of the frontier must cut TPOT to this share


@dataclass(frozen=True)
class Found:
    options: list[Confirmed] = field(default_factory=list)
    unproven: list[Confirmed] = field(default_factory=list)
    quicker: list[Candidate] = field(default_factory=list)  # for the frontier, and not yet replayed
    shortfall: Shortfall | None = None
    evaluated: int = 0
    replays: int = 0


def search(
    goal: Goal,
    spaces: Sequence[Space],
    splits: Sequence[bool],
    top: int,
    compares: bool,
    executor: Executor | None,
) -> Found:
    """With `compares`, each GPU gets its best option, however dear."""
    if short := too_long(goal):
        return Found(shortfall=short)
    forms = [SplitScreen if split else OnePoolScreen for split in splits]
    ladders = [Ladder(form(space, guess)) for form, space, guess in product(forms, spaces, (False, True))]
    with working("Replaying candidates") as advance_to:
        trials = Trials(goal, executor, advance_to)
        try:
            found = _Search(ladders, trials).run(top, compares)
        finally:
            trials.cancel()
    return replace(found, evaluated=sum(each.evaluated for each in ladders), replays=trials.replays)


class _Search:
    def __init__(self, ladders: list[Ladder], trials: Trials) -> None:
        self.goal, self.ladders, self.trials, self.sizer = trials.goal, ladders, trials, Sizer(trials)
        self._finished: dict[tuple[Held, bool], Confirmed | None] = {}

    def run(self, top: int, compares: bool) -> Found:
        """Choose, and replay the chosen as `simulate` would. Any that fails there is struck off."""
        while True:
            for ladder in self.ladders:
                ladder.shown.clear()
            best = self._with_evidence_first(self.ladders) or self.sizer.against_the_odds(self.ladders)
            if best is None:
                return Found(shortfall=shortfall(self.goal, self.ladders, [*self.trials.done.values()]))
            options, unproven = self._beside(self._roomiest(best), top, compares)
            self.trials.cancel()
            done = self._finish([*options, *unproven])
            if None not in done:
                held = list(filter(None, done))
                return Found(held[: len(options)], held[len(options) :], self._quicker(options[0]))

    def _with_evidence_first(self, ladders: list[Ladder]) -> Held | None:
        return self._cheapest(ladders, guess=False) or self._cheapest(ladders, guess=True)

    def _cheapest(self, ladders: list[Ladder], guess: bool, below: float = inf) -> Held | None:
        """One pool is searched as if alone. It is the quicker to replay, and split pools must be cheaper."""
        best = None
        for split in (False, True):
            own = [each for each in ladders if (each.screen.split, each.screen.guess) == (split, guess)]
            best = self.sizer.cheapest(own, best.cost if best else below) or best
        return best

    def _roomiest(self, best: Held) -> Held:
        screen = best.ladder.screen
        alike = [
            each
            for each in self.ladders
            if (each.screen.split, each.screen.guess) == (screen.split, screen.guess)
        ]
        return self.sizer.roomier(best, alike)

    def _beside(self, best: Held, top: int, compares: bool) -> tuple[list[Held], list[Held]]:
        """The options, and the guesses that are cheaper than the best with evidence."""
        is_guess, found = best.ladder.screen.guess, [best]
        if not is_guess:
            found += filter(None, [self._cheapest(self.ladders, guess=True, below=best.cost)])

        def of_other_gpus(ladders: list[Ladder]) -> list[Ladder]:
            return [each for each in ladders if _gpu(each) not in {_gpu(held.ladder) for held in found}]

        for name in dict.fromkeys(map(_gpu, of_other_gpus(self.ladders))) if compares else ():
            found += filter(None, [self._with_evidence_first([e for e in self.ladders if _gpu(e) == name])])
        unproven = [held for held in found if held.ladder.screen.guess > is_guess and held.cost < best.cost]
        alike = [each for each in self.ladders if each.screen.guess == is_guess]
        while len(found) - len(unproven) < top:
            for each in found:
                each.ladder.shown.add(each.shape)
            held = self.sizer.cheapest(of_other_gpus(alike), bar=SAFE_BET)
            if not (held := held or self.sizer.cheapest(alike, bar=SAFE_BET)):
                break
            found.append(held)
        shown = (held for held in found if held not in unproven)
        options = sorted(shown, key=lambda held: (held.cost, held is not best, held.rank))
        return options[:top], sorted(unproven, key=lambda held: held.rank)

    def _finish(self, chosen: list[Held]) -> list[Confirmed | None]:
        keys = [(held, held is chosen[0]) for held in chosen]
        new = [key for key in keys if key not in self._finished]
        calls = [(self.goal, h.trial.candidate, first, True, h.trial.verdict.replay) for h, first in new]
        executor = self.trials.executor
        results = in_parallel(executor, confirmed, calls) if executor else starmap(confirmed, calls)
        for key, result in zip(new, tracked(results, "Finding headroom", len(calls)), strict=True):
            self._finished[key] = result
            if result is None:
                self.sizer.strike_off(key[0])
        return [self._finished[key] for key in keys]

    def _quicker(self, best: Held) -> list[Candidate]:
        """Larger fleets of replicas no wider than the best's whole fleet, with the lowest expected TPOT."""
        goal, ladder, candidate = self.goal, best.ladder, best.trial.candidate
        if goal.given.n_gpus or goal.spare_nodes or goal.recorded is not None:
            return []
        found: list[Candidate] = []
        for number in sorted({ladder.under(scale * best.cost + 1e-6) - 1 for scale in FRONTIER_SCALES}):
            if ladder.costs[number] > best.cost and (rung := ladder.rung_of(number, candidate.n_gpus)):
                within = rung.open & (rung.table.strain.max(axis=1) <= max(1, *candidate.strain))
                row = int(np.where(within, rung.table.tpot_ms, inf).argmin())
                found += filter(None, [rung.candidate(row) if within[row] else None])
        return found


def _gpu(ladder: Ladder) -> str:
    return ladder.screen.space.gpu.name
