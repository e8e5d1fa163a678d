from typing import Annotated, Any

import typer

import dsv41sim
from dsv41sim.commands.cache import BlockSize, DateOrder, Seed, TimeUnit, amount
from dsv41sim.commands.options import Html, Json, Plot, show, with_scenario
from dsv41sim.commands.simulate import MaxTpot, MaxTtft, MinShare, TpotPercentile, TtftPercentile


def _buying(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Purchase")


@with_scenario
def command(
    max_gpus: Annotated[str | None, typer.Option(metavar="N", help="GPUs in all; 64 if unset")] = None,
    max_ttft_ms: MaxTtft = None,
    max_tpot_ms: MaxTpot = None,
    min_share: MinShare = 0.9,
    ttft_percentile: TtftPercentile = None,
    tpot_percentile: TpotPercentile = None,
    pools: Annotated[str, typer.Option(help="one, split (prefill and decode apart) or any")] = "any",
    margin: Annotated[bool, typer.Option(help="Meet the limits at the slow end of the 80% interval")] = True,
    top: Annotated[
        str | None,
        typer.Option(
            metavar="N", help="Options to return; 3 if unset, or 1 for one GPU type in the terminal"
        ),
    ] = None,
    host_cache_gb: Annotated[
        float | None, amount("Host DRAM for prefixes, per replica; searched if unset")
    ] = None,
    spare_nodes: Annotated[str, _buying("N", "Machines that may be down while the limits hold")] = "0",
    hourly: Annotated[
        str | None, _buying("CURVE", "daily, weekdays, 24 or 168 numbers, or a CSV; the load is its peak")
    ] = None,
    utc_offset: Annotated[
        float | None, _buying("HOURS", "The curve's clock, for the API's peak hours")
    ] = None,
    reserved_price: Annotated[
        str | None, _buying("PRICE", "USD per reserved GPU-hour, or a share of on-demand, such as 70%")
    ] = None,
    api_prices: Annotated[
        str | None, _buying("A,B,C", "USD per million cached input, other input and output tokens")
    ] = None,
    api_tok_s: Annotated[float | None, _buying("N", "How fast the API answers a user; 50 if unset")] = None,
    trace: Annotated[str | None, typer.Option(metavar="FILE", help="Plan for this trace")] = None,
    block_size: BlockSize = None,
    time_unit: TimeUnit = None,
    date_order: DateOrder = None,
    seed: Seed = 0,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Replay on this Dask cluster")
    ] = None,
    deploy: Annotated[
        str | None, typer.Option(metavar="DIR", help="Write compose.yaml and kubernetes.yaml here")
    ] = None,
    as_json: Json = False,
    plot: Plot = None,
    html: Html = None,
    **fields: Any,
) -> None:
    """The cheapest deployments that hold a load in a replay. Options that you set are not searched.

    --gpu takes a shortlist, such as b200,h200. With --n-gpus and no load, it finds the most that they hold.
    """
    options = dict(locals())  # every option but those below is a keyword of the same name
    for name in ("as_json", "plot", "html", "fields"):
        del options[name]
    if top is None:  # the others would take as long again, and the terminal has no room for them
        gpus = fields.get("gpu") or ""
        options["top"] = 3 if as_json or plot or html or not gpus or "," in gpus else 1
    show(dsv41sim.plan(**options, **fields), as_json, plot, html)
