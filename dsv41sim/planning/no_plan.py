"""Why nothing holds: the limit that binds, and the nearest miss."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from dsv41sim.engines.defaults import request_tokens
from dsv41sim.errors import InputError
from dsv41sim.planning.confirm import enough_requests, experiment_for, replayed_share
from dsv41sim.planning.goal import Goal
from dsv41sim.planning.headroom import Confirmed
from dsv41sim.planning.sizing import Replayed, Sizer
from dsv41sim.planning.space import Space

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


def shortfall(goal: Goal, sizers: Sequence[Sizer]) -> Shortfall:
    count = "n_gpus" if goal.given.n_gpus else "max_gpus"
    if not any(sizer.nearest() for sizer in sizers):
        return Shortfall(count, _nothing_starts(goal, list(dict.fromkeys(s.screen.space for s in sizers))))
    overloaded = f"{goal.max_gpus} GPUs cannot keep up with this load and hold its cache. Raise {count}."
    trials = [trial for sizer in sizers for trial in sizer.trials.values()]
    if not trials:
        return Shortfall(count, overloaded)
    trial = min(
        trials, key=lambda each: (each.verdict.cause in ("throughput", "context"), max(each.verdict.strain))
    )
    candidate, verdict = trial
    share = replayed_share(goal, candidate, candidate.load)
    experiment = experiment_for(goal, candidate, candidate.load, share)
    enough = enough_requests(goal, candidate, candidate.load * share)
    nearest = Confirmed(
        candidate, experiment, experiment.run(stop=lambda o: len(o.trace) >= enough), share, None
    )
    if verdict.cause == "context":
        return Shortfall("max_context", "The servers that start reject the longest requests.", nearest)
    if verdict.cause in (None, "throughput") or candidate.strain.throughput > 1:
        return Shortfall(count, overloaded, nearest)
    binding = f"max_{verdict.cause}_ms"
    needs = _needs(goal, trial)
    reason = (
        f"{binding} binds within {goal.max_gpus} GPUs. Try {needs}, which leaves the nearest option room."
    )
    return Shortfall(binding, reason, nearest)


def _needs(goal: Goal, trial: Replayed) -> str:
    found = []
    for metric in ("ttft", "tpot"):
        strain = getattr(trial.verdict.strain, metric)
        if strain > 1 or metric == trial.verdict.cause:
            needed_ms = float(f"{max(strain, 1) * ADVICE_ROOM * goal.limit_ms(metric):.3g}")
            found.append(f"max_{metric}_ms {needed_ms:.10g}")
    return " and ".join(found)


def _nothing_starts(goal: Goal, spaces: list[Space]) -> str:
    failures = sum((each.failures for each in spaces), Counter[str]())
    refusals = sum((each.refusals for each in spaces), Counter[str]())
    started = any(pool for each in spaces for pool in each.started.values())
    if refusals and not failures and not started:
        raise InputError(refusals.most_common(1)[0][0])
    if started and goal.given.n_gpus:
        return f"No replica that starts divides {goal.max_gpus} GPUs. Use max_gpus in place of n_gpus."
    cause = f" {next(reversed(failures), spaces[-1].too_few)}".rstrip()
    return (
        f"Nothing starts on {goal.max_gpus} GPUs or fewer.{cause} Allow more or larger GPUs; "
        "where host memory is the GPU's, try engram disk."
    )
