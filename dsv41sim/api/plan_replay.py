"""`plan` for a trace: screen on its means, then confirm the finalists by replay."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from math import inf
from typing import Any

from dsv41sim.api.inputs import LOAD_FIELDS
from dsv41sim.api.traffic import require_load
from dsv41sim.errors import InputError
from dsv41sim.memory.resolve import resolve
from dsv41sim.planning import prices
from dsv41sim.planning.search import decoding
from dsv41sim.planning.trace_means import trace_means
from dsv41sim.readers.traces.trace import Trace
from dsv41sim.report.results.plan import Option, Plan
from dsv41sim.report.results.plan_trace import Finalist, TracePlan, replayed_option
from dsv41sim.simulation.confirm import confirm
from dsv41sim.simulation.experiment import Experiment
from dsv41sim.simulation.workers import in_parallel, workers
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.traffic import LENGTH_FIELDS, without

FINALISTS = 6


def plan_for_trace(
    recorded: Trace, given: Scenario, screen: Callable[[Scenario], Plan], executor: Executor | None
) -> TracePlan:
    """`screen` plans for a scenario. The trace plays at its own times unless `given` has a load."""
    if stated := [name for name in LENGTH_FIELDS if getattr(given, name) is not None]:
        raise InputError(f"The trace gives the requests. Leave out {', '.join(stated)}.")
    require_load(recorded, given)
    load = Scenario.parse(given.model_dump(include=set(LOAD_FIELDS)))
    screened = screen(Scenario.parse(trace_means(recorded, given) | given.set_fields()))
    # Where the means allow nothing, the nearest miss still gets its replay.
    finalists = screened.options[:FINALISTS] or [option for option in [screened.nearest] if option]
    calls = [
        (
            Experiment(
                tuple(without(pool, *LENGTH_FIELDS, *LOAD_FIELDS) for pool in option.pools), load, recorded
            ),
            _allowed_ms(option, "ttft_ms", screened.limits),
            _allowed_ms(option, "tpot_ms", screened.limits),
            screened.limits["max_gpus"],
        )
        for option in finalists
    ]
    with workers(executor) as pool:
        outcomes = list(in_parallel(pool, confirm, calls))
    pairs = list(zip(finalists, outcomes, strict=True))
    options = sorted(
        (replayed_option(*pair) for pair in pairs if pair[1].holds), key=lambda option: option.usd_per_hour
    )
    best = options[0] if options else replayed_option(*pairs[0]) if pairs else None
    changes = {"options": options, "unproven": [], "frontier": [], "nearest": None if options else best}
    too_long = recorded.input_tokens + recorded.output_tokens - 1 > (screened.scenario.max_context or inf)
    fields: dict[str, Any] = vars(screened) | changes | {"rejected_share": float(too_long.mean())}
    if best:
        served = resolve(decoding(best.pools))
        fields["api"] = prices.api_bill(served, best.requests_s, best.usd_per_hour)
    if options:
        fields |= {"reason": "", "binding": None}
    elif screened.options:
        short = "max_context" if outcomes[0].replay.rejected else "the GPU count or the limits"
        fields["reason"] = f"No finalist held in the replay ({outcomes[0].reason}). Raise {short}."
    return TracePlan(
        **fields,
        trace=recorded.name,
        notes=list(recorded.notes),
        finalists=[Finalist(o.label, outcome) for o, outcome in pairs],
    )


def _allowed_ms(option: Option, metric: str, limits: Mapping[str, Any]) -> float:
    """The limit on a replay's median, which leaves the same margin for error as the screening did."""
    margin = option.intervals[metric][1] / getattr(option, metric) if limits["margin"] else 1
    return float((limits[f"max_{metric}"] or inf) / margin)
