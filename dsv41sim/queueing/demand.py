"""Step 1 of the closed form: what one request asks of the front end and of the scheduler."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dsv41sim.queueing.load import Load, new_tokens
from dsv41sim.timing.step import StepModel

VARIATION = 0.25
TINY = 1e-9


@dataclass(frozen=True)
class Demand:
    running: Any  # requests that hold a slot
    ranks: Any  # attention ranks that have any
    tokens: Any  # of a prompt, to compute
    budget: Any  # prompt tokens that one rank takes in a step
    own_steps: Any  # steps that a prompt takes by itself
    decode_steps: Any  # of the median answer
    tokenise_ms: Any  # on a tokeniser, which takes one prompt at a time
    front_ms: Any  # from the client to the scheduler, tokenising included

    @property
    def per_rank(self) -> Any:
        return self.running / self.ranks

    @property
    def chunks(self) -> Any:
        """Steps that a prompt adds to a queue of others."""
        return self.tokens / self.budget

    @property
    def last_tokens(self) -> Any:
        """In the last step of a prompt that runs by itself."""
        return np.maximum(self.tokens - (self.own_steps - 1) * self.budget, 1)


def demand(steps: StepModel, load: Load) -> Demand:
    policy, drafting, dp = steps.scheduling, steps.drafting, steps.layout.dp
    running = np.minimum(load.concurrency, load.slots * dp)
    ranks, tokens = np.minimum(running, dp), new_tokens(steps, load)
    later_tokens = load.output_tokens - 1  # the first comes from prefill
    decode_steps = np.minimum(
        (later_tokens + drafting.overshoot_tokens) / drafting.accept_length, later_tokens
    )
    # Decoding requests use the token budget too. They cannot start faster than prompts end.
    decoding = np.minimum(running / ranks - 1, decode_steps * policy.chunk_tokens / tokens)
    page = policy.chunk_multiple_tokens  # an engine that fills whole pages gives prompts all of the budget
    budget = policy.chunk_tokens - np.where(
        page > 1, 0, policy.mixes * decoding * (1 + drafting.draft_tokens)
    )
    padded = np.where(load.varied, tokens + (page - 1) / 2, page * np.ceil(tokens / page))
    budget = np.maximum(budget * tokens / padded, 1)
    chunks = tokens / budget
    own_steps = np.where(load.varied, _mean_ceil(chunks, VARIATION), np.ceil(chunks - TINY))
    front_ms = steps.host_ms(load.input_tokens + 0 * running)
    tokenise_ms = front_ms - steps.host_ms(0 * running)
    return Demand(running, ranks, tokens, budget, own_steps, decode_steps, tokenise_ms, front_ms)


def _mean_ceil(mean: Any, variation: float) -> Any:
    """The mean of ceil(x), for x uniform within `variation` of `mean`."""

    def integral(x: Any) -> Any:
        whole = np.ceil(x)
        return whole * (x - (whole - 1) / 2)

    return (integral(mean * (1 + variation)) - integral(mean * (1 - variation))) / (2 * variation * mean)
