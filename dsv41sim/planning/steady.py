"""Latency and throughput of one replica under a load, in closed form. Every argument may be an array."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dsv41sim.cost.batch import Batch
from dsv41sim.cost.step import StepModel

OVERLOAD_HORIZON_MS = 600_000  # an overloaded queue grows for ever: latency is that of its first 10 minutes
ROOT_STEPS = 7
# Prefill ranks with unequal prompts wait for each other: 5.9% at two ranks and 13.6% at four (vLLM's blog).
LOCKSTEP_LOSS = 0.068  # for each doubling of the ranks


@dataclass(frozen=True)
class Load:
    """What one replica is asked to do."""

    input_tokens: Any
    cached_tokens: Any
    output_tokens: Any
    images: Any
    slots: Any  # requests that one attention rank can run at once
    varied: Any  # lengths differ between requests, so they do not move in waves
    requests: Any = 1.0
    request_rate: Any = 0.0  # per second


@dataclass(frozen=True)
class Steady:
    step_ms: Any  # a step without prompts; in a prefill or vision pool, that pool's step
    ttft_ms: Any
    tpot_ms: Any
    request_rate: Any  # completed per second
    running: Any  # requests admitted at once
    prefill_share: Any  # of the GPUs' busy time
    saturated: Any  # requests wait for a free slot, or arrive faster than they are served
    decode: Batch
    prefill: Batch
    prefill_step_share: Any  # of the time, in steps that hold prompts
    backlog: Any = False  # prompts stand in a queue that never drains


def new_tokens(steps: StepModel, load: Load) -> Any:
    """Rows that prefill computes. A full hit still computes its last token."""
    replayed = np.minimum(load.cached_tokens, steps.rig.replay_rows)
    return np.maximum(load.input_tokens - load.cached_tokens + replayed, 1)


def _decoding(steps: StepModel, load: Load, requests: Any, whole: bool = False) -> Batch:
    """`requests` of the replica, dealt round its ranks."""
    per_rank = requests / steps.rig.dp
    per_rank = np.ceil(per_rank) if whole else np.maximum(per_rank, np.minimum(requests, 1))
    ranks = np.maximum(requests / np.maximum(per_rank, 1e-9), 1)
    return Batch(per_rank, load.input_tokens + load.output_tokens / 2, decode_ranks=ranks)


def _prefilling(steps: StepModel, load: Load, tokens: Any, ranks: Any, riders: Any = 0.0) -> Batch:
    """The mean step of a prefill, with `riders` of the replica's requests decoding in it."""
    new = new_tokens(steps, load)
    return replace(
        _decoding(steps, load, riders),
        prefill_tokens=tokens,
        prefill_past_tokens=load.input_tokens - (new + np.minimum(tokens, new)) / 2,
        prefill_requests=np.maximum(tokens / new, 1),
        prefill_ranks=np.clip(ranks, 1, steps.rig.dp),
    )


def _prefill_ms(steps: StepModel, load: Load, batch: Batch) -> Any:
    images = load.images * batch.prefill_tokens / new_tokens(steps, load)
    return steps.step_ms(batch) + images * steps.image_ms


def _decode_steps(steps: StepModel, load: Load) -> Any:
    """The first token comes from prefill."""
    return (load.output_tokens - 1) / steps.rig.accept_length


def _tpot_ms(steps: StepModel, load: Load, decode_ms: Any, step_ms: Any) -> Any:
    return np.maximum(decode_ms / np.maximum(load.output_tokens - 1, 1), step_ms / steps.rig.accept_length)


def _occupied(places: Any, throws: Any) -> Any:
    """Expected places that are hit by so many random throws."""
    places = np.maximum(places, 1 + 1e-9)
    return -places * np.expm1(throws * np.log1p(-1 / places))


def _largest(mean: Any, count: Any) -> Any:
    """About the largest of `count` Poisson draws with this mean."""
    return mean + 0.76 * np.log(count) ** 0.85 * np.sqrt(mean)


