"""The longest requests of planned traffic. A plan is timed on the mean request, but has to take these."""

from typing import Any

import numpy as np

from dsv41sim.engines.defaults import request_tokens
from dsv41sim.memory.resolve import scenario_model
from dsv41sim.simulation.traffic import VARIATION, conversation_traffic
from dsv41sim.spec.scenario import Scenario
from dsv41sim.spec.workload import load_workload

TAIL_SHARE = 0.999  # of the requests, which a plan's context must take
SAMPLED_CLIENTS, SAMPLED_REQUESTS = 2000, 20_000


def request_lengths(given: Scenario) -> Any:
    """Positions that requests fill, as a replay of this traffic would draw them. `given` has its traffic."""
    workload = load_workload(given.workload) if given.workload else None
    if workload and workload.growth_tokens and given.arrivals != "burst":
        clients = given.model_copy(update={"concurrency": SAMPLED_CLIENTS, "request_rate": None})
        trace = conversation_traffic(clients, workload, SAMPLED_REQUESTS, seed=0)
        return trace.input_tokens + trace.output_tokens - 1
    spread = VARIATION if given.lengths == "varied" else 0
    return np.ceil(request_tokens(given) * np.linspace(1 - spread, 1 + spread, 101))


def tail_tokens(given: Scenario, lengths: Any) -> int:
    """The longest request that a planned server must serve. A stated `max_context` is served in full."""
    limit = given.max_context or scenario_model(given).max_position_embeddings
    tail = limit if given.max_context else np.quantile(lengths, TAIL_SHARE, method="higher")
    return max(request_tokens(given), int(min(tail, limit - 1)))
