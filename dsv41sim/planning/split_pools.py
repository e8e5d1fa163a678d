"""Candidates with separate prefill and decode pools, and a vision pool where there are images."""

from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np

from dsv41sim.planning.candidates import (
    Candidates,
    Constraints,
    ReplicaTypes,
    SizedPool,
    refine,
    replica_counts,
)
from dsv41sim.queueing.closed_loop import closed
from dsv41sim.queueing.load import Load, Steady, constant
from dsv41sim.queueing.steady import fixed_batch, poisson
from dsv41sim.timing.kv_transfer import HANDOVER_S, send_s
from dsv41sim.timing.step import StepModel

MAX_USE = 0.8  # of a link or a vision GPU; beyond it their queues would matter
# Requests that an arrival finds in a prefill replica, at which its latency is tabulated.
_WAITING = np.concatenate([[0], np.geomspace(0.02, 256, 40)])


def decoding(steps: StepModel, load: Load) -> Steady:
    """A decode replica under a closed loop of requests whose prompts are done."""
    running = np.minimum(load.concurrency, load.slots * steps.layout.dp)
    state = fixed_batch(steps, replace(load, concurrency=running), "decode")
    spread = 1 + steps.constants.acceptance_spread * (steps.drafting.draft_tokens > 0)
    queued = load.concurrency > running
    return replace(
        state,
        ttft_quantiles_ms=constant(state.step_ms),
        ttft_mean_ms=state.step_ms,
        request_rate=state.request_rate / spread,
        saturated=queued,
    )


def _transfer_ms(types: ReplicaTypes) -> Any:
    """For each replica, how long a prompt's KV keeps one GPU's link busy."""
    tokens = int(types.traffic["input_tokens"])
    by_formats = {deployment.formats: deployment for deployment in types.deployments}
    seconds = {formats: send_s(deployment, tokens) for formats, deployment in by_formats.items()}
    return 1e3 * np.array([seconds[deployment.formats] for deployment in types.deployments])


class PrefillCurves:
    """Each prefill replica's TTFT against its request rate, KV transfer included: (replica, point)."""

    def __init__(self, types: ReplicaTypes, images: float) -> None:
        kinds = np.repeat(np.arange(len(types.deployments)), len(_WAITING))
        waiting = np.tile(_WAITING, len(types.deployments))
        load = replace(
            types.load(kinds, 1, stressed=False), concurrency=1 + waiting, output_tokens=1, varied=1
        )
        state = closed(types.steps.take(kinds), replace(load, images=images))
        shape = (len(types.deployments), len(_WAITING))
        transfer_ms = _transfer_ms(types)
        link_rate = MAX_USE * 1e3 * types.gpus / transfer_ms
        rates = (waiting / (1 + waiting) * state.request_rate).reshape(shape)  # by Little's law
        self.rates = np.minimum(np.maximum.accumulate(rates, axis=1), link_rate[:, None])
        self.ttft_ms = np.maximum.accumulate(state.ttft_ms.reshape(shape), axis=1)
        self.ttft_ms += transfer_ms[:, None] + 1e3 * HANDOVER_S

    def along(self, wanted: Any, known: Any, x: Any, left: float, right: Any) -> Any:
        """`wanted` where `known` equals `x`, which is (candidate, replica)."""
        columns = [
            np.interp(x[:, kind], known[kind], wanted[kind], left, right) for kind in range(len(known))
        ]
        return np.stack(columns, axis=1)


def _can_pair(prefill: ReplicaTypes, decode: ReplicaTypes) -> Any:
    """(decode replica, prefill replica): whether the engine lets one hand requests to the other."""
    engine = decode.deployments[0].engine
    return np.array(
        [
            [engine.pairing_refusal(front, back) is None for front in prefill.deployments]
            for back in decode.deployments
        ]
    )


