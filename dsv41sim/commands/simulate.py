from typing import Annotated, Any

import typer

import dsv41sim
from dsv41sim.commands.cache import (
    BlockSize,
    Conversations,
    DateOrder,
    RateScale,
    Seed,
    TimeUnit,
    TraceFile,
    amount,
)
from dsv41sim.commands.options import Html, Json, Plot, output_file, show, with_scenario

MaxTtft = Annotated[
    str | None, amount("Limit on a request's time to first token; for a mix, also NAME:MS,NAME:MS")
]
MaxTpot = Annotated[str | None, amount("Limit on a request's time per output token; likewise")]
MinShare = Annotated[float, amount("Share of requests that must meet the limits")]
TtftPercentile = Annotated[float | None, amount("Judge the TTFT limit alone, at this percentile")]
TpotPercentile = Annotated[float | None, amount("Judge the TPOT limit alone, at this percentile")]


@with_scenario
def command(
    trace: TraceFile = None,
    deployment: Annotated[
        str | None, typer.Option(metavar="NAME", help="deepseek, a file of pools and tiers, or a saved plan")
    ] = None,
    option: Annotated[int, typer.Option(metavar="N", help="Which option of a saved plan")] = 1,
    pools: Annotated[
        list[str] | None, typer.Option("--pool", metavar="FILE", help="A scenario with a role; repeatable")
    ] = None,
    local_prefill_tokens: Annotated[
        str | None, amount("Prompts with fewer new tokens skip the prefill pool, as Dynamo can have them")
    ] = None,
    max_ttft_ms: MaxTtft = None,
    max_tpot_ms: MaxTpot = None,
    min_share: MinShare = 0.9,
    ttft_percentile: TtftPercentile = None,
    tpot_percentile: TpotPercentile = None,
    sweep: Annotated[bool, typer.Option("--sweep", help="Find the most load that meets the limits")] = False,
    cliff: Annotated[
        bool, typer.Option("--cliff", help="Find the number of agents at which the prefix cache collapses")
    ] = False,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Sweep on this Dask cluster")
    ] = None,
    gpu_cache: Annotated[bool | None, typer.Option(help="Keep finished prompts in the GPU's pool")] = None,
    gpu_cache_lifetime_s: Annotated[float | None, amount("How long an unused prefix stays there")] = None,
    host_cache_gb: Annotated[float | None, amount("Host DRAM for prefixes, per replica")] = None,
    host_cache_gb_s: Annotated[float | None, amount("Its bandwidth; the GPUs' host links if unset")] = None,
    host_cache_lifetime_s: Annotated[float | None, amount("How long an unused prefix stays there")] = None,
    store_gb: Annotated[float | None, amount("SSD store for prefixes, shared by all replicas")] = None,
    store_gb_s: Annotated[
        float | None, amount("Its bandwidth in all; the GPUs' network links if unset")
    ] = None,
    store_lifetime_s: Annotated[float | None, amount("How long an unused prefix stays there")] = None,
    usd_per_store_gb_hour: Annotated[float | None, amount("Its price; 0.0001 if unset")] = None,
    window_cache_gb: Annotated[float | None, amount("DRAM for stored prefixes' windows, per replica")] = None,
    window_lifetime_s: Annotated[float | None, amount("How long an unused window stays there")] = None,
    block_size: BlockSize = None,
    time_unit: TimeUnit = None,
    date_order: DateOrder = None,
    conversations: Conversations = None,
    rate_scale: RateScale = None,
    seed: Seed = 0,
    per_request: Annotated[str | None, output_file("Save one CSV row per request")] = None,
    as_json: Json = False,
    plot: Plot = None,
    html: Html = None,
    **fields: Any,
) -> None:
    """Replay a trace, or generated traffic, through a deployment.

    A trace plays at its own times. --concurrency keeps that many requests in flight instead, and --users
    has that many people or agents play its conversations, pauses included.
    """
    options = dict(locals())  # every option but those below is a keyword of the same name
    for name in ("per_request", "as_json", "plot", "html", "fields"):
        del options[name]
    result = dsv41sim.simulate(**options | {"pools": pools or ()}, **fields)
    if per_request:
        result.save_requests(per_request)
    show(result, as_json, plot, html)
