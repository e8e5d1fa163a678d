"""What one request asks of the front end and of the scheduler, counted in steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dsv41sim.queueing.load import Load, new_tokens
from dsv41sim.spec.traffic import VARIATION
from dsv41sim.timing.step import StepModel

TINY = 1e-9
UNRELATED_STEPS = 1e9  # the deviation of random arrivals, which do not follow answers' ends
IN_FLIGHT_STEPS = 1.5  # that an arrival misses: half of the running step, and the one already scheduled


@dataclass(frozen=True)
class Demand:
    running: Any  # requests that hold a slot
    ranks: Any  # attention ranks that have any
    tokens: Any  # of a prompt, to compute
    budget: Any  # prompt tokens that one rank takes in a step
    own_steps: Any  # steps that a prompt takes by itself
    answer_steps: Any  # of the mean answer, after its first token
    answer_skew: Any  # that mean over the median
    answer_deviation: Any  # the standard deviation of the steps until a client's next request
    length_variation: Any  # of a prompt's length, either way
    tokenise_ms: Any  # on a tokeniser, which takes one prompt at a time
    front_ms: Any  # from the client to the scheduler, tokenising included

    @property
    def per_rank(self) -> Any:
        return self.running / self.ranks

    @property
    def chunks(self) -> Any:
        """Steps that a prompt adds to a queue of others."""
        return self.tokens / self.budget


def demand(steps: StepModel, load: Load, burst: bool) -> Demand:
    """Answers that are hard to draft weigh more the more clients there are, and not in a lone `burst`."""
    policy, drafting = steps.scheduling, steps.drafting
    running = np.minimum(load.concurrency, load.slots * steps.layout.dp)
    ranks, tokens = np.minimum(running, steps.layout.dp), new_tokens(steps, load)
    variation = VARIATION * load.varied
    lasts = load.requests > load.concurrency if burst else True
    hardness = steps.constants.acceptance_spread * np.where(load.request_rate > 0, 1, 1 - 1 / running)
    skew = np.where(lasts & (drafting.uneven > 0), 1 + hardness, 1)
    answer_steps, deviation = _answer_steps(steps, load, skew, variation)

    # Decoding requests use the token budget too, and they cannot start faster than prompts end.
    decoding = np.minimum(running / ranks - 1, answer_steps * policy.chunk_tokens / tokens)
    decode_rows = policy.mixes * decoding * (1 + drafting.draft_tokens)
    page = policy.chunk_multiple_tokens  # an engine that fills whole pages gives prompts all of the budget
    padded = np.where(load.varied, tokens + (page - 1) / 2, page * np.ceil(tokens / page))
    budget = np.maximum((policy.chunk_tokens - np.where(page > 1, 0, decode_rows)) * tokens / padded, 1)
    chunks = tokens / budget
    own_steps = np.where(load.varied, _mean_ceiling(chunks), np.ceil(chunks - TINY))

    front_ms = steps.host_ms(load.input_tokens + 0 * running)
    return Demand(
        running=running,
        ranks=ranks,
        tokens=tokens,
        budget=budget,
        own_steps=own_steps,
        answer_steps=answer_steps,
        answer_skew=skew,
        answer_deviation=np.where(load.request_rate > 0, UNRELATED_STEPS, deviation),
        length_variation=variation,
        tokenise_ms=front_ms - steps.host_ms(0 * running),
        front_ms=front_ms,
    )


def _answer_steps(steps: StepModel, load: Load, skew: Any, variation: Any) -> tuple[Any, Any]:
    """Their mean and standard deviation. Accepted drafts are a renewal process."""
    drafting, tokens = steps.drafting, load.output_tokens - 1
    accepted = drafting.accept_length
    mean = np.minimum(skew * (tokens + drafting.overshoot_tokens) / accepted, tokens)
    luck = tokens * np.maximum(2 * drafting.overshoot_tokens + 1 - accepted, 0) / accepted**2
    hardness = 2 * (skew - 1) * (1 - accepted / (drafting.draft_tokens + 1))  # a log-normal's variance
    return mean, np.sqrt(drafting.uneven * luck + mean**2 * (hardness + variation**2 / 3))


def _mean_ceiling(mean: Any) -> Any:
    """The mean of ceil(x), for x uniform within VARIATION of `mean`."""

    def integral(x: Any) -> Any:
        whole = np.ceil(x)
        return whole * (x - (whole - 1) / 2)

    return (integral(mean * (1 + VARIATION)) - integral(mean * (1 - VARIATION))) / (2 * VARIATION * mean)


def next_start(step: Any, period: Any) -> Any:
    """`step` rounded up to a multiple of `period`, with a ramp of one step that keeps it continuous."""
    return period * (np.floor(step / period) + np.minimum(step % period, 1))


def largest_of(count: Any) -> Any:
    """The expected largest of `count` standard normal draws, to within 3% up to 200 of them."""
    return 0.76 * np.log(np.maximum(count, 1)) ** 0.85
