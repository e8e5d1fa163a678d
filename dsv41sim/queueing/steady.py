"""Latency and throughput of one replica under a load, in closed form. Every argument may be an array."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dsv41sim.queueing.closed_loop import closed
from dsv41sim.queueing.load import (
    Load,
    Steady,
    answer_steps,
    decode_batch,
    mean_prefill_ms,
    median_tpot_ms,
    new_tokens,
    prefill_batch,
    prefill_step_ms,
)
from dsv41sim.timing.step import StepModel

OVERLOAD_HORIZON_MS = 600_000  # an overloaded queue grows for ever: latency is that of its first 10 minutes
HALVINGS = 6


def poisson(
    steps: StepModel, load: Load, kinds: Any = None, loop: Callable[[StepModel, Load], Steady] = closed
) -> Steady:
    """Random arrivals. A request meets the others that Little's law puts in the system.

    Points with equal `kinds` differ only in rate. They try mostly the same loads, so each is solved once.
    """
    most = load.slots * steps.layout.dp + 0 * load.request_rate

    def completed_s(requests: Any) -> Any:
        trial = replace(load, requests=requests, varied=1)
        if kinds is None:
            return loop(steps, trial).request_rate
        _, first, places = np.unique(kinds + 1j * requests, return_index=True, return_inverse=True)
        trial = replace(
            trial, **{name: value[first] for name, value in vars(trial).items() if np.ndim(value)}
        )
        return loop(steps.take(first) if len(steps.layout.dp) > 1 else steps, trial).request_rate[places]

    def gap(requests: Any, rate: Any) -> Any:
        return np.log(requests / (1 + load.request_rate * requests / rate))

    full_rate, one = completed_s(most), np.ones_like(most)
    low, low_gap, high, high_gap = 0 * one, gap(one, completed_s(one)), np.log(most), gap(most, full_rate)
    for _ in range(HALVINGS):  # of the range of log(requests)
        middle = np.where(high_gap > 0, (low + high) / 2, high)
        found = gap(np.exp(middle), completed_s(np.exp(middle)))
        low, low_gap = np.where(found < 0, middle, low), np.where(found < 0, found, low_gap)
        high, high_gap = np.where(found < 0, high, middle), np.where(found < 0, high_gap, found)
    share = np.where(high_gap > 0, np.clip(low_gap / np.minimum(low_gap - high_gap, -1e-12), 0, 1), 1)
    state = loop(steps, replace(load, requests=np.exp(low + share * (high - low)), varied=1))

    capacity = np.maximum(full_rate, state.request_rate)
    use = load.request_rate / capacity
    calm = np.minimum(use, 0.999)
    # Sakasegawa's wait for a free slot, halved because service times hardly vary.
    slot_ms = 1e3 / capacity * calm ** (np.sqrt(2 * (most + 1)) - 1) / (1 - calm) / 2
    wait_ms = slot_ms + np.maximum(use - 1, 0) * OVERLOAD_HORIZON_MS / 2
    rate = np.minimum(load.request_rate, capacity)
    return replace(state, ttft_ms=state.ttft_ms + wait_ms, request_rate=rate, saturated=use >= 1)


def burst(steps: StepModel, load: Load) -> Steady:
    """All requests at once. Those that find no slot form later, equal rounds."""
    k = steps.constants
    per_rank = np.ceil(load.requests / steps.layout.dp)
    ranks = load.requests / per_rank
    rounds = np.ceil(per_rank / load.slots)
    per_rank = per_rank / rounds
    new, decode_steps = new_tokens(steps, load), answer_steps(steps, load)
    chunks = new / steps.scheduling.chunk_tokens
    prefill_steps, first_steps = np.ceil(per_rank * chunks), np.ceil(chunks)

    # Request i, counted from the last, rides in min(i * chunks, decode_steps) of the steps with prompts.
    partly = np.minimum(per_rank - 1, np.floor(decode_steps / chunks))
    ridden = chunks * partly * (partly + 1) / 2 + (per_rank - 1 - partly) * decode_steps
    later_steps = prefill_steps - first_steps
    ridden = steps.scheduling.mixes * np.minimum(ridden, later_steps * per_rank)
    tokens = per_rank * new / prefill_steps
    first = prefill_batch(steps, load, tokens, ranks)
    later = prefill_batch(steps, load, tokens, ranks, ranks * ridden / np.maximum(later_steps, 1e-9))
    decode = replace(
        decode_batch(steps, load, 1.0),
        decode_requests=np.maximum(per_rank - ridden / np.maximum(decode_steps, 1e-9), 1),
        decode_ranks=ranks,
    )
    first_ms = mean_prefill_ms(steps, load, first, 0.0, (per_rank <= 1) / first_steps)
    later_ms = prefill_step_ms(steps, load, later)
    step_ms = steps.step_ms(decode)

    def prefill_until_ms(requests: Any) -> Any:
        """The host takes prompts one by one, while the GPUs work on the earlier ones."""
        gpu_ms = (first_steps + steps.layout.pp - 1) * first_ms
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
    shared_steps = steps.scheduling.mixes * np.minimum((per_rank - median) * chunks, decode_steps)
    stalled_ms = np.where(
        steps.scheduling.mixes, shared_steps * later_ms, (per_rank - median) * chunks * later_ms
    )
    gpu_prefill_ms = first_steps * first_ms + later_steps * later_ms
    share = gpu_prefill_ms / (gpu_prefill_ms + decode_steps * step_ms)
    return Steady(
        step_ms=step_ms,
        ttft_ms=ttft_ms + (rounds - 1) / 2 * round_ms,
        tpot_ms=median_tpot_ms(steps, load, stalled_ms + (decode_steps - shared_steps) * step_ms, step_ms),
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
    decode = decode_batch(steps, load, load.requests, whole=True)
    tokens = decode.decode_requests * new_tokens(steps, load)
    prefill = prefill_batch(steps, load, tokens, decode.decode_ranks)
    if role == "vision":
        step_ms = decode.decode_requests * np.maximum(load.images, 1) * steps.image_ms
    else:
        step_ms = steps.step_ms(decode if role == "decode" else prefill)
    nothing, decodes = np.full_like(step_ms, np.nan), np.full_like(step_ms, role == "decode")
    steps_per_request = load.output_tokens / steps.drafting.accept_length if role == "decode" else 1
    return Steady(
        step_ms=step_ms,
        ttft_ms=nothing if role == "decode" else steps.host_ms(load.input_tokens) + step_ms * steps.layout.pp,
        tpot_ms=step_ms / steps.drafting.accept_length if role == "decode" else nothing,
        request_rate=1e3 * load.requests / (step_ms * steps_per_request),
        running=load.requests + 0 * step_ms,
        prefill_share=1 - decodes,
        saturated=(role != "vision") & (decode.decode_requests > load.slots + 0 * step_ms),
        decode=decode,
        prefill=prefill,
        prefill_step_share=1 - decodes,
    )


def steady(steps: StepModel, load: Load, mode: str, kinds: Any = None) -> Steady:
    """`mode` is the arrivals of a pool that does both phases, or else its role. See `poisson` for `kinds`."""
    solvers: dict[str, Callable[[StepModel, Load], Steady]] = {
        "closed": closed,
        "poisson": partial(poisson, kinds=kinds),
        "burst": burst,
    }
    return solvers[mode](steps, load) if mode in solvers else fixed_batch(steps, load, mode)
