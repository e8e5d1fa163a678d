"""`plan`: the cheapest deployments that meet latency limits under a load."""

from concurrent.futures import Executor
from functools import partial
from math import inf
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat

from dsv41sim.api.inputs import ScenarioLike, merged, scenario_from
from dsv41sim.api.traffic import recorded_trace
from dsv41sim.engines.builds import require_timing
from dsv41sim.errors import InputError
from dsv41sim.files import PathLike
from dsv41sim.memory.resolve import resolve, scenario_model
from dsv41sim.planning import prices
from dsv41sim.planning.candidates import Constraints
from dsv41sim.planning.search import Choice, decoding, pool_scenario, search
from dsv41sim.planning.tail import request_lengths, tail_tokens
from dsv41sim.queueing import predict
from dsv41sim.report.launch import launch_command
from dsv41sim.report.results.plan import Option, Plan, layout_label
from dsv41sim.spec.record import Positive, Record
from dsv41sim.spec.scenario import Gpus, Scenario
from dsv41sim.spec.traffic import with_traffic
from dsv41sim.timing import trust

DEFAULT_MAX_GPUS = 64


class Search(Record):
    max_gpus: Gpus | None
    max_ttft_ms: PositiveFloat | None
    max_tpot_ms: PositiveFloat | None
    pools: Literal["any", "one", "split"]
    top: Annotated[Positive, Field(le=1000)]


def plan(
    scenario: ScenarioLike = None,
    *,
    max_gpus: int | str | None = None,
    max_ttft_ms: float | str | None = None,
    max_tpot_ms: float | str | None = None,
    pools: str = "any",
    margin: bool = True,
    top: int | str = 10,
    trace: PathLike | None = None,
    block_size: int | str | None = None,
    time_unit: str | None = None,
    date_order: str | None = None,
    executor: Executor | None = None,
    **fields: Any,
) -> Plan:
    """The `top` cheapest deployments. Scenario fields that are set are not searched.

    `pools` is `one`, `split` (prefill and decode apart) or `any`. With `margin`, an option must keep
    up and meet the limits even at the slow end of its 80% interval, and have twice the cache that its
    prefixes need. With a `trace`, its means screen the options, and the finalists are replayed on
    `executor` or on local processes. `block_size`, `time_unit` and `date_order` say how to read it, where it
    does not.
    """
    recorded = recorded_trace(trace, block_size, time_unit=time_unit, date_order=date_order)
    if recorded is not None:
        from dsv41sim.api.plan_replay import plan_for_trace

        screen = partial(plan, max_gpus=max_gpus, max_ttft_ms=max_ttft_ms, max_tpot_ms=max_tpot_ms)
        screen = partial(screen, pools=pools, margin=margin, top=top)
        return plan_for_trace(recorded, merged(scenario, fields), screen, executor)
    asked = Search.parse(
        {
            "max_gpus": max_gpus,
            "max_ttft_ms": max_ttft_ms,
            "max_tpot_ms": max_tpot_ms,
            "pools": pools,
            "top": top,
        }
    )
    given = scenario_from(scenario, fields)
    if given.role not in (None, "both") or (given.role and asked.pools == "split"):
        raise InputError(
            f"plan chooses the pools' roles. Leave out role {given.role}, and choose with pools."
        )
    if given.n_gpus and asked.max_gpus and given.n_gpus > asked.max_gpus:
        raise InputError(f"n_gpus {given.n_gpus} is above max_gpus {asked.max_gpus}. Give one of them.")
    loaded = given.concurrency or given.request_rate or given.arrivals == "poisson"
    users = None if loaded else with_traffic(Scenario()).concurrency
    defaults = {"lengths": given.lengths or "varied", "concurrency": given.concurrency or users}
    given = with_traffic(given.model_copy(update=defaults))
    most_gpus = given.n_gpus or asked.max_gpus or DEFAULT_MAX_GPUS
    limits = Constraints(most_gpus, asked.max_ttft_ms or inf, asked.max_tpot_ms or inf, given.n_gpus, margin)
    require_timing(scenario_model(given))
    lengths = request_lengths(given)
    longest = tail_tokens(given, lengths)
    found = search(given, longest, limits, "one" if given.role else asked.pools, asked.top)
    option = partial(_option, given=given, longest_tokens=longest)
    options = list(map(option, found.options))
    nearest = option(found.nearest) if found.nearest else None
    best = options[0] if options else nearest
    served = resolve(decoding(best.pools)) if best else None
    return Plan(
        evaluated=found.evaluated,
        options=options,
        unproven=list(map(option, found.unproven)),
        frontier=list(map(option, found.frontier)),
        nearest=nearest,
        binding=found.binding,
        reason=found.reason,
        api=prices.api_bill(served, best.requests_s, best.usd_per_hour) if best and served else None,
        nearest_run=trust.nearest_run(served) if served else None,
        limits=asked.model_dump(exclude={"top"}) | {"max_gpus": most_gpus, "margin": margin},
        rejected_share=float((lengths > served.scenario.max_context).mean()) if served else 0.0,
        scenario=given,
    )


def _option(choice: Choice, given: Scenario, longest_tokens: int) -> Option:
    drafts = decoding(choice.pools).deployment.scenario.draft_tokens
    pools = [pool_scenario(pool, drafts, longest_tokens) for pool in choice.pools]
    deployments = [resolve(pool) for pool in pools]
    figures = choice.figures | {"output_tok_s": choice.figures["requests_s"] * (given.output_tokens or 0)}
    intervals = {
        name: trust.interval(figures[name], choice.evidence.factor(name)) for name in predict.METRICS[1:4]
    }
    if given.arrivals == "poisson":  # the rate is given
        intervals["output_tok_s"] = trust.interval(figures["output_tok_s"], 1)
    return Option(
        label=layout_label(pools),
        pools=pools,
        n_gpus=sum(deployment.scenario.n_gpus for deployment in deployments),
        usd_per_hour=choice.usd_per_hour,
        **figures,
        all_in_usd_per_million_output=prices.usd_per_million(choice.usd_per_hour, 1, figures["output_tok_s"]),
        intervals=intervals,
        evidence=choice.evidence,
        commands=[launch_command(deployment) for deployment in deployments],
    )
