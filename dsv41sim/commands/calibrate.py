from pathlib import Path
from typing import Annotated, Any

import typer

import dsv41sim
from dsv41sim.commands.options import Json, Plot, output_file, show, with_scenario
from dsv41sim.outputs import claim_output

DEFAULT_OUTPUT = "calibration.yaml"


@with_scenario
def command(
    files: Annotated[
        list[str],
        typer.Argument(
            help="Results of vllm bench serve, SGLang, guidellm, evalscope, genai-perf or aiperf, or a CSV"
        ),
    ],
    output: Annotated[
        str | None, output_file(f"{DEFAULT_OUTPUT} if unset", "--output", "--out", "-o")
    ] = None,
    as_json: Json = False,
    plot: Plot = None,
    **fields: Any,
) -> None:
    """Fit the time model to your own benchmark runs."""
    if output is None:
        if Path(DEFAULT_OUTPUT).exists():
            raise dsv41sim.InputError(f"{DEFAULT_OUTPUT} exists. Name it, or another file, with --output.")
        claim_output(DEFAULT_OUTPUT)
    show(dsv41sim.calibrate(*files, output=output or DEFAULT_OUTPUT, **fields), as_json, plot)
