"""Changes of settings, each tried alone on a case and ranked by its predicted gain."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

from dsv41sim.memory.budget import SAFE_HEADROOM
from dsv41sim.memory.fixes import remedies
from dsv41sim.memory.startup import Changes, changed, power_of_two
from dsv41sim.planning.diagnosis.case import Case
from dsv41sim.queueing import predict
from dsv41sim.queueing.hits import routed_hit_tokens, scattering_ranks
from dsv41sim.timing.speculation import measured_rates, position_rates, tokens_per_step

LEAST_SPEEDUP = 1.05
NEARLY = 0.98  # of two values that gain alike, the smaller change is offered
CHUNKS = (2048, 4096, 8192, 16384)
MAX_CAP = 2048  # requests on a rank
USUAL_DRAFTS = 5
# Metrics give mean lengths only, so a shorter context could refuse requests that are served now.
_NOT_FOR_MEMORY = {"max_context", "max_requests", "swa_prefix_tails", "draft_tokens"}


@dataclass(frozen=True)
class Trial:
    cause: str  # that it relieves
    changes: Changes
    cost: str
    case: Case
    speedup: float


def trials(case: Case) -> list[Trial]:
    """The best value of each setting that gains, the largest gain first."""
    found = []
    for cause, cost, options in _options(case):
        tried = [trial for changes in options if (trial := _tried(case, cause, changes, cost))]
        if tried and (most := max(trial.speedup for trial in tried)) >= LEAST_SPEEDUP:
            found.append(next(each for each in tried if each.speedup >= max(NEARLY * most, LEAST_SPEEDUP)))
    distinct = {repr(trial.changes): trial for trial in reversed(found)}
    return sorted(distinct.values(), key=lambda trial: -trial.speedup)


def more_replicas(case: Case, cause: str) -> list[Trial]:
    changes = {"n_gpus": 2 * case.deployment.scenario.n_gpus}
    trial = _tried(case, cause, changes, "twice the GPUs, behind a router")
    return [trial] if trial and trial.speedup >= LEAST_SPEEDUP else []


def _options(case: Case) -> Iterator[tuple[str, str, list[Changes]]]:
    """Each cause, the cost of a change that may relieve it, and the values to try, the nearest first."""
    deployment, scenario = case.deployment, case.deployment.scenario
    wanted = power_of_two(ceil(max(case.figures["in_flight"], case.clients) / deployment.ranks))
    caps = [
        1 << bits for bits in range(scenario.max_requests.bit_length(), min(wanted, MAX_CAP).bit_length())
    ]
    rows = 1 + scenario.draft_tokens
    raised: list[Changes] = []
    for cap in caps:
        raised.append({"max_requests": cap})
        if 0 < (case.given.max_graph_tokens or 0) < rows * cap:
            raised.append({"max_requests": cap, "max_graph_tokens": rows * cap})
    yield "request cap", "slower steps", raised

    loses_hits = case.hit_tokens < case.possible_hit_tokens - 1
    if loses_hits:
        yield from _prefix_options(case)
    if case.resident < wanted or (loses_hits and case.pool_room < SAFE_HEADROOM):
        for remedy in remedies(case.given, deployment, case.memory):
            if _NOT_FOR_MEMORY.isdisjoint(remedy.changes):
                yield "kv pool", remedy.cost, [remedy.changes]

    chunks = [size for size in CHUNKS if size > scenario.max_batched_tokens]
    yield "prefill", "less KV, longer stalls", _each("max_batched_tokens", chunks)
    batch_rows = rows * min(wanted, scenario.max_requests)
    if scenario.max_graph_tokens < batch_rows:
        yield "host", "less KV", _each("max_graph_tokens", [batch_rows, None])
    if scenario.draft_tokens:
        yield "acceptance", "slower on easy text", _each("draft_tokens", range(scenario.draft_tokens)[::-1])
    elif deployment.model.drafter:
        yield "speculation", "if drafts are accepted as usual", _each("draft_tokens", [USUAL_DRAFTS])
    yield "kernels", "other kernels", _each("moe_backend", deployment.moe_choices[1:])


def _prefix_options(case: Case) -> Iterator[tuple[str, str, list[Changes]]]:
    if case.scenario.prefix_caching is False:
        yield "lost prefixes", "none", _each("prefix_caching", [True])
    if scattering_ranks(case.deployment) > 1:
        yield "lost prefixes", "a router in front", _each("router", ["prefix_aware"])
    if case.tail_room < 2 * SAFE_HEADROOM:
        per_rank = power_of_two(ceil(case.sessions / case.deployment.ranks))
        yield "lost prefixes", "less KV", _each("swa_prefix_tails", [4 * per_rank, 2 * per_rank])


def _each(field: str, values: Any) -> list[Changes]:
    return [{field: value} for value in values]


def _tried(case: Case, cause: str, changes: Changes, cost: str) -> Trial | None:
    """None if the server would not start, or would die on a prompt that it takes now."""
    fields = changes | _acceptance(case, changes)
    started = changed(case.given, case.deployment, fields)
    if started is None or not started[1].holds(round(predict.positions(case.traffic))):
        return None
    longest = started[1].longest_prompt_tokens
    if longest is not None and not case.memory.dies_on(longest + 1):
        return None
    after = replace(
        case, given=case.given.model_copy(update=fields), deployment=started[0], memory=started[1]
    )
    after = replace(after, hit_tokens=_hits(case, after))
    return Trial(cause, changes, cost, after, case.speedup(after))


def _acceptance(case: Case, changes: Changes) -> Changes:
    """With fewer drafts, each is accepted as often as it is now."""
    scenario = case.deployment.scenario
    if "draft_tokens" not in changes:
        return {}
    if not (scenario.draft_tokens and changes["draft_tokens"]):
        return {"accept_length": None, "verify": None}
    usual = measured_rates(drafter=case.deployment.model.drafter)
    rates = position_rates(scenario.draft_tokens, float(case.steps.accept_length.item()), usual)
    return {"accept_length": tokens_per_step(rates[: changes["draft_tokens"]])}


def _hits(before: Case, after: Case) -> float:
    """The hits after a change: those lost to a cause return as far as the change removes it."""

    def routed(case: Case) -> float:
        if case.scenario.prefix_caching is False:
            return 0
        traffic = case.traffic | {"cached_tokens": case.possible_hit_tokens}
        return float(routed_hit_tokens(case.deployment, traffic))

    room, new_room = (min(case.pool_room, case.tail_room) for case in (before, after))
    if routed(after) > routed(before) and new_room >= 1:
        return max(routed(after), before.hit_tokens)
    if new_room < min(room, SAFE_HEADROOM):
        return before.hit_tokens * new_room / min(room, SAFE_HEADROOM)
    if new_room <= max(room, 1) or before.hit_tokens >= routed(after):
        return before.hit_tokens
    # From no room to spare up to the safe headroom, or up to twice the room that still lost hits.
    enough = min(max(SAFE_HEADROOM, 2 * room), 2 * SAFE_HEADROOM)
    regained = min((new_room - max(room, 1)) / (enough - max(room, 1)), 1) if room < enough else 0
    return before.hit_tokens + regained * (routed(after) - before.hit_tokens)
