"""The search: every candidate of every GPU and engine, and the choice among them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from dsv41sim.engines.base import Deployment
from dsv41sim.errors import InputError
from dsv41sim.memory.budget import memory
from dsv41sim.memory.resolve import resolve
from dsv41sim.memory.startup import Started, runnable
from dsv41sim.planning.candidates import Candidates, Constraints, ReplicaTypes, SizedPool
from dsv41sim.planning.one_pool import one_pool_candidates
from dsv41sim.planning.space import Space, hardware, space
from dsv41sim.planning.split_pools import split_candidates
from dsv41sim.progress import tracked
from dsv41sim.queueing import predict
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.traffic import TRAFFIC_FIELDS
from dsv41sim.timing import trust

T = TypeVar("T")
FRONTIER_STEP = 0.95  # a dearer point of the frontier must cut TPOT to this share
TIE_TOKENS = 200  # of two candidates at one price, the first is the one that delivers this many sooner


@dataclass(frozen=True)
class Choice:
    pools: list[SizedPool]
    figures: dict[str, float]
    usd_per_hour: float
    evidence: trust.Evidence


def decoding(pools: Sequence[T]) -> T:
    """The pool that decodes: the only one, or the one after the prefill pool."""
    return pools[min(1, len(pools) - 1)]


@dataclass(frozen=True)
class Found:
    options: list[Choice]
    unproven: list[Choice]  # cheaper on paper than the best-evidenced option, but by less than their error
    frontier: list[Choice]
    nearest: Choice | None  # where there is no option
    binding: str | None  # the limit that it misses
    reason: str
    evaluated: int


def search(given: Scenario, longest_tokens: int, limits: Constraints, pools: str, count: int) -> Found:
    """`pools` is `one`, `split` or `any`; `given` has its traffic, whose tail is `longest_tokens`."""
    spaces = _spaces(given, longest_tokens, limits, pools)
    priced = [
        pair for each in tracked(spaces, "Timing deployments") for pair in _candidates(each, given, limits)
    ]
    if not priced:
        return _nothing_starts(spaces, limits)
    ranking = _Ranking(priced, limits)
    evaluated = sum(candidates.evaluated for candidates, _ in priced)
    sizes = {d.layout.gpus for each in spaces for pool in each.pools.values() for d, _ in pool}
    if limits.exact_gpus and not ranking.buildable.any() and all(limits.exact_gpus % size for size in sizes):
        return _nothing_starts(spaces, limits)
    if not ranking.meets.any():
        return ranking.nearest(evaluated)
    doubtful = ranking.doubtful()
    detail = 4 if given.gpu else 2  # with many GPUs to show, one line for each GPU and engine
    options = ranking.cheapest(ranking.meets & ~doubtful, count, detail)
    unproven = ranking.cheapest(doubtful, count, detail)
    return Found(options, unproven, ranking.frontier(), None, None, "", evaluated)


def _spaces(given: Scenario, longest_tokens: int, limits: Constraints, pools: str) -> list[Space]:
    # A burst has no steady flow from one pool to the next.
    split = pools != "one" and given.arrivals != "burst"
    roles: tuple[str, ...] = () if pools == "split" else ("both",)
    if split:
        roles += ("prefill", "decode")
    if not roles:
        raise InputError("Separate pools are planned for a steady load. Use closed or poisson arrivals.")
    asked = bool(given.gpu and given.engine) or given.engram == "disk"
    return [
        space(
            given.model_copy(update={"gpu": gpu, "engine": engine}),
            longest_tokens,
            roles,
            limits.max_gpus,
            asked,
        )
        for gpu, engine in tracked(hardware(given), "Starting deployments")
    ]


def _candidates(found: Space, given: Scenario, limits: Constraints) -> Iterator[tuple[Candidates, float]]:
    traffic, mode = predict.traffic_of(given), str(given.arrivals)
    by_role = {
        role: ReplicaTypes(started, traffic, limits.margin)
        for role, started in found.pools.items()
        if started
    }
    if not by_role:
        return
    first = next(iter(by_role.values())).deployments[0]
    price = first.usd_per_gpu_hour or 0.0
    if "both" in by_role and (candidates := one_pool_candidates(by_role["both"], mode, limits)):
        yield candidates, price
    if "prefill" in by_role and "decode" in by_role:
        apart = given.images and first.engine.vision_pools
        vision = ReplicaTypes([_vision_server(given, first)], traffic, limits.margin) if apart else None
        yield split_candidates(by_role["prefill"], by_role["decode"], vision, mode, limits), price


def _vision_server(given: Scenario, beside: Deployment) -> Started:
    alone = {"role": "vision", "tp": 1, "arrivals": "closed", "concurrency": 1, "request_rate": None}
    fields = given.model_dump(include={"model", "overrides", "usd_per_gpu_hour", *TRAFFIC_FIELDS})
    return runnable(Scenario(**fields | alone, gpu=beside.scenario.gpu, engine=beside.scenario.engine))


def _nothing_starts(spaces: list[Space], limits: Constraints) -> Found:
    failures = sum((each.failures for each in spaces), Counter[str]())
    refusals = sum((each.refusals for each in spaces), Counter[str]())
    started = any(pool for each in spaces for pool in each.pools.values())
    if refusals and not failures and not started:
        raise InputError(refusals.most_common(1)[0][0])
    if started and limits.exact_gpus:
        reason = f"No replica that starts divides {limits.exact_gpus} GPUs. Use max_gpus in place of n_gpus."
    else:
        cause = f" {next(reversed(failures))}" if failures else ""
        reason = (
            f"Nothing starts on {limits.max_gpus} GPUs or fewer.{cause} Allow more or larger GPUs; "
            "where host memory is the GPU's, try engram disk."
        )
    return Found([], [], [], None, "max_gpus", reason, 0)


class _Ranking:
    """All candidates as one table."""

    def __init__(self, priced: list[tuple[Candidates, float]], limits: Constraints) -> None:
        def column(name: str) -> Any:
            return np.concatenate([getattr(candidates, name) for candidates, _ in priced])

        self.limits = limits
        self.origins = [(candidates, i) for candidates, _ in priced for i in range(len(candidates.n_gpus))]
        self.usd = np.concatenate([candidates.n_gpus * price for candidates, price in priced]).round(6)
        self.level, self.ttft_ms, self.tpot_ms = (
            column("level"),
            column("held_ttft_ms"),
            column("held_tpot_ms"),
        )
        self.allowed = column("n_gpus") <= limits.max_gpus
        self.buildable = self.allowed & np.isfinite(self.ttft_ms)
        self.keeps_up = column("keeps_up") & self.allowed
        self.meets = self.keeps_up & (self.ttft_ms <= limits.ttft_ms) & (self.tpot_ms <= limits.tpot_ms)

    def choice(self, index: int) -> Choice:
        candidates, candidate = self.origins[index]
        pools, figures = candidates.build(candidate)
        timed = [pool for pool in pools if pool.deployment.scenario.role != "vision"]
        weakest = max(
            (trust.pool_evidence(pool.deployment) for pool in timed),
            key=lambda e: trust.LEVELS.index(e.level),
        )
        return Choice(pools, figures, self.usd[index].item(), weakest)

    def _by_price(self, among: Any) -> Any:
        order = np.lexsort((self.tpot_ms * TIE_TOKENS + self.ttft_ms, self.level, self.usd))
        return order[among[order]]

    def doubtful(self) -> Any:
        guess = self.level == trust.LEVELS.index("guess")
        known_usd = self.usd[self.meets & ~guess].min(initial=np.inf)
        error = trust.Evidence("guess", "").factor("output_tok_s")
        return self.meets & guess & (self.usd < known_usd) & (self.usd * error > known_usd)

    def cheapest(self, among: Any, count: int, detail: int) -> list[Choice]:
        """The best of each kind, told apart by the first `detail` of GPU, engine, role and layout."""
        found: dict[Any, Choice] = {}
        for index in self._by_price(among):
            candidates, candidate = self.origins[index]
            key = candidates.kind(candidate)[:detail]
            if key not in found:
                found[key] = self.choice(index)
            if len(found) == count:
                break
        return list(found.values())

    def frontier(self) -> list[Choice]:
        """Ever dearer and quicker candidates within the TTFT limit, whatever the TPOT limit."""
        among = np.flatnonzero(self.keeps_up & (self.ttft_ms <= self.limits.ttft_ms) & ~self.doubtful())
        order = among[np.lexsort((self.tpot_ms[among], self.usd[among]))]
        found: list[Choice] = []
        for index in order[np.diff(np.minimum.accumulate(self.tpot_ms[order]), prepend=np.inf) < 0]:
            choice = self.choice(index)
            if not found or choice.figures["tpot_ms"] < FRONTIER_STEP * found[-1].figures["tpot_ms"]:
                found.append(choice)
        return found

    def nearest(self, evaluated: int) -> Found:
        limits = self.limits
        if not self.keeps_up.any():
            count = "n_gpus" if limits.exact_gpus else "max_gpus"
            reason = (
                f"{limits.max_gpus} GPUs cannot keep up with this load and hold its cache. Raise {count}."
            )
            best = np.argmin(np.where(self.allowed, self.ttft_ms, np.inf))
            nearest = self.choice(int(best)) if self.buildable[best] else None
            return Found([], [], [], nearest, count, reason, evaluated)
        misses = {
            "max_ttft_ms": np.where(self.keeps_up, self.ttft_ms, 0) / limits.ttft_ms,
            "max_tpot_ms": self.tpot_ms / limits.tpot_ms,
        }
        best = np.lexsort((self.usd, np.where(self.keeps_up, np.maximum(*misses.values()), np.inf)))[0]
        binding = max(misses, key=lambda name: misses[name][best])
        held = {"max_ttft_ms": self.ttft_ms[best], "max_tpot_ms": self.tpot_ms[best]}
        needs = " and ".join(
            f"{name} {float(f'{held[name] * 1.005:.4g}'):.10g}" for name in held if misses[name][best] > 1
        )
        margin = ", its margin for error included" if limits.margin else ""
        reason = f"{binding} binds. Within {limits.max_gpus} GPUs the nearest option needs {needs}{margin}."
        return Found([], [], [], self.choice(int(best)), binding, reason, evaluated)


def pool_scenario(pool: SizedPool, drafts: int, longest_tokens: int) -> Scenario:
    """A pool as a scenario with every field set. All pools load the same drafter as the decode pool."""
    scenario = pool.deployment.scenario
    changes: dict[str, Any] = {"n_gpus": pool.replicas * pool.deployment.layout.gpus}
    if pool.batch is not None:
        changes["concurrency"] = pool.batch
    if scenario.role == "prefill":
        changes |= {"draft_tokens": drafts, "accept_length": None}
    deployment = resolve(scenario.model_copy(update=changes))
    # A request that the server cannot take should be refused, and not kill it.
    context, found = scenario.max_context, memory(deployment)
    while context > longest_tokens + 1 and not found.serves(context - 1):
        context = max(context // 2, longest_tokens + 1)
    return deployment.scenario.model_copy(update={"max_context": context})
