"""The figures that `plan` returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from dsv41sim.planning import prices
from dsv41sim.planning.bills import Purchase
from dsv41sim.planning.fleet import Node
from dsv41sim.planning.headroom import Headroom
from dsv41sim.planning.spares import Failover
from dsv41sim.report.result import Result
from dsv41sim.report.results.simulate import Simulation
from dsv41sim.simulation.cache.tiers import CacheTiers
from dsv41sim.simulation.deployment_file import PLAN_VERSION
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.slo import Slo
from dsv41sim.timing import trust


@dataclass(frozen=True)
class Option:
    """The figures are those of `replay`, scaled to the whole fleet. Latencies are medians."""

    label: str
    pools: list[Scenario]
    tiers: CacheTiers
    load: dict[str, float]  # that it was planned for: concurrency, users or request_rate
    n_gpus: int
    nodes: list[Node]
    usd_per_hour: float | None  # of those machines, idle GPUs included
    usd_per_month: float | None
    ttft_ms: float
    tpot_ms: float
    output_tok_s: float
    requests_s: float
    all_in_usd_per_million_output: float | None  # the whole bill over the output tokens
    intervals: dict[str, tuple[float, float]]
    evidence: trust.Evidence
    calibration: str | None  # whether the user's calibration file covers it
    replay: Simulation
    replayed_share: float  # of the fleet and the load; a large fleet is replayed in part
    headroom: Headroom | None  # of options and unproven ones; with any spare nodes down
    failover: Failover | None  # the replay in which the spare nodes fail
    commands: list[str]  # one for each pool; run it once for each replica


_REPLAYED_WHEN_READ: Any = cached_property(lambda plan: plan._replay_frontier())


@dataclass(frozen=True)
class PlanFigures(Result):
    version: int = field(default=PLAN_VERSION, kw_only=True)
    evaluated: int  # by the closed form
    replays: int
    options: list[Option]
    unproven: list[Option]  # guesses that are cheaper than the best option with evidence
    # Each dearer than the last, and quicker for each user.
    frontier: list[Option] = field(init=False, default=_REPLAYED_WHEN_READ)
    nearest: Option | None  # where nothing meets the limits
    binding: str | None
    reason: str
    not_searched: list[str]
    api: prices.ApiBill | None  # at DeepSeek's prices, if the given load lasted all day
    purchase: Purchase | None  # of the first option
    nearest_run: trust.NearestRun | None
    limits: dict[str, Any]
    ranked_by: str  # usd_per_hour; or requests_s, where the GPUs were given and the load was not
    rejected_share: float  # of the requests, which are longer than a stated or the model's max_context
    scenario: Scenario
    trace: str | None
    notes: list[str]  # on how the trace was read, and on shortlisted GPUs with no option
    script: str  # starts every server of the first option, and its router
    files: list[str] = field(default_factory=list, kw_only=True)  # that `deploy` wrote
    _slo: Slo
    _replay_frontier: Callable[[], list[Option]] = field(compare=False)

    @property
    def ok(self) -> bool:
        return bool(self.options)

    def records(self) -> Sequence[Any]:
        return self.options