def closed(steps: StepModel, load: Load) -> Steady:
    """A fixed number of users, each sending a request when the last one ends.

    Time is first counted in steps. Over one request's life every running request is prefilled once:
    the prompts that arrive in one step (or one waiting period) form an event, which takes one or
    more steps. Engines that mix carry the decoding requests along in those steps; others stall them.
    """
    x, k = steps.rig, steps.constants
    running = np.minimum(load.requests, load.slots * x.dp)
    per_rank, others = np.maximum(running / x.dp, 1), 1 - 1 / running
    new, decode_steps = new_tokens(steps, load), _decode_steps(steps, load)
    chunks = new / x.chunk_tokens
    own_steps = np.maximum(chunks, 1)

    # A rank prefills one chunk a step: a queue with constant service, which grows to match at saturation.
    slack = decode_steps + own_steps - per_rank * chunks
    queue_steps = x.mixes * (np.sqrt(slack**2 + 2 * chunks**2 * (per_rank - 1)) - slack) / 2
    vote_steps = (x.wait_steps - 1) / 2
    life_steps = np.maximum(decode_steps + vote_steps + x.mixes * own_steps + queue_steps, 1e-9)
    decoding = running * decode_steps / life_steps

    in_waves = (x.drafts == 0) & (load.varied == 0)
    events = np.where(in_waves, 1, _occupied(life_steps / x.wait_steps, running))
    mean_requests = running / events / x.dp
    event_requests = np.where(in_waves, per_rank, np.clip(_largest(mean_requests, x.dp), 1, per_rank))
    event_steps = np.maximum(own_steps, event_requests * chunks)
    rank_steps = per_rank / event_requests * event_steps * np.minimum(running / x.dp, 1)
    rank_steps = np.where(x.mixes, np.minimum(rank_steps, life_steps), rank_steps)
    # Ranks step together, so one rank's prompt slows all; in a mixing engine their prompts overlap.
    overlapped = life_steps * (1 - (1 - np.minimum(rank_steps / life_steps, 1)) ** x.dp)
    prefill_steps = events * event_steps
    prefill_steps = np.where(
        x.mixes, np.minimum(prefill_steps, np.maximum(overlapped, event_steps)), prefill_steps
    )
    ranks = x.dp * rank_steps / prefill_steps
    tokens = running * new / (x.dp * rank_steps)

    decode = _decoding(steps, load, np.maximum(decoding, 1))
    prefill = _prefilling(steps, load, tokens, ranks, x.mixes * decoding * others)
    step_ms, prefill_ms = steps.step_ms(decode), _prefill_ms(steps, load, prefill)
    prefill_ms *= 1 + load.varied * LOCKSTEP_LOSS * np.log2(prefill.prefill_ranks)
    plain_steps = np.maximum(life_steps - x.mixes * prefill_steps, 0)
    busy_ms = plain_steps * step_ms + prefill_steps * prefill_ms

    host_ms = steps.host_ms(load.input_tokens)
    ahead_steps = np.minimum(
        k.wave_share * (event_steps - own_steps), np.where(in_waves, k.wave_steps, np.inf)
    )
    prefill_step_share = prefill_steps * prefill_ms / busy_ms
    # The median request waits out a step with prompts once those take half of the time.
    behind_prefill = prefill_step_share**4 / (prefill_step_share**4 + (1 - prefill_step_share) ** 4)
    inflight_ms = others * (k.inflight_steps * step_ms + behind_prefill * prefill_ms)
    own_ms = (own_steps + x.pp - 1 + np.maximum(ahead_steps, queue_steps)) * prefill_ms
    ttft_ms = host_ms + inflight_ms + vote_steps * step_ms + own_ms
    idle_ms = (host_ms + (x.pp - 1) * prefill_ms) / running
    decode_ms = np.maximum(busy_ms + idle_ms - ttft_ms, decode_steps * step_ms)
    decode_ms = np.minimum(
        decode_ms, np.where(x.mixes, decode_steps * np.maximum(prefill_ms, step_ms), np.inf)
    )
    ttft_ms = np.where(
        decode_steps > 0, np.maximum(ttft_ms, busy_ms + idle_ms - decode_ms), busy_ms + idle_ms
    )
    ttft_ms = np.maximum(ttft_ms, host_ms + (own_steps + x.pp - 1) * prefill_ms)
    life_ms = ttft_ms + decode_ms + k.acceptance_spread * others * (x.drafts > 0) * decode_steps * step_ms
    riding_ms = x.mixes * np.minimum(step_ms, prefill_ms) * np.minimum(decoding * others, 1)
    return Steady(
        step_ms=step_ms,
        ttft_ms=ttft_ms + (load.requests / running - 1) * life_ms,
        tpot_ms=_tpot_ms(steps, load, decode_ms, step_ms),
        request_rate=1e3 * running / life_ms,
        running=running,
        prefill_share=prefill_steps * (prefill_ms - riding_ms) / busy_ms,
        saturated=load.requests > running,
        decode=decode,
        prefill=prefill,
        prefill_step_share=prefill_step_share,
        backlog=(x.mixes > 0) & (slack < 0) & (decode_steps > 0),
    )


