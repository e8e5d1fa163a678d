from typing import Annotated

import typer

import dsv41sim
from dsv41sim.commands.options import ConfigKeys, Json, Plot, output_file, show


def command(
    counts: Annotated[
        str | None, typer.Argument(metavar="[COUNTS]", help="CSV of layer, expert, count; or JSON lists")
    ] = None,
    ep: Annotated[
        str | None, typer.Option(metavar="N", help="GPUs that share the experts; 8 if unset")
    ] = None,
    redundant_experts: Annotated[str | None, typer.Option(metavar="N", help="Extra copies a layer")] = None,
    routing: Annotated[str | None, typer.Option(help="Without counts: real, uniform or zipf:0.6")] = None,
    later: Annotated[str | None, typer.Option(metavar="FILE", help="Also score on these counts")] = None,
    save_placement: Annotated[
        str | None, output_file("Write JSON for SGLang's --init-expert-location")
    ] = None,
    bias: Annotated[bool, typer.Option("--bias", help="Also simulate training's bias balancer")] = False,
    image_share: Annotated[float, typer.Option(help="With --bias: the share of tokens from images")] = 0.1,
    model: Annotated[str | None, typer.Option(help="Preset, Hugging Face id or config.json")] = None,
    overrides: ConfigKeys = None,
    as_json: Json = False,
    plot: Plot = None,
) -> None:
    """Expert load on each GPU, and a placement that evens it."""
    result = dsv41sim.experts(
        counts,
        ep,
        redundant_experts,
        routing=routing,
        later=later,
        bias=bias,
        image_share=image_share,
        model=model,
        overrides=overrides,
    )
    if save_placement:
        result.save_placement(save_placement)
    show(result, as_json, plot)
