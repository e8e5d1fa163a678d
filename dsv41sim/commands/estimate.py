from typing import Any

import dsv41sim
from dsv41sim.commands.options import Cases, Json, Plot, Vary, show, varied, with_scenario


@with_scenario
def command(
    cases: Cases = None, vary: Vary = None, as_json: Json = False, plot: Plot = None, **fields: Any
) -> None:
    """Latency, throughput and cost, and where the time goes."""
    show(dsv41sim.estimate(cases=cases, vary=varied(vary, fields), **fields), as_json, plot)