def poisson(steps: StepModel, load: Load, loop: Callable[[StepModel, Load], Steady] = closed) -> Steady:
    """Random arrivals. A request meets the others that Little's law puts in the system."""
    most = load.slots * steps.rig.dp + 0 * load.request_rate

    def at(requests: Any) -> tuple[Steady, Any]:
        state = loop(steps, replace(load, requests=requests, varied=1))
        return state, np.log(requests / (1 + load.request_rate * requests / state.request_rate))

    (full, high_gap), low_gap = at(most), at(np.ones_like(most))[1]
    low, high = np.zeros_like(high_gap), np.log(most + 0 * high_gap)
    for step in range(ROOT_STEPS):  # in log(requests): halve the range, then interpolate
        share = 0.5 if step < 3 else low_gap / np.minimum(low_gap - high_gap, -1e-12)
        middle = low + np.where(high_gap > 0, np.clip(share, 0, 1), 1) * (high - low)
        state, gap = at(np.exp(middle))
        low, low_gap = np.where(gap < 0, middle, low), np.where(gap < 0, gap, low_gap)
        high, high_gap = np.where(gap < 0, high, middle), np.where(gap < 0, high_gap, gap)

    capacity = np.maximum(full.request_rate, state.request_rate)
    use = load.request_rate / capacity
    calm = np.minimum(use, 0.999)
    # Sakasegawa's wait for a free slot, halved because service times hardly vary.
    slot_ms = 1e3 / capacity * calm ** (np.sqrt(2 * (most + 1)) - 1) / (1 - calm) / 2
    wait_ms = slot_ms + np.maximum(use - 1, 0) * OVERLOAD_HORIZON_MS / 2
    rate = np.minimum(load.request_rate, capacity)
    return replace(state, ttft_ms=state.ttft_ms + wait_ms, request_rate=rate, saturated=use >= 1)


