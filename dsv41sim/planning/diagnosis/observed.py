"""From what was stated and measured to a case, with each measured figure beside the expected one."""

from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal

from dsv41sim.engines.metrics import Activity
from dsv41sim.errors import InputError
from dsv41sim.memory.startup import changed, runnable
from dsv41sim.planning.diagnosis.case import Case
from dsv41sim.queueing import predict
from dsv41sim.queueing.hits import routed_hit_tokens
from dsv41sim.readers.benchmarks.runs import Run
from dsv41sim.readers.metrics import Metrics
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.traffic import LOAD_FIELDS, with_traffic
from dsv41sim.spec.workload import load_workload, with_workload
from dsv41sim.timing import trust
from dsv41sim.timing.speculation import accept_length

# The normal range is this power of the 80% interval: 99% of servers, if errors are log-normal.
RANGE_POWER = 2
ACCEPTANCE_RANGE = 1.33  # of the usual tokens per step, either way
KV_RANGE = 1.25
PEAK_OVER_MEAN = 1.25  # of the batch, in a window that takes in the start and the end of a load
QUEUE_SHARE = 0.05  # of a request's time; a shorter wait is not worth a finding
FULL = 0.85  # of a limit: a mean this near it means that the limit is often met
PREEMPTED_SHARE = 0.02  # of requests
# Hits are lost if the tokens to compute grow by this share of themselves, and by this share of the prompt.
MISS_GROWTH, MISS_OF_INPUT = 0.5, 0.02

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
        if not (self.expected and self.low and self.high and self.measured):
            return 1
        if self.metric.endswith("_ms"):
            return self.measured / self.expected if self.measured > self.high else 1
        return self.expected / self.measured if self.measured < self.low else 1


@dataclass(frozen=True)
class Observed:
    case: Case
    comparisons: list[Comparison]
    limit: Limit | None  # that makes requests wait for a slot
    activity: Activity | None = None
    notes: tuple[str, ...] = ()

    def comparison(self, metric: str) -> Comparison | None:
        return next((each for each in self.comparisons if each.metric == metric), None)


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
        _compared(metric, measured, [case.figures[metric]], evidence.factor(metric) ** RANGE_POWER, run.label)
        for metric, measured in run.measured.items()
        if case.figures.get(metric, 0) > 0 and (metric != "input_tok_s" or "output_tok_s" not in run.measured)
    ]
    return replace(from_settings(case), comparisons=comparisons, notes=run.notes)


def measured_fields(given: Scenario, activity: Activity) -> dict[str, Any]:
    """The settings that the metrics state. They are those of the running server."""
    fields = Scenario.parse(activity.settings, "The metrics").set_fields()
    if given.draft_tokens:  # the metrics give a mean, which is lower where drafts are cut short
        fields.pop("draft_tokens", None)
    return fields


def with_measured_acceptance(case: Case, activity: Activity) -> Case:
    drafts = case.scenario.draft_tokens
    if not (drafts and activity.accept_length and case.memory.fits):
        return case
    return case.assuming(
        accept_length=min(max(activity.accept_length * case.median_acceptance, 1), drafts + 1)
    )


def with_measured_pool(case: Case, activity: Activity) -> Case:
    """With the KV pool that the server reports, in place of the predicted one."""
    memory = case.memory
    if not (activity.logged_kv_tokens and memory.logged_kv_tokens):
        return case
    pages_bytes = memory.kv_bytes - memory.pool.fixed_bytes
    missing_bytes = round(pages_bytes * (1 - activity.logged_kv_tokens / memory.logged_kv_tokens))
    fields = {"unexplained_bytes": (case.given.unexplained_bytes or 0) + missing_bytes}
    started = changed(case.given, case.deployment, fields)
    if not (started and started[1].fits):
        return case
    deployment = replace(started[0], notes=case.deployment.notes)
    return replace(case, given=case.given.model_copy(update=fields), deployment=deployment, memory=started[1])