def split_candidates(
    prefill: ReplicaTypes, decode: ReplicaTypes, vision: ReplicaTypes | None, mode: str, limits: Constraints
) -> Candidates:
    """Each size of each decode pool, with the fewest prefill GPUs that feed it and keep its prefixes."""
    traffic = decode.traffic
    curves = PrefillCurves(prefill, 0 if vision else traffic["images"])
    vision_ms = traffic["images"] * vision.steps.image_ms[0] if vision else 0.0

    def decode_state(kinds: Any, replicas: Any, stressed: bool) -> tuple[Steady, Any]:
        """With its total request rate. A closed loop is sized as if every user were decoding."""
        steps, load = decode.steps.take(kinds), decode.load(kinds, replicas, stressed)
        if mode == "poisson":
            return poisson(steps, load, kinds, decoding), np.full(len(kinds), traffic["request_rate"])
        state = decoding(steps, load)
        return state, state.request_rate / state.running * np.minimum(
            traffic["concurrency"], replicas * state.running
        )

    def weigh(kinds: Any, replicas: Any) -> tuple[Any, ...]:
        state, rate = decode_state(kinds, replicas, stressed=True)
        tpot_ms = state.tpot_ms * decode.margins["tpot_ms"][kinds]
        passes = ~state.saturated & (tpot_ms <= limits.tpot_ms)
        users = np.maximum(
            traffic["concurrency"], (mode == "poisson") * replicas * decode.sessions(state.running, replicas)
        )
        return passes, ~state.saturated, tpot_ms, state.ttft_ms, rate, users

    kinds, counts, _, keeps_up, tpot_ms, first_step_ms, rate, users = refine(
        *replica_counts(decode.gpus, limits), weigh
    )
    held_rate = (
        rate[:, None] * prefill.margins["output_tok_s"]
    )  # (candidate, prefill replica), as are those below
    vision_gpus = np.ceil(held_rate.max(axis=1) * vision_ms / 1e3 / MAX_USE)
    other_gpus = counts * decode.gpus[kinds] + vision_gpus
    other_ms = first_step_ms + vision_ms
    room = (limits.max_gpus - other_gpus[:, None]) // prefill.gpus
    allowed_ms = limits.ttft_ms / prefill.margins["ttft_ms"] - other_ms[:, None]
    replica_rate = curves.along(curves.rates, curves.ttft_ms, allowed_ms, 0, None)
    fewest = np.maximum(np.ceil(users[:, None] / prefill.prefixes), 1)
    replicas = np.ceil(held_rate / np.maximum(0.999 * replica_rate, 1e-12))
    replicas = np.clip(replicas, fewest, np.maximum(room, 1))
    usable = (room >= fewest) & _can_pair(prefill, decode)[kinds]
    if limits.exact_gpus:
        replicas = np.maximum(room, 1)
        usable &= other_gpus[:, None] + replicas * prefill.gpus == limits.exact_gpus
    ttft_ms = curves.along(curves.ttft_ms, curves.rates, held_rate / replicas, 0, np.inf) + other_ms[:, None]
    ttft_ms = np.where(usable, ttft_ms * prefill.margins["ttft_ms"], np.inf)
    # The fewest GPUs that meet the limit, then the quickest; failing that, the quickest.
    gpus = np.where((ttft_ms <= limits.ttft_ms) & np.isfinite(ttft_ms), replicas * prefill.gpus, np.inf)
    chosen = np.lexsort((ttft_ms, gpus), axis=1)[:, 0]
    replicas, ttft_ms = (table[np.arange(len(kinds)), chosen] for table in (replicas, ttft_ms))

    def build(candidate: int) -> tuple[list[SizedPool], dict[str, float]]:
        state, total = decode_state(kinds[[candidate]], counts[[candidate]], stressed=False)
        kind, requests_s, tpot = chosen[candidate], total.item(), state.tpot_ms.item()
        prefill_ms = np.interp(
            requests_s / replicas[candidate], curves.rates[kind], curves.ttft_ms[kind]
        ).item()
        ttft = prefill_ms + state.ttft_ms.item() + vision_ms
        batch = int(traffic["concurrency"]) or int(counts[candidate]) * ceil(state.running.item())
        if mode != "poisson":  # users also wait for their prompts
            requests_s = batch / (batch / requests_s + ttft / 1e3)
        pools = [
            SizedPool(
                prefill.deployments[kind], int(replicas[candidate]), ceil(requests_s * prefill_ms / 1e3)
            ),
            SizedPool(decode.deployments[kinds[candidate]], int(counts[candidate]), batch),
        ]
        if vision:
            pools.append(
                SizedPool(vision.deployments[0], int(vision_gpus[candidate]), int(vision_gpus[candidate]))
            )
        return pools, {"ttft_ms": ttft, "tpot_ms": tpot, "requests_s": requests_s}

    n_gpus = other_gpus + replicas * prefill.gpus[chosen]
    level = np.maximum(decode.level[kinds], prefill.level[chosen])
    evaluated = len(kinds) + curves.rates.size
    keeps_up &= np.isfinite(ttft_ms)
    return Candidates(
        n_gpus, level, keeps_up, ttft_ms, tpot_ms, build, lambda i: decode.kind(kinds[i]), evaluated
    )
