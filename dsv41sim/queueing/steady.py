"""Latency and throughput of one replica under a load, in closed form. Every argument may be an array."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dsv41sim.queueing.closed_loop import closed
from dsv41sim.queueing.load import Load, Steady, constant, decode_batch, new_tokens, prefill_batch
from dsv41sim.queueing.waves import burst
from dsv41sim.timing.step import StepModel

OVERLOAD_HORIZON_MS = 600_000  # an overloaded queue grows for ever: latency is that of its first 10 minutes
HALVINGS = 6
EDGE_SHARES = (0.9, 0.75, 0.6, 0.45)  # of the largest batch in a graph, where such a state is sought


def poisson(
    steps: StepModel, load: Load, kinds: Any = None, loop: Callable[[StepModel, Load], Steady] = closed
) -> Steady:
    """Random arrivals. A request meets the others that Little's law puts in the system.

    Points with equal `kinds` differ only in rate. They try mostly the same loads, so each is solved once.
    """
    most = load.slots * steps.layout.dp + 0 * load.request_rate
    run_ms = np.where(load.requests > 0, 1e3 * load.requests / load.request_rate, np.inf)

    def completed_s(requests: Any, request_rate: Any = load.request_rate) -> Any:
        trial = replace(load, concurrency=requests, request_rate=request_rate, varied=1, requests=0)
        if kinds is None:
            return loop(steps, trial).request_rate
        _, first, places = np.unique(kinds + 1j * requests, return_index=True, return_inverse=True)
        trial = replace(
            trial, **{name: value[first] for name, value in vars(trial).items() if np.ndim(value)}
        )
        return loop(steps.take(first) if len(steps.layout.dp) > 1 else steps, trial).request_rate[places]

    def gap(requests: Any, rate: Any) -> Any:
        """A short run ends before the system has filled."""
        life_ms = 1e3 * requests / rate
        shorter, longer = np.minimum(life_ms, run_ms), np.maximum(life_ms, run_ms)
        return np.log(requests / (1 + load.request_rate * shorter / 1e3 * (1 - shorter / longer / 3)))

    def root(high: Any, high_gap: Any) -> Any:
        low, low_gap, high = 0 * most, idle_gap, np.log(high)
        for _ in range(HALVINGS):  # of the range of log(requests)
            middle = np.where(high_gap > 0, (low + high) / 2, high)
            found = gap(np.exp(middle), completed_s(np.exp(middle)))
            low, low_gap = np.where(found < 0, middle, low), np.where(found < 0, found, low_gap)
            high, high_gap = np.where(found < 0, high, middle), np.where(found < 0, high_gap, found)
        share = np.where(high_gap > 0, np.clip(low_gap / np.minimum(low_gap - high_gap, -1e-12), 0, 1), 1)
        return np.exp(low + share * (high - low))

    full_rate, idle_gap = completed_s(most), gap(1, completed_s(np.ones_like(most)))
    high, high_gap = most, gap(most, full_rate)
    in_flight, has_room = root(high, high_gap), (load.requests > 0) & (high_gap > 0)
    # Steps that outgrow the graphs are slower, so a server that starts empty may settle at a smaller batch.
    edge = steps.layout.dp * steps.inputs.host.decode_graph_tokens / (1 + steps.drafting.draft_tokens)
    if np.any(passed := (in_flight > EDGE_SHARES[-1] * edge) & (edge < most)):
        for share in EDGE_SHARES:
            probe = np.clip(share * edge, 1, most)
            lower = passed & ((found := gap(probe, completed_s(probe))) > 0)
            high, high_gap = np.where(lower, probe, high), np.where(lower, found, high_gap)
        in_flight, has_room = root(high, high_gap), has_room | (high < most)
    state = loop(steps, replace(load, concurrency=in_flight, varied=1, requests=0))

    # Once requests wait for slots they come in as answers end, as in a closed loop, and so in fuller steps.
    capacity = np.maximum(np.maximum(full_rate, completed_s(2 * most, 0.0)), state.request_rate)
    capacity = np.where(has_room, np.inf, capacity)
    use = load.request_rate / capacity
    calm = np.minimum(use, 0.999)
    # Sakasegawa's wait for a free slot, halved because service times hardly vary.
    slot_ms = 1e3 / capacity * calm ** (np.sqrt(2 * (most + 1)) - 1) / (1 - calm) / 2
    # A run ends before its queue can grow for ever, and lasts until its last answer ends.
    horizon_ms = np.where(load.requests > 0, run_ms, OVERLOAD_HORIZON_MS)
    backlog_ms = np.maximum(use - 1, 0) * horizon_ms / 2
    wait_ms = np.minimum(slot_ms, np.sqrt(1e3 / capacity * horizon_ms) / 2) + backlog_ms
    latency_ms = state.ttft_mean_ms + state.tpot_mean_ms * (load.output_tokens - 1)
    rate = np.minimum(load.request_rate, capacity) / (1 + latency_ms / run_ms / np.maximum(use, 1))
    return replace(
        state,
        ttft_quantiles_ms=state.ttft_quantiles_ms + wait_ms,
        ttft_mean_ms=state.ttft_mean_ms + wait_ms,
        request_rate=rate,
        saturated=use >= 1,
    )


def fixed_batch(steps: StepModel, load: Load, role: str) -> Steady:
    """One step of a pool that does one thing, with all its requests in that step."""
    decode = decode_batch(steps, load, load.concurrency, whole=True)
    tokens = decode.decode_requests * new_tokens(steps, load)
    prefill = prefill_batch(steps, load, tokens, decode.decode_ranks)
    if role == "vision":
        step_ms = decode.decode_requests * np.maximum(load.images, 1) * steps.image_ms
    else:
        step_ms = steps.step_ms(decode if role == "decode" else prefill)
    nothing, decodes = np.full_like(step_ms, np.nan), np.full_like(step_ms, role == "decode")
    steps_per_request = load.output_tokens / steps.drafting.accept_length if role == "decode" else 1
    ttft_ms = nothing if role == "decode" else steps.host_ms(load.input_tokens) + step_ms * steps.layout.pp
    tpot_ms = step_ms / steps.drafting.accept_length if role == "decode" else nothing
    return Steady(
        step_ms=step_ms,
        ttft_quantiles_ms=constant(ttft_ms),
        tpot_quantiles_ms=constant(tpot_ms),
        ttft_mean_ms=ttft_ms,
        tpot_mean_ms=tpot_ms,
        request_rate=1e3 * load.concurrency / (step_ms * steps_per_request),
        running=load.concurrency + 0 * step_ms,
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