def burst(steps: StepModel, load: Load) -> Steady:
    """All requests at once. Those that find no slot form later, equal rounds."""
    x, k = steps.rig, steps.constants
    per_rank = np.ceil(load.requests / x.dp)
    ranks = load.requests / per_rank
    rounds = np.ceil(per_rank / load.slots)
    per_rank = per_rank / rounds
    new, decode_steps = new_tokens(steps, load), _decode_steps(steps, load)
    chunks = new / x.chunk_tokens
    prefill_steps = np.maximum(per_rank * chunks, 1)
    first_steps = np.maximum(chunks, 1)

    # Request i, counted from the last, rides in min(i * chunks, decode_steps) of the steps with prompts.
    partly = np.minimum(per_rank - 1, np.floor(decode_steps / chunks))
    ridden = chunks * partly * (partly + 1) / 2 + (per_rank - 1 - partly) * decode_steps
    later_steps = prefill_steps - first_steps
    ridden = x.mixes * np.minimum(ridden, later_steps * per_rank)
    tokens = per_rank * new / prefill_steps
    first = _prefilling(steps, load, tokens, ranks)
    later = _prefilling(steps, load, tokens, ranks, ranks * ridden / np.maximum(later_steps, 1e-9))
    decode = replace(
        _decoding(steps, load, 1.0),
        decode_requests=np.maximum(per_rank - ridden / np.maximum(decode_steps, 1e-9), 1),
        decode_ranks=ranks,
    )
    first_ms, later_ms = _prefill_ms(steps, load, first), _prefill_ms(steps, load, later)
    step_ms = steps.step_ms(decode)

    def prefill_until_ms(requests: Any) -> Any:
        """The host takes prompts one by one, while the GPUs work on the earlier ones."""
        gpu_ms = (first_steps + x.pp - 1) * first_ms
        gpu_ms += np.clip(np.ceil(requests * chunks) - first_steps, 0, later_steps) * later_ms
        queued = load.input_tokens * (requests * ranks - ranks) * 1e-3 * k.prompt_token_us
        inflight_ms = (per_rank * ranks > 1) * k.inflight_steps * step_ms
        return (
            steps.host_ms(load.input_tokens)
            + inflight_ms
            + np.maximum(gpu_ms, queued + first_steps * first_ms)
        )

    prefill_ms = prefill_until_ms(per_rank)
    round_ms = prefill_ms + decode_steps * step_ms
    median = 1 + (per_rank - 1) * np.minimum(k.wave_share, 1)
    ttft_ms = prefill_until_ms(median)
    shared_steps = x.mixes * np.minimum((per_rank - median) * chunks, decode_steps)
    stalled_ms = np.where(x.mixes, shared_steps * later_ms, (per_rank - median) * chunks * later_ms)
    gpu_prefill_ms = first_steps * first_ms + later_steps * later_ms
    share = gpu_prefill_ms / (gpu_prefill_ms + decode_steps * step_ms)
    return Steady(
        step_ms=step_ms,
        ttft_ms=ttft_ms + (rounds - 1) / 2 * round_ms,
        tpot_ms=_tpot_ms(steps, load, stalled_ms + (decode_steps - shared_steps) * step_ms, step_ms),
        request_rate=1e3 * load.requests / (rounds * round_ms),
        running=per_rank * ranks,
        prefill_share=share,
        saturated=rounds > 1,
        decode=decode,
        prefill=later,
        prefill_step_share=share,
    )


def fixed_batch(steps: StepModel, load: Load, role: str) -> Steady:
    """One step of a pool that does one thing, with all its requests in that step."""
    decode = _decoding(steps, load, load.requests, whole=True)
    tokens = decode.decode_requests * new_tokens(steps, load)
    prefill = _prefilling(steps, load, tokens, decode.decode_ranks)
    if role == "vision":
        step_ms = decode.decode_requests * np.maximum(load.images, 1) * steps.image_ms
    else:
        step_ms = steps.step_ms(decode if role == "decode" else prefill)
    nothing, decodes = np.full_like(step_ms, np.nan), np.full_like(step_ms, role == "decode")
    steps_per_request = load.output_tokens / steps.rig.accept_length if role == "decode" else 1
    return Steady(
        step_ms=step_ms,
        ttft_ms=nothing if role == "decode" else steps.host_ms(load.input_tokens) + step_ms * steps.rig.pp,
        tpot_ms=step_ms / steps.rig.accept_length if role == "decode" else nothing,
        request_rate=1e3 * load.requests / (step_ms * steps_per_request),
        running=load.requests + 0 * step_ms,
        prefill_share=1 - decodes,
        saturated=(role != "vision") & (decode.decode_requests > load.slots + 0 * step_ms),
        decode=decode,
        prefill=prefill,
        prefill_step_share=1 - decodes,
    )


def steady(steps: StepModel, load: Load, mode: str) -> Steady:
    """`mode` is the arrivals of a pool that does both phases, or else the pool's role."""
    solvers = {"closed": closed, "poisson": poisson, "burst": burst}
    return solvers[mode](steps, load) if mode in solvers else fixed_batch(steps, load, mode)