def measured_case(given: Scenario, metrics: Metrics) -> Case:
    """One replica under the traffic that its metrics show."""
    activity, stated = metrics.activity, with_workload(given)
    input_tokens = max(round(activity.input_tokens or 1), 1)
    hit_rates = [activity.hit_rate or 0, (stated.cached_tokens or 0) / (stated.input_tokens or input_tokens)]
    if metrics.earlier and not stated.cached_tokens:
        hit_rates.append(metrics.earlier.hit_rate or 0)
    traffic = dict.fromkeys(LOAD_FIELDS) | {
        "input_tokens": input_tokens,
        "cached_tokens": round(input_tokens * min(max(hit_rates), 1)),
        "output_tokens": max(round(activity.output_tokens or 1), 1),
        "concurrency": 1,
        "lengths": given.lengths or "varied",
    }
    whole = stated_case(given.model_copy(update=measured_fields(given, activity) | traffic))
    replicas = whole.deployment.replicas
    case = stated_case(whole.given.model_copy(update={"n_gpus": whole.deployment.layout.gpus}))
    in_flight = max(case.deployment.ranks * _per_rank(activity)[1], 1)
    if given.concurrency and _is_idle(activity):  # the load came and went, and the user knows its peak
        in_flight = given.concurrency / replicas
    sessions = in_flight if case.sessions or case.possible_hit_tokens > input_tokens / 2 else 0
    if sessions and given.workload:  # by Little's law, the others are pausing
        sessions *= 1 + 1e3 * load_workload(given.workload).tool_s / latency_ms(activity)
    return replace(
        with_measured_acceptance(case, activity).assuming(concurrency=round(in_flight)),
        clients=in_flight,
        hit_tokens=min(activity.cached_tokens or 0, input_tokens),
        sessions=given.users / replicas if given.users else sessions,
    )


def from_metrics(stated: Case, given: Scenario, activity: Activity, knows_cap: bool) -> Observed:
    """`stated` is the `measured_case`, and `given` what the user said of it."""
    case, notes = with_measured_pool(stated, activity), []
    running = _per_rank(activity)[0]
    if not knows_cap and (cap := _evident_cap(activity, running)):
        started = changed(case.given, case.deployment, {"max_requests": cap})
        if started and started[1].fits:
            case = replace(case.assuming(max_requests=cap), deployment=started[0], memory=started[1])
            notes.append(f"Requests wait while {cap} run, so that is taken as the cap; --command states it.")
    limit = _limit(case, activity, running)
    if limit == "kv pool" or running > case.resident:
        case = replace(case, resident_scale=running / case.resident)
    comparisons = [*_times(case, activity), *_rates(case, given, activity)]
    if activity.logged_kv_tokens:
        expected = [stated.memory.logged_kv_tokens]
        comparisons.append(_compared("logged_kv_tokens", activity.logged_kv_tokens, expected, KV_RANGE))
    return Observed(case, comparisons, limit, activity, tuple(notes))


def latency_ms(activity: Activity) -> float:
    ttft_ms = activity.ttft_ms or (activity.queue_ms or 0) + (activity.prefill_ms or 0)
    return max(ttft_ms + _decode_ms(activity), 1e-3)


def queue_share(activity: Activity) -> float:
    """Of a request's time, the part that it waits to be scheduled."""
    if activity.queue_ms is not None:
        return min(activity.queue_ms / latency_ms(activity), 1)
    return sum(activity.waiting) / max(sum(activity.waiting) + sum(activity.running), 1)


def hit_floor(input_tokens: float, possible_tokens: float) -> float:
    """The fewest hits that do not count as lost."""
    return possible_tokens - max(MISS_GROWTH * (input_tokens - possible_tokens), MISS_OF_INPUT * input_tokens)


def _decode_ms(activity: Activity) -> float:
    return (activity.tpot_ms or 0) * max((activity.output_tokens or 1) - 1, 0)


def _per_rank(activity: Activity) -> tuple[float, float]:
    """Requests that run on a rank, and those in flight there.

    A scrape has no clock and its gauges show one instant. But by Little's law, requests in each phase are
    in proportion to the time spent in it, and the counters give the mean number that decode.
    """
    decode_ms = _decode_ms(activity)
    if activity.decode_batch and activity.decode_batch >= 1 and decode_ms:
        per_ms = activity.decode_batch / decode_ms
        return per_ms * (decode_ms + (activity.prefill_ms or 0)), per_ms * latency_ms(activity)
    running = fmean(activity.running or [0])
    return max(running, 1), running + fmean(activity.waiting or [0])


