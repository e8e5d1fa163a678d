"""What holds a server back. Each cause is weighed by the speed-up that its removal would give."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf

from dsv41sim.memory.budget import SAFE_HEADROOM
from dsv41sim.planning.diagnosis.case import Case
from dsv41sim.planning.diagnosis.changes import Trial
from dsv41sim.planning.diagnosis.measured import hit_floor, latency_ms, queue_share
from dsv41sim.planning.diagnosis.observed import Comparison, Observed
from dsv41sim.queueing.hits import scattering_ranks

WORTH_A_FINDING = 1.15  # the speed-up from a setting, where nothing else shows that it binds
PREFILL_QUEUE_SHARE = 0.25  # of a request's time, spent behind other prompts
BUSY_WITH_PROMPTS = 0.4  # of the GPUs' time; less than this makes no such queue
_TIMES = {"ttft": "TTFT", "tpot": "TPOT", "step": "A step", "output": "Throughput", "input": "Throughput"}


@dataclass(frozen=True)
class Finding:
    cause: str  # request cap, kv pool, lost prefixes, prefill, acceptance, host, unexplained or start-up
    text: str
    speedup: float | None  # of a whole request, were the cause gone


def findings(observed: Observed, trials: Sequence[Trial]) -> list[Finding]:
    """The costliest first."""
    best = {trial.cause: trial for trial in reversed(trials)}
    lost = list(_lost_prefixes(observed.case))
    found = [
        *_limit(observed, best.get(observed.limit or "")),
        *lost,
        *_acceptance(observed),
        *_host(observed, best.get("host")),
        *_unexplained(observed),
    ]
    prefill = list(_prefill(observed, best.get("prefill")))
    found += [] if lost else prefill  # lost prefixes are prefill's work, and are the thing to mend
    return sorted(found, key=lambda finding: -(finding.speedup or inf))


def _limit(observed: Observed, raised: Trial | None) -> Iterator[Finding]:
    case, activity = observed.case, observed.activity
    if observed.limit is None:
        return
    cap, wanted = case.deployment.scenario.max_requests, case.figures["in_flight"] / case.deployment.ranks
    each = " on each rank" if case.deployment.ranks > 1 else ""
    load = "too few for the rate" if case.falls_behind else f"of {wanted:,.0f} in flight"
    if observed.limit == "request cap":
        text = f"max_requests admits {cap:,}{each}, {load}."
    else:
        text = f"The pool holds about {case.resident:,.0f} requests{each}, {load}."
    if activity and activity.queue_ms:
        text += f" They wait {activity.queue_ms / 1e3:,.2f} s."
    if activity and activity.preemptions:
        text += f" Preemptions: {activity.preemptions:,.0f}."
    unlimited = replace(case, max_running=max(2 * wanted, cap))
    yield Finding(observed.limit, text, max(case.speedup(unlimited), raised.speedup if raised else 1))


def _lost_prefixes(case: Case) -> Iterator[Finding]:
    tokens, possible = case.traffic["input_tokens"], case.possible_hit_tokens
    if case.hit_tokens >= hit_floor(tokens, possible):
        return
    sessions = f"{case.sessions:,.0f} sessions"
    reasons = {
        "Prefix caching is off.": case.scenario.prefix_caching is False,
        "Turns go to any rank, whichever holds their prefix.": scattering_ranks(case.deployment) > 1,
        f"The window tails are too few for {sessions}.": case.tail_room < min(case.pool_room, SAFE_HEADROOM),
        f"The pool is too small to keep {sessions}.": case.pool_room < SAFE_HEADROOM,
        "No setting explains it: look for a prompt whose start changes, or a load balancer.": True,
    }
    why = next(reason for reason, applies in reasons.items() if applies)
    text = f"{case.hit_tokens / tokens:.0%} of prompt tokens hit, where {possible / tokens:.0%} could. {why}"
    yield Finding("lost prefixes", text, case.speedup(replace(case, hit_tokens=possible)))


def _acceptance(observed: Observed) -> Iterator[Finding]:
    case, length = observed.case, observed.comparison("accept_length")
    if length and length.shortfall > 1:
        text = (
            f"A step of {case.scenario.draft_tokens} drafts yields {length.measured:.2f} tokens, "
            f"where {length.expected:.2f} is usual."
        )
        usual = case.assuming(accept_length=length.shortfall * length.measured * case.median_acceptance)
        yield Finding("acceptance", text, case.speedup(usual))


def _host(observed: Observed, graphs: Trial | None) -> Iterator[Finding]:
    case, activity = observed.case, observed.activity
    if graphs and graphs.speedup >= WORTH_A_FINDING:
        state = "too small for the batch" if case.scenario.max_graph_tokens else "off"
        yield Finding("host", f"CUDA graphs are {state}, so the GPU waits for launches.", graphs.speedup)
    if activity and (excess_ms := observed.front_excess_ms):
        exporter = case.deployment.engine.metrics
        more = f", or raise {exporter.tokenisers_flag}" if exporter else ""
        text = f"Requests take {excess_ms:,.0f} ms too long to reach the scheduler. Free CPU cores{more}."
        yield Finding("host", text, _without(excess_ms, latency_ms(activity)))


def _prefill(observed: Observed, chunk: Trial | None) -> Iterator[Finding]:
    case, activity = observed.case, observed.activity
    text = f"Prompts take {case.figures['prefill_share']:.0%} of the GPUs' time"
    if chunk and chunk.speedup >= WORTH_A_FINDING:
        yield Finding("prefill", f"{text}, in chunks of {case.scenario.max_batched_tokens:,}.", chunk.speedup)
    elif observed.limit is None and case.traffic["output_tokens"] > 1:  # else prompts are all its work
        alone = replace(case.assuming(arrivals="closed", requests=None), clients=1, pause_s=0)
        waits = (case.figures["ttft_mean_ms"] - alone.figures["ttft_mean_ms"]) / case.figures["latency_ms"]
        share = queue_share(activity) if activity else waits
        if share < PREFILL_QUEUE_SHARE or case.scenario.arrivals == "burst":
            return
        if case.figures["prefill_share"] >= BUSY_WITH_PROMPTS:
            text += f", and a request spends {share:.0%} of its own behind others' prompts."
            yield Finding("prefill", text, _without(share, 1))
        elif activity:
            text = f"Requests queue for {share:.0%} of their time, though no limit is met on average."
            yield Finding("unexplained", f"{text} Look for bursts, or a lower cap.", _without(share, 1))


def _unexplained(observed: Observed) -> Iterator[Finding]:
    """Times that stay out of range once the settings, the load, the hits and the acceptance are counted."""
    gaps = [each for each in observed.comparisons if each.metric.partition("_")[0] in _TIMES]
    gaps = [_past_front_end(each, observed) for each in gaps]
    if not (gaps := [each for each in gaps if each.shortfall > 1]):
        return
    parts = [
        f"{_TIMES[each.metric.partition('_')[0]]} is {each.shortfall:.1f} times worse than expected"
        for each in gaps
    ]
    hint = "Check the GPU and layout given, clocks, links, and other work on the host."
    if observed.activity is None:
        hint = "--metrics would show queues, hits and acceptance."
    ttft_share = observed.case.figures["ttft_mean_ms"] / observed.case.figures["latency_ms"]
    if activity := observed.activity:  # a queue is as slow as the steps that drain it
        ttft_share = (activity.ttft_ms or 0) / latency_ms(activity)
    shares = {"ttft": ttft_share, "tpot": 1 - ttft_share + (queue_share(activity) if activity else 0)}
    speedup = max(1 + (each.shortfall - 1) * shares.get(each.metric[:4], 1) for each in gaps)
    yield Finding("unexplained", f"{'; '.join(parts)}. {hint}", speedup)


def _past_front_end(comparison: Comparison, observed: Observed) -> Comparison:
    if comparison.metric != "ttft_mean_ms":
        return comparison
    return replace(comparison, measured=comparison.measured - observed.front_excess_ms)


def _without(part: float, whole: float) -> float:
    return whole / max(whole - part, 0.01 * whole)
