"""`plan` for a trace: screen on its means, then confirm the finalists by replay."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from math import ceil, inf
from typing import Any

from dsv41sim.api.inputs import LOAD_FIELDS
from dsv41sim.api.plan import layout_label
from dsv41sim.api.plan_result import Option, Plan
from dsv41sim.api.traffic import LENGTH_FIELDS, require_load, without
from dsv41sim.errors import InputError
from dsv41sim.memory.resolve import resolve, scenario_model
from dsv41sim.planning import prices
from dsv41sim.planning.search import decoding
from dsv41sim.readers.traces.trace import Trace
from dsv41sim.report.view import Block, Table, percent
from dsv41sim.simulation.cache.reuse import measure_reuse
from dsv41sim.simulation.confirm import Confirmation, confirm
from dsv41sim.simulation.experiment import Experiment, mean_rate
from dsv41sim.simulation.workers import in_parallel, workers
from dsv41sim.spec.scenario import Scenario

FINALISTS = 6


@dataclass(frozen=True)
class Finalist:
    screened: str  # the option as the trace's means sized it
    outcome: Confirmation


@dataclass(frozen=True)
class TracePlan(Plan):
    """A plan whose options, and their latencies, are those that held in a replay."""

    trace: str
    finalists: list[Finalist]
    notes: list[str]  # on how the trace was read

    def view(self) -> Sequence[Block]:
        rows = [
            [
                finalist.screened,
                _verdict(finalist.outcome),
                percent(finalist.outcome.replay.hit_rate),
                finalist.outcome.replay.ttft_ms.p90,
                finalist.outcome.replay.tpot_ms.p90,
            ]
            for finalist in self.finalists
        ]
        columns = ["Sized on the means", "In the replay", "Hits", "TTFT p90", "TPOT p90"]
        answer, *rest = super().view()
        if clients := self.scenario.concurrency:
            answer = f"{answer}\nThose {clients:,} are clients, who pause as the trace does between requests."
        return [
            answer,
            *rest,
            Table(columns, rows, f"Replays of {self.trace}") if rows else "",
            "\n".join(self.notes),
        ]


def plan_for_trace(
    recorded: Trace, given: Scenario, screen: Callable[[Scenario], Plan], executor: Executor | None
) -> TracePlan:
    """`screen` plans for a scenario. The trace plays at its own times unless `given` has a load."""
    if stated := [name for name in LENGTH_FIELDS if getattr(given, name) is not None]:
        raise InputError(f"The trace gives the requests. Leave out {', '.join(stated)}.")
    require_load(recorded, given)
    load = Scenario.parse(given.model_dump(include=set(LOAD_FIELDS)))
    screened = screen(Scenario.parse(_means(recorded, given) | given.set_fields()))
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
        (_replayed(*pair) for pair in pairs if pair[1].holds), key=lambda option: option.usd_per_hour
    )
    best = options[0] if options else _replayed(*pairs[0]) if pairs else None
    changes = {"options": options, "unproven": [], "frontier": [], "nearest": None if options else best}
    too_long = recorded.input_tokens + recorded.output_tokens - 1 > (screened.scenario.max_context or inf)
    fields: dict[str, Any] = vars(screened) | changes | {"rejected_share": float(too_long.mean())}
    if best:
        served = resolve(decoding(best.pools))
        fields["api"] = prices.api_bill(served, best.requests_s, best.usd_per_hour)
    if options:
        fields |= {"reason": "", "binding": None}
    elif screened.options:
        short = "max_context" if "rejects" in outcomes[0].reason else "the GPU count or the limits"
        fields["reason"] = f"No finalist held in the replay ({outcomes[0].reason}). Raise {short}."
    return TracePlan(
        **fields,
        trace=recorded.name,
        notes=list(recorded.notes),
        finalists=[Finalist(o.label, outcome) for o, outcome in pairs],
    )


def _means(trace: Trace, given: Scenario) -> dict[str, Any]:
    """The trace as uniform traffic, with an unlimited cache's hits and room for its longest request."""
    input_tokens = max(1, round(trace.input_tokens.mean()))
    hit_tokens = max(measure_reuse(trace).hit_tokens, trace.cached_tokens.sum()) / len(trace)
    longest = int((trace.input_tokens + trace.output_tokens).max())
    limit = scenario_model(given).max_position_embeddings
    return {
        "input_tokens": input_tokens,
        "cached_tokens": min(round(hit_tokens), input_tokens),
        "output_tokens": max(1, round(trace.output_tokens.mean())),
        "images": ceil(trace.images.mean()),
        "max_context": min(limit, 1 << (longest + 1).bit_length()),
        "request_rate": None if given.concurrency else mean_rate(trace),
    }


def _allowed_ms(option: Option, metric: str, limits: Mapping[str, Any]) -> float:
    """The limit on a replay's median, which leaves the same margin for error as the screening did."""
    margin = option.intervals[metric][1] / getattr(option, metric) if limits["margin"] else 1
    return float((limits[f"max_{metric}"] or inf) / margin)


def _replayed(option: Option, outcome: Confirmation) -> Option:
    """The option at the size that was replayed, with the replay's figures."""
    pools = [
        pool.model_copy(update={"n_gpus": n}) for pool, n in zip(option.pools, outcome.n_gpus, strict=True)
    ]
    replay, usd_per_hour = outcome.replay, option.usd_per_hour * sum(outcome.n_gpus) / option.n_gpus
    found = {
        "ttft_ms": replay.ttft_ms.p50,
        "tpot_ms": replay.tpot_ms.p50,
        "output_tok_s": replay.output_tok_s,
    }
    figures: dict[str, Any] = {
        name: value if value > 0 else getattr(option, name) for name, value in found.items()
    }
    ratios = {name: figures[name] / getattr(option, name) for name in figures}
    return replace(
        option,
        label=layout_label(pools),
        pools=pools,
        n_gpus=sum(outcome.n_gpus),
        usd_per_hour=usd_per_hour,
        requests_s=option.requests_s * ratios["output_tok_s"],
        all_in_usd_per_million_output=prices.usd_per_million(usd_per_hour, 1, figures["output_tok_s"]),
        intervals={
            name: (low * ratios[name], high * ratios[name]) for name, (low, high) in option.intervals.items()
        },
        **figures,
    )


def _verdict(outcome: Confirmation) -> str:
    if not outcome.reason:
        return "holds"
    return f"{outcome.reason}; {'holds' if outcome.holds else 'fails even'} on {sum(outcome.n_gpus)} GPUs"
