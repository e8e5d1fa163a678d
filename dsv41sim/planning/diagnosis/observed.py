"""From what was stated and measured to a case, with each measured figure beside the expected one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from dsv41sim.engines.metrics import Activity
from dsv41sim.errors import InputError
from dsv41sim.memory.startup import runnable
from dsv41sim.planning.diagnosis.case import Case
from dsv41sim.queueing import predict
from dsv41sim.queueing.hits import routed_hit_tokens
from dsv41sim.readers.benchmarks.runs import Run
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.traffic import with_traffic
from dsv41sim.spec.workload import load_workload, with_workload
from dsv41sim.timing import trust

# The normal range is this power of the 80% interval: 99% of servers, if errors are log-normal.
RANGE_POWER = 2
QUEUE_SHARE = 0.05  # of a request's time; a shorter wait is not worth a finding

Limit = Literal["request cap", "kv pool"]


@dataclass(frozen=True)
class Comparison:
    """A server that performs as it should measures from `low` to `high`. None where nothing is expected."""

    metric: str
    measured: float
    expected: float | None = None
    low: float | None = None
    high: float | None = None
    source: str = "metrics"  # or a benchmark run's label

    @property
    def shortfall(self) -> float:
        """How many times worse than expected it is; 1 within the range."""
        if self.low is None or self.high is None or not self.expected:
            return 1
        if self.metric.endswith("_ms"):
            return self.measured / self.expected if self.measured > self.high else 1
        return self.expected / max(self.measured, 1e-6) if self.measured < self.low else 1


@dataclass(frozen=True)
class Observed:
    case: Case
    comparisons: list[Comparison]
    limit: Limit | None  # that makes requests wait for a slot
    activity: Activity | None = None
    notes: tuple[str, ...] = ()

    def comparison(self, metric: str) -> Comparison | None:
        return next((each for each in self.comparisons if each.metric == metric), None)

    @property
    def front_excess_ms(self) -> float:
        """What a request loses before the scheduler, where that is out of range."""
        front = self.comparison("front_end_ms")
        return front.measured - (front.expected or 0) if front and front.shortfall > 1 else 0


def stated_case(given: Scenario) -> Case:
    """The server under the load that the scenario states."""
    given = with_workload(given)
    workload = load_workload(given.workload) if given.workload else None
    users, pause_s = given.users, workload.tool_s if workload else 0
    if users:
        given = given.model_copy(update={"users": None, "concurrency": users})
    given = with_traffic(given)
    deployment, memory = runnable(given)
    scenario, clients = deployment.scenario, given.concurrency or 0
    if scenario.role != "both":
        raise InputError(
            f"This is a {scenario.role} pool, and diagnose takes a server that both prefills and decodes. "
            "Use `simulate --command` for split pools."
        )
    hits = float(routed_hit_tokens(deployment, predict.traffic_of(scenario)))
    case = Case(
        given, deployment, memory, hits, given.cached_tokens or 0, clients, 0, pause_s if users else 0
    )
    if not (memory.fits and workload and workload.growth_tokens):
        return case
    case = replace(case, sessions=clients)
    if min(case.pool_room, case.tail_room) < 1:  # each prefix is evicted before its next turn
        return replace(case, hit_tokens=min(hits, workload.shared_tokens))
    return case


def from_settings(case: Case) -> Observed:
    """With nothing measured, the model says which limit the load meets."""
    waiting = 1 - case.figures["running_requests"] / case.figures["in_flight"]
    if not case.figures["saturated"] or waiting < QUEUE_SHARE:
        return Observed(case, [], None)
    return Observed(case, [], "request cap" if case.slots < case.resident else "kv pool")


def from_run(case: Case, run: Run) -> Observed:
    evidence = trust.evidence(case.deployment)
    comparisons = [
        compared(metric, measured, [case.figures[metric]], evidence.factor(metric) ** RANGE_POWER, run.label)
        for metric, measured in run.measured.items()
        if case.figures.get(metric, 0) > 0 and (metric != "input_tok_s" or "output_tok_s" not in run.measured)
    ]
    prompt = any(each.metric.startswith("ttft") and each.measured < (each.low or 0) for each in comparisons)
    limit = None if prompt else from_settings(case).limit  # first tokens that come early met no queue
    return Observed(case, comparisons, limit, notes=run.notes)


def compared(
    metric: str, measured: float, expected: Sequence[float], factor: float, source: str = "metrics"
) -> Comparison:
    return Comparison(metric, measured, expected[0], min(expected) / factor, max(expected) * factor, source)
