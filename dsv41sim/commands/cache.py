from typing import Annotated, Any

import typer

import dsv41sim
from dsv41sim.commands.options import Json, Plot, show, with_scenario

TraceFile = Annotated[
    str | None,
    typer.Argument(help="A CSV or JSON trace of requests; generated traffic if left out"),
]
BlockSize = Annotated[
    str | None, typer.Option(metavar="N", help="Tokens per block id, if not the format's own")
]
TimeUnit = Annotated[
    str | None, typer.Option(metavar="UNIT", help="Of the trace's times: s, ms, us, ns, min, h or days")
]
DateOrder = Annotated[str | None, typer.Option(metavar="ORDER", help="Of the trace's dates: dmy, mdy or ymd")]
Conversations = Annotated[
    str | None, typer.Option(metavar="N", help="Sample or copy the trace to this many conversations")
]
RateScale = Annotated[float | None, typer.Option(metavar="X", help="Play the trace this many times as fast")]
Requests = Annotated[str | None, typer.Option(metavar="N", help="Requests to generate, with no trace")]
Seed = Annotated[int, typer.Option(metavar="N", help="Seed of everything random")]


def amount(description: str) -> Any:
    return typer.Option(metavar="X", help=description)


@with_scenario
def command(
    trace: TraceFile = None,
    target_hit_rate: Annotated[
        float | None, amount("Size the tiers for this, such as 0.9; 95% of the possible if unset")
    ] = None,
    host_cache_gb: Annotated[
        float | None, amount("DRAM for prefixes per replica; 100 per GPU if unset")
    ] = None,
    usd_per_host_gb_hour: Annotated[float | None, amount("Price of DRAM; 0.004 if unset")] = None,
    usd_per_store_gb_hour: Annotated[float | None, amount("Price of SSD; 0.0001 if unset")] = None,
    block_size: BlockSize = None,
    time_unit: TimeUnit = None,
    date_order: DateOrder = None,
    conversations: Conversations = None,
    rate_scale: RateScale = None,
    requests: Requests = None,
    seed: Seed = 0,
    as_json: Json = False,
    plot: Plot = None,
    **fields: Any,
) -> None:
    """Prefix-cache hit rate against capacity and lifetime, and the storage that a target needs."""
    result = dsv41sim.cache(
        trace,
        target_hit_rate=target_hit_rate,
        host_cache_gb=host_cache_gb,
        usd_per_host_gb_hour=usd_per_host_gb_hour,
        usd_per_store_gb_hour=usd_per_store_gb_hour,
        block_size=block_size,
        time_unit=time_unit,
        date_order=date_order,
        conversations=conversations,
        rate_scale=rate_scale,
        requests=requests,
        seed=seed,
        **fields,
    )
    show(result, as_json, plot)
