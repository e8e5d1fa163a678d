"""Why nothing holds: the limit that binds, and the nearest miss."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dsv41sim.engines.defaults import request_tokens
from dsv41sim.errors import InputError
from dsv41sim.memory.host import host_failure, host_need
from dsv41sim.planning.confirm import replayed_share, requirement_strain
from dsv41sim.planning.goal import Goal
from dsv41sim.planning.headroom import Confirmed, planned_replay
from dsv41sim.planning.ladder import Ladder
from dsv41sim.planning.space import Space
from dsv41sim.planning.trials import Trial

ADVICE_ROOM = 1.25  # over what the nearest miss needed: a limit that it only just meets is not sure to hold


@dataclass(frozen=True)
class Shortfall:
    binding: str
    reason: str
    nearest: Confirmed | None = None


def too_long(goal: Goal) -> Shortfall | None:
    """Where the context alone rejects more requests than may miss the limits, no search can help."""
    allowed = min(1 - each.min_share for each in goal.limits.requirements())
    if goal.rejected_share <= allowed or (
        goal.recorded is None and request_tokens(goal.given) >= goal.max_context
    ):
        return None  # the engine refuses a mean request that is too long
    way_out = "Raise it, or leave it out." if goal.given.max_context else "The model takes no more."
    longer = f"{goal.rejected_share:.1%} of the requests are longer than {goal.max_context:,} tokens"
    return Shortfall("max_context", f"max_context binds: {longer}. {way_out}")


def shortfall(goal: Goal, ladders: Sequence[Ladder], trials: Sequence[Trial]) -> Shortfall:
    found = _shortfall(goal, ladders, trials)
    if found.binding != "host_gb" and any(ladder.screen.space.short_of_ram for ladder in ladders):
        return replace(found, reason=f"{found.reason} More host_gb would allow other layouts.")
    return found


def _shortfall(goal: Goal, ladders: Sequence[Ladder], trials: Sequence[Trial]) -> Shortfall:
    count = "n_gpus" if goal.given.n_gpus else "max_gpus"
    spaces = list(dict.fromkeys(ladder.screen.space for ladder in ladders))
    if not trials and (reason := _short_of_ram(goal, spaces)):
        return Shortfall("host_gb", f"host_gb binds. {reason}")
    if not any(ladder.top for ladder in ladders):
        return Shortfall(count, _nothing_starts(goal, spaces))
    overloaded = f"{goal.max_gpus} GPUs cannot keep up with this load and hold its cache. Raise {count}."
    if not trials:
        return Shortfall(count, overloaded)
    trial = min(trials, key=_distance)
    candidate, verdict = trial.candidate, trial.verdict
    share = replayed_share(goal, candidate, candidate.load)
    nearest = Confirmed(candidate, *planned_replay(goal, candidate, share, in_full=False), share, None)
    if verdict.cause == "context":
        return Shortfall("max_context", "The servers that start reject the longest requests.", nearest)
    if verdict.cause in (None, "throughput") or candidate.strain.throughput > 1:
        return Shortfall(count, overloaded, nearest)
    binding = f"max_{verdict.cause}_ms"
    needs = _needs(goal, trial, nearest)
    reason = (
        f"{binding} binds within {goal.max_gpus} GPUs. Try {needs}, which leaves the nearest option room."
    )
    tables = [ladder.top.table.rows for ladder in ladders if ladder.top]
    # The closed form knows only a mix's mean request.
    if not (goal.seeks_load or goal.limits.by_workload) and any(
        (np.maximum(rows.ttft, rows.tpot)[:, 0] * ADVICE_ROOM < 1).any() for rows in tables
    ):
        reason += f" Or raise {count}: an idle server meets your limits."
    return Shortfall(binding, reason, nearest)


def _distance(trial: Trial) -> tuple[bool, bool, float]:
    """A queue that was made on purpose would put the blame on the wrong limit."""
    return trial.verdict.cause in ("throughput", "context"), trial.candidate.queues, max(trial.verdict.strain)


def _needs(goal: Goal, trial: Trial, nearest: Confirmed) -> str:
    found = []
    for metric in ("ttft", "tpot"):
        strain = getattr(trial.verdict.strain, metric)
        if strain > 1 or metric == trial.verdict.cause:
            found.append(f"max_{metric}_ms {_raised(goal, metric, strain, nearest)}")
    return " and ".join(found)


def _raised(goal: Goal, metric: str, strain: float, nearest: Confirmed) -> str:
    """A limit as it would be typed. In a mix, each workload's rises only as far as it must."""

    def with_room(limit_ms: float, strain: float) -> str:
        return f"{float(f'{max(strain, 1) * ADVICE_ROOM * limit_ms:.3g}'):.10g}"

    if not goal.limits.by_workload:
        return with_room(goal.limit_ms(metric), strain)
    margin, name, own = goal.margin(nearest.candidate.evidence), f"max_{metric}_ms", {}
    for each in goal.limits.requirements():
        if limit_ms := getattr(each, name):
            found = requirement_strain(nearest.outcome, each, margin)[metric == "tpot"]
            own[each.workload] = limit_ms, found
    most = max(found for _, found in own.values())
    # The nearest option's own replay is at the planned load, and so short of its strain under the margin.
    scaled = {part: (limit_ms, found * max(strain, most) / most) for part, (limit_ms, found) in own.items()}
    return ",".join(
        f"{part}:{with_room(limit_ms, found) if found * ADVICE_ROOM > 1 else f'{limit_ms:.10g}'}"
        for part, (limit_ms, found) in scaled.items()
    )


def _short_of_ram(goal: Goal, spaces: list[Space]) -> str | None:
    """Where no node has the RAM for any replica that its GPUs could start: why not for the least needy."""
    reasons = {size: reason for space in spaces for size, reason in space.short_of_ram.items()}
    tier_gb = goal.host_cache_gb or 0
    for deployment, _ in (
        each for space in spaces for role in ("both", "prefill") for each in space.started[role]
    ):
        if not (reason := host_failure(deployment, 1, tier_gb)):
            return None
        reasons[host_need(deployment, tier_gb).peak_bytes] = reason
    return reasons[min(reasons)] if reasons else None


def _nothing_starts(goal: Goal, spaces: list[Space]) -> str:
    failures = sum((each.failures for each in spaces), Counter[str]())
    refusals = sum((each.refusals for each in spaces), Counter[str]())
    started = any(pool for each in spaces for pool in each.started.values())
    if refusals and not failures and not started:
        raise InputError(refusals.most_common(1)[0][0])
    if started and goal.given.n_gpus:
        sizes = {each.layout.gpus for space in spaces for each, _ in space.started["both"]} or {2}
        fewer = max(goal.max_gpus - goal.max_gpus % size for size in sizes)
        advice = f"Try n_gpus {fewer}." if goal.seeks_load else "Use max_gpus in place of n_gpus."
        return f"No replica that starts divides {goal.max_gpus} GPUs. {advice}"
    cause = f" {next(reversed(failures), spaces[-1].too_few)}".rstrip()
    return (
        f"Nothing starts on {goal.max_gpus} GPUs or fewer.{cause} Allow more or larger GPUs; "
        "where host memory is the GPU's, try engram disk."
    )
