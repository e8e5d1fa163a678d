"""From a server's metrics to its case: the load that it bore, the limit that it met, and its figures."""

from dataclasses import replace
from statistics import fmean
from typing import Any

from dsv41sim.engines.metrics import Activity
from dsv41sim.errors import InputError
from dsv41sim.memory.startup import changed
from dsv41sim.planning.diagnosis.case import Case
from dsv41sim.planning.diagnosis.observed import (
    QUEUE_SHARE,
    RANGE_POWER,
    Comparison,
    Limit,
    Observed,
    compared,
    stated_case,
)
from dsv41sim.readers.metrics import Metrics
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.traffic import LOAD_FIELDS
from dsv41sim.spec.workload import load_workload, with_workload
from dsv41sim.timing import trust
from dsv41sim.timing.speculation import accept_length

ACCEPTANCE_RANGE = 1.33  # of the usual tokens per step, either way
KV_RANGE = 1.25
# The batch that requests meet, over the mean: in lasting traffic, and where a load came and went.
LASTING_PEAK, DRAINED_PEAK = 1.1, 1.25
FULL = 0.85  # of a limit: a mean this near it means that the limit is often met
PREEMPTED_SHARE = 0.02  # of requests
# Hits are lost if the tokens to compute grow by this share of themselves, and by this share of the prompt.
MISS_GROWTH, MISS_OF_INPUT = 0.5, 0.02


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


def with_known_load(given: Scenario, activity: Activity) -> Activity:
    """Where the counters do not give the batch, the gauges do, or else the user must."""
    if (given.pp or 1) > 1:  # a step then holds only a part of the running requests
        activity = replace(activity, decode_batch=None)
    if (activity.decode_batch and _decode_ms(activity)) or not _is_idle(activity):
        return activity
    if not given.concurrency:
        raise InputError(
            "The metrics do not show how many requests ran at once. Give --concurrency, "
            "or save the page while the server is busy."
        )
    ranks = (given.n_gpus or 0) // ((given.tp or 1) * (given.pp or 1)) or given.dp or 1
    waiting = queue_share(activity) * given.concurrency / ranks
    return replace(activity, running=[given.concurrency / ranks - waiting], waiting=[waiting])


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
        comparisons.append(compared("logged_kv_tokens", activity.logged_kv_tokens, expected, KV_RANGE))
    observed = Observed(case, comparisons, limit, activity, tuple(notes))
    return replace(observed, case=replace(case, fixed_share=observed.front_excess_ms / latency_ms(activity)))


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
    if activity.decode_batch and decode_ms:
        per_ms = max(activity.decode_batch, 1) * activity.busy_ranks / decode_ms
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
    on_busy_ranks = running / activity.busy_ranks
    if on_busy_ranks >= FULL * cap or max(activity.running, default=0) >= cap:
        return "request cap"
    # A prompt needs more room while it is prefilled, so a full pool runs fewer requests than it could hold.
    behind_prompts = running < case.resident / 2 and case.figures["prefill_share"] > 0.5
    crowded = case.resident < _per_rank(activity)[1] and not behind_prompts
    return "kv pool" if crowded or on_busy_ranks >= FULL * case.resident or _pool_is_full(activity) else None


def _times(case: Case, activity: Activity) -> list[Comparison]:
    """Metrics do not tell lasting traffic from a benchmark's waves, so the ranges take in both."""
    evidence = trust.evidence(case.deployment)
    # Where the load varies, most requests are in the larger batches.
    peak = case.clients * (DRAINED_PEAK if _is_idle(activity) else LASTING_PEAK) + 1
    waves = case.assuming(lengths="fixed", requests=round(max(activity.requests, peak)))
    cases = [case, replace(case, clients=peak), replace(waves, clients=peak)]
    measured = {"ttft_mean_ms": activity.ttft_ms, "tpot_mean_ms": activity.tpot_ms}
    found = [
        compared(name, value, [each.figures[name] for each in cases], evidence.factor(name) ** RANGE_POWER)
        for name, value in measured.items()
        if value and case.figures[name] > 0
    ]
    if activity.ttft_ms and activity.queue_ms is not None and activity.prefill_ms:
        front_ms = max(activity.ttft_ms - activity.queue_ms - activity.prefill_ms, 0)
        expected_ms = float(case.steps.host_ms(case.traffic["input_tokens"]).item())
        front = compared("front_end_ms", front_ms, [expected_ms], evidence.factor("ttft_ms") ** RANGE_POWER)
        # The scheduler takes in requests between steps, and the three means are over unlike requests.
        step_ms = (activity.tpot_ms or 0) * (activity.accept_length or 1)
        slack_ms = step_ms + 0.5 * activity.prefill_ms + 0.15 * activity.queue_ms
        slight_ms = min(activity.ttft_ms / 2, QUEUE_SHARE * latency_ms(activity))
        found.append(replace(front, low=0, high=max((front.high or 0) + slack_ms, slight_ms)))
    return found


def _rates(case: Case, given: Scenario, activity: Activity) -> list[Comparison]:
    scenario, found = case.deployment.scenario, []
    if scenario.draft_tokens and activity.accept_length:
        usual = given.accept_length or accept_length(scenario.draft_tokens, case.deployment.model.drafter)
        expected = [usual / case.median_acceptance]
        found.append(compared("accept_length", activity.accept_length, expected, ACCEPTANCE_RANGE))
    tokens, possible = case.traffic["input_tokens"], case.possible_hit_tokens
    hits = Comparison("hit_rate", case.hit_tokens / tokens)
    if with_workload(given).cached_tokens or possible > case.hit_tokens + 1:
        hits = replace(
            hits, expected=possible / tokens, low=max(hit_floor(tokens, possible) / tokens, 0), high=1
        )
    return [*found, hits]
