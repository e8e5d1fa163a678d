"""A trace as the uniform traffic on which a plan screens its options."""

from math import ceil
from typing import Any

from dsv41sim.memory.resolve import scenario_model
from dsv41sim.readers.traces.trace import Trace
from dsv41sim.simulation.cache.reuse import measure_reuse
from dsv41sim.simulation.experiment import mean_rate
from dsv41sim.spec.scenario import Scenario


def trace_means(trace: Trace, given: Scenario) -> dict[str, Any]:
    """The trace as uniform traffic, with an unlimited cache's hits and room for its longest request."""
    input_tokens = max(1, round(trace.input_tokens.mean()))
    hit_tokens = max(measure_reuse(trace).hit_tokens, trace.cached_tokens.sum()) / len(trace)
    longest = int((trace.input_tokens + trace.output_tokens).max())
    limit = scenario_model(given).max_position_embeddings
    return {
        "input_tokens": input_tokens,
        "cached_tokens": min(round(hit_tokens), input_tokens),
        "output_tokens": max(1, round(trace.output_tokens.mean())),
        "images": ceil(trace.images.mean()),
        "max_context": min(limit, 1 << (longest + 1).bit_length()),
        "request_rate": None if given.concurrency else mean_rate(trace),
    }
