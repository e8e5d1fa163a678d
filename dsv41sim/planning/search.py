"""The search over GPUs, engines and pools: the headline, a cheaper guess, and the next best."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from itertools import count, product, starmap
from math import inf

import numpy as np

from dsv41sim.planning.candidates import Candidate, shape
from dsv41sim.planning.goal import Goal
from dsv41sim.planning.headroom import Confirmed, confirmed
from dsv41sim.planning.no_plan import Shortfall, shortfall, too_long
from dsv41sim.planning.screen import OnePoolScreen
from dsv41sim.planning.sizing import Held, Sizer
from dsv41sim.planning.space import Space
from dsv41sim.planning.split_screen import SplitScreen
from dsv41sim.planning.tune import provisioned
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
    replays = count(1)
    with working("Replaying candidates") as advance_to:
        sizers = [
            Sizer((SplitScreen if split else OnePoolScreen)(space, guess), lambda: advance_to(next(replays)))
            for split, space, guess in product(splits, spaces, (False, True))
        ]
        found = _Search(goal, sizers, executor).run(top, compares)
    return replace(found, evaluated=sum(each.screen.evaluated for each in sizers), replays=next(replays) - 1)


class _Search:
    def __init__(self, goal: Goal, sizers: list[Sizer], executor: Executor | None) -> None:
        self.goal, self.sizers, self.executor = goal, sizers, executor
        self._finished: dict[tuple[Sizer, object, bool], Confirmed | None] = {}

    def run(self, top: int, compares: bool) -> Found:
        """Choose, and replay the chosen as `simulate` would. Any that fails there is struck off."""
        while True:
            for sizer in self.sizers:
                sizer.shown.clear()
            best = self._with_evidence_first(self.sizers) or self._against_the_odds()
            if best is None:
                return Found(shortfall=shortfall(self.goal, self.sizers))
            options, unproven = self._beside(best, top, compares)
            done = self._finish([*options, *unproven])
            if None not in done:
                held = list(filter(None, done))
                return Found(held[: len(options)], held[len(options) :], self._quicker(options[0]))

    def _with_evidence_first(self, sizers: list[Sizer]) -> Held | None:
        known, guesses = ([each for each in sizers if each.screen.guess == guess] for guess in (False, True))
        return _cheapest(known) or _cheapest(guesses)

    def _against_the_odds(self) -> Held | None:
        """Where the closed form allows nothing, its nearest miss still gets a replay."""
        misses = [(candidate, sizer) for sizer in self.sizers if (candidate := sizer.nearest())]
        for candidate, sizer in sorted(misses, key=lambda pair: max(pair[0].strain))[:2]:
            trial = sizer.trial(candidate, sizer.rungs[-1])
            if trial and trial.verdict.holds and candidate.keeps_sessions:
                sizer.tolerance = max(sizer.tolerance, max(candidate.strain))
                return sizer.cheapest(sizer.rungs, sizer.rungs[-1]) or sizer.held(trial, sizer.rungs[-1])
        return None

    def _beside(self, best: Held, top: int, compares: bool) -> tuple[list[Held], list[Held]]:
        """The options, and the guesses that are cheaper than the best with evidence."""
        is_guess, found = best.sizer.screen.guess, [best]
        if not is_guess and (guess := _cheapest([s for s in self.sizers if s.screen.guess], best.cost)):
            found.append(guess)

        gpus = list(dict.fromkeys(sizer.screen.space.gpu.name for sizer in self.sizers))

        def gpus_left() -> list[str]:
            shown = {held.sizer.screen.space.gpu.name for held in found}
            return [name for name in gpus if name not in shown]

        for name in gpus_left() if compares else ():
            own = [sizer for sizer in self.sizers if sizer.screen.space.gpu.name == name]
            found += filter(None, [self._with_evidence_first(own)])
        unproven = [held for held in found if held.sizer.screen.guess > is_guess and held.cost < best.cost]
        alike = [sizer for sizer in self.sizers if sizer.screen.guess == is_guess]
        while len(found) - len(unproven) < top:
            for each in found:
                each.sizer.shown.add(shape(each.trial.candidate.decoding.deployment))
            others = [sizer for sizer in alike if sizer.screen.space.gpu.name in gpus_left()]
            if not (likeliest := _likeliest(others, inf, best.cost) or _likeliest(alike, inf, best.cost)):
                break
            sizer, rung = likeliest
            rungs = sizer.rungs[len(sizer.under(best.cost)) :]  # the cheaper ones have had their chance
            if rungs and (held := sizer.cheapest(rungs, max(rung, rungs[0]))):
                found.append(held)
            else:
                alike.remove(sizer)
        options = sorted((held for held in found if held not in unproven), key=lambda held: held.rank)
        return options[:top], sorted(unproven, key=lambda held: held.rank)

    def _finish(self, chosen: list[Held]) -> list[Confirmed | None]:
        keys = [(held.sizer, held.trial.candidate.key, held is chosen[0]) for held in chosen]
        new = {key: held for key, held in zip(keys, chosen, strict=True) if key not in self._finished}
        calls = [(self.goal, held.trial.candidate, in_full, True) for (*_, in_full), held in new.items()]
        results = in_parallel(self.executor, confirmed, calls) if self.executor else starmap(confirmed, calls)
        for key, result in zip(new, tracked(results, "Finding headroom", len(calls)), strict=True):
            self._finished[key] = result
            if result is None:
                new[key].sizer.strike_off(new[key].trial)
        return [self._finished[key] for key in keys]

    def _quicker(self, best: Held) -> list[Candidate]:
        """Larger fleets of replicas no wider than the best's whole fleet, with the lowest expected TPOT."""
        goal, sizer, candidate = self.goal, best.sizer, best.trial.candidate
        if goal.given.n_gpus or goal.spare_nodes or goal.recorded is not None:
            return []
        found = []
        rungs = {sizer.under(scale * best.cost + 1e-6)[-1] for scale in FRONTIER_SCALES}
        for rung in sorted(rungs - {best.rung}):
            table = sizer.screen.table(*sizer.size(rung), widest=candidate.n_gpus)
            within = (table.strain.max(axis=1) <= max(1, *candidate.strain)) & (table.cache <= 1)
            if within.any():
                row = int(np.where(within, table.tpot_ms, inf).argmin())
                larger = provisioned(goal, sizer.screen.candidate(table, row, goal.load))
                if sizer.fits(larger, rung):
                    found.append(larger)
        return found


def _likeliest(sizers: list[Sizer], cost: float, floor: float = -inf) -> tuple[Sizer, int] | None:
    """The cheapest under `cost` by the closed form, and its rung. The first to reach `floor` will do."""
    found = None
    for sizer in sizers:
        if cost > floor and (rung := sizer.guess(sizer.under(cost))) is not None:
            found, cost = (sizer, rung), sizer.cost(rung)
    return found


def _cheapest(sizers: list[Sizer], cost: float = inf) -> Held | None:
    """The likeliest is sized first. Each other then needs to be tried only just under the best so far."""
    best = None
    one_pool = [sizer for sizer in sizers if not sizer.screen.split]  # the quicker to size
    first, start = _likeliest(one_pool, cost) or _likeliest(sizers, cost) or (None, None)
    for sizer in sorted(sizers, key=lambda each: each is not first):
        rungs = sizer.under(cost)
        rung = start if sizer is first and start is not None else rungs.stop - 1
        if rungs and (held := sizer.cheapest(rungs, rung)):
            best, cost = held, held.cost
    return best
