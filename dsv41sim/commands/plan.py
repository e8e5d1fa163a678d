from typing import Annotated, Any

import typer

import dsv41sim
from dsv41sim.commands.cache import BlockSize, DateOrder, TimeUnit
from dsv41sim.commands.options import Html, Json, Plot, show, with_scenario


@with_scenario
def command(
    max_gpus: Annotated[str | None, typer.Option(metavar="N", help="GPUs in all; 64 if unset")] = None,
    max_ttft_ms: Annotated[str | None, typer.Option(metavar="MS", help="Limit on median TTFT")] = None,
    max_tpot_ms: Annotated[str | None, typer.Option(metavar="MS", help="Limit on median TPOT")] = None,
    pools: Annotated[str, typer.Option(help="one, split (prefill and decode apart) or any")] = "any",
    margin: Annotated[bool, typer.Option(help="Meet the limits at the slow end of the 80% interval")] = True,
    top: Annotated[str, typer.Option(metavar="N", help="Options to return")] = "10",
    trace: Annotated[str | None, typer.Option(metavar="FILE", help="Confirm by replaying this trace")] = None,
    block_size: BlockSize = None,
    time_unit: TimeUnit = None,
    date_order: DateOrder = None,
    as_json: Json = False,
    plot: Plot = None,
    html: Html = None,
    **fields: Any,
) -> None:
    """The cheapest deployments for a load. Options that you set are not searched."""
    result = dsv41sim.plan(
        max_gpus=max_gpus,
        max_ttft_ms=max_ttft_ms,
        max_tpot_ms=max_tpot_ms,
        pools=pools,
        margin=margin,
        top=top,
        trace=trace,
        block_size=block_size,
        time_unit=time_unit,
        date_order=date_order,
        **fields,
    )
    show(result, as_json, plot, html)
