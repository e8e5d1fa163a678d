"""Everything that the suite takes from inside dsv41sim. The rest of it uses the public API alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import dsv41sim
from dsv41sim.readers.traces.files import read_trace
from dsv41sim.simulation.pool import start_pool
from dsv41sim.simulation.scheduler.drafting import decode_steps

# The field that counts clients who pause between turns.
USERS = "users" if "users" in dsv41sim.Scenario.model_fields else "concurrency"


def decoder_skip(fit: Any) -> bool:
    """Whether our times assume that prefill runs the decoder on a prompt's last rows only."""
    return fit._deployment.skips_decoder


def expert_kernel(fit: Any) -> str | None:
    """The expert kernel that our times assume, as the engine's flag names it."""
    return fit.scenario.moe_backend


class Times:
    """What `simulate` took as given in one replay: all that is not the work of a scheduler."""

    def __init__(self, simulation: Any, trace_file: Path, clients: int | None) -> None:
        trace = read_trace(trace_file)
        pool = start_pool(simulation.pools[0], trace, simulation.tiers)
        self._table = pool.times
        # By request, in the order of the simulation's frame.
        self.tokenise_s, self.other_host_s = (each.tolist() for each in pool.host_s(trace))
        self.decode_steps = decode_steps(pool, np.maximum(trace.output_tokens, 1), clients, 0).tolist()

    def step_s(self, ranks: Sequence[tuple[Sequence[int], Sequence[tuple[int, int]]]]) -> float:
        """One step. Each rank has its decoding requests' contexts, and its chunks as (past, tokens)."""
        batches = []
        for contexts, chunks in ranks:
            tokens = sum(size for _, size in chunks)
            past = sum(before * size for before, size in chunks) // max(tokens, 1)
            batches.append((len(contexts), sum(contexts) / max(len(contexts), 1), tokens, past, len(chunks)))
        if any(chunks for _, chunks in ranks):
            return self._table.step_s(batches)
        counts = [len(contexts) for contexts, _ in ranks]
        context = max(sum(contexts) for contexts, _ in ranks) / max(counts)
        return self._table.decode_s(max(counts), context, sum(counts))
