from typing import Annotated, Any

import dsv41sim
from dsv41sim.commands.cache import amount
from dsv41sim.commands.options import Cases, Json, Plot, Vary, show, varied, with_scenario


@with_scenario
def command(
    host_cache_gb: Annotated[float | None, amount("Host DRAM for prefixes, per replica")] = None,
    cases: Cases = None,
    vary: Vary = None,
    as_json: Json = False,
    plot: Plot = None,
    **fields: Any,
) -> None:
    """Does the server start, what does it hold, and what fixes it."""
    show(
        dsv41sim.fit(cases=cases, vary=varied(vary, fields), host_cache_gb=host_cache_gb, **fields),
        as_json,
        plot,
    )