def _is_idle(activity: Activity) -> bool:
    return not any(activity.running)


def _pool_is_full(activity: Activity) -> bool:
    """Preemptions say so, or a pool without room for one more request like those in it."""
    usage, running = max(activity.kv_usage, default=0), max([*activity.running, 1])
    return usage * (1 + 1 / running) > 0.95 or activity.preemptions > PREEMPTED_SHARE * activity.requests


def _evident_cap(activity: Activity, running: float) -> int | None:
    """The number that runs all the time while others wait and the pool has room."""
    peak = max(activity.running, default=0) or round(running)
    steady = abs(running - peak) <= 0.1 * peak
    return int(peak) if steady and queue_share(activity) >= 0.25 and not _pool_is_full(activity) else None


def _limit(case: Case, activity: Activity, running: float) -> Limit | None:
    cap = case.deployment.scenario.max_requests
    if queue_share(activity) < QUEUE_SHARE:
        return "kv pool" if activity.preemptions > PREEMPTED_SHARE * activity.requests else None
    if running >= FULL * cap or max(activity.running, default=0) >= cap:
        return "request cap"
    # A prompt needs more room while it is prefilled, so a full pool runs fewer requests than it could hold.
    crowded = case.resident / 2 <= running and case.resident < _per_rank(activity)[1]
    return "kv pool" if crowded or _pool_is_full(activity) else None


def _times(case: Case, activity: Activity) -> list[Comparison]:
    """Metrics do not tell lasting traffic from a benchmark's waves, so the ranges take in both."""
    evidence = trust.evidence(case.deployment)
    peak = case.clients * (PEAK_OVER_MEAN if _is_idle(activity) else 1)
    waves = case.assuming(lengths="fixed", requests=round(max(activity.requests, peak)))
    cases = [case, replace(waves, clients=peak)]
    measured = {"ttft_mean_ms": activity.ttft_ms, "tpot_mean_ms": activity.tpot_ms}
    found = [
        _compared(name, value, [each.figures[name] for each in cases], evidence.factor(name) ** RANGE_POWER)
        for name, value in measured.items()
        if value and case.figures[name] > 0
    ]
    if activity.ttft_ms and activity.queue_ms is not None and activity.prefill_ms:
        front_ms = max(activity.ttft_ms - activity.queue_ms - activity.prefill_ms, 0)
        expected_ms = float(case.steps.host_ms(case.traffic["input_tokens"]).item())
        front = _compared("front_end_ms", front_ms, [expected_ms], evidence.factor("ttft_ms") ** RANGE_POWER)
        # The scheduler takes in requests between steps, and the three means are over unlike requests.
        step_ms = (activity.tpot_ms or 0) * (activity.accept_length or 1)
        slack_ms = step_ms + 0.5 * activity.prefill_ms + 0.15 * activity.queue_ms
        found.append(replace(front, low=0.01, high=(front.high or 0) + slack_ms))
    return found


def _rates(case: Case, given: Scenario, activity: Activity) -> list[Comparison]:
    scenario, found = case.deployment.scenario, []
    if scenario.draft_tokens and activity.accept_length:
        usual = given.accept_length or accept_length(scenario.draft_tokens, case.deployment.model.drafter)
        expected = [usual / case.median_acceptance]
        found.append(_compared("accept_length", activity.accept_length, expected, ACCEPTANCE_RANGE))
    tokens, possible = case.traffic["input_tokens"], case.possible_hit_tokens
    hits = Comparison("hit_rate", case.hit_tokens / tokens)
    if with_workload(given).cached_tokens or possible > case.hit_tokens + 1:
        hits = replace(
            hits, expected=possible / tokens, low=max(hit_floor(tokens, possible) / tokens, 0), high=1
        )
    return [*found, hits]


def _compared(
    metric: str, measured: float, expected: list[float], factor: float, source: str = "metrics"
) -> Comparison:
    return Comparison(metric, measured, expected[0], min(expected) / factor, max(expected) * factor, source)
