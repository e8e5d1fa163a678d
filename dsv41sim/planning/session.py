"""An agent task turn by turn: what each turn finds cached, and its time and cost on a deployment."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dsv41sim.engines.base import Deployment
from dsv41sim.errors import InputError
from dsv41sim.ledger import agents, caches, counts, vision
from dsv41sim.ledger.schedule import schedule
from dsv41sim.memory.budget import Memory
from dsv41sim.queueing.closed_loop import closed
from dsv41sim.queueing.predict import replica_load, slots, totals
from dsv41sim.spec.model import Model
from dsv41sim.spec.task import DEFAULT_EFFORT, Task
from dsv41sim.timing.kv_transfer import store_bytes_s
from dsv41sim.timing.step import StepModel

TWO_PASS_TRAFFIC = 2  # V4's mHC moves (4n + 4) d activations where V4.1's moves (2n + 2) d


@dataclass(frozen=True)
class Transcript:
    """Arrays with one value a turn."""

    input_tokens: Any
    cached_tokens: Any
    output_tokens: Any
    images: Any
    idle_s: Any  # since the cache was last used
    tool_s: Any
    away_s: float


@dataclass(frozen=True)
class Timing:
    """Arrays with one value a turn; `seconds` and `usd` have one such array a part."""

    seconds: dict[str, Any]
    usd: dict[str, Any]  # not a number where the GPU has no price
    replay_rows: Any
    transfer_bytes: Any

    def total_s(self, *left_out: str) -> float:
        return float(sum(part.sum() for name, part in self.seconds.items() if name not in left_out))

    @property
    def total_usd(self) -> float:
        return float(sum(part.sum() for part in self.usd.values()))


def transcript(model: Model, task: Task, traffic: Mapping[str, int]) -> Transcript:
    """Each prompt is the one before, its output and what the tool returned. `traffic` is the first turn."""
    growth = agents.effort_growth(task.effort) / agents.effort_growth(DEFAULT_EFFORT)
    output = max(round(traffic["output_tokens"] * growth), 1)
    side = vision.largest_square_patches(model)
    returned = task.tool_tokens + task.tool_images * vision.image_positions(model, side, side)
    longest = traffic["input_tokens"] + task.turns * (output + returned) - returned
    if longest > model.max_position_embeddings:
        raise InputError(
            f"The transcript grows to {longest:,} tokens, and {model.name} takes "
            f"{model.max_position_embeddings:,}. Use fewer turns, or fewer tokens in each."
        )
    turn = np.arange(task.turns)
    first, pauses = turn == 0, min(task.pauses, task.turns - 1)
    paused = np.isin(turn, np.ceil(np.linspace(0, task.turns - 1, pauses + 2)[1:-1]))
    inputs = traffic["input_tokens"] + turn * float(output + returned)
    tool_s = task.tool_s * ~first
    idle_s = tool_s + task.pause_s * (first | paused)
    cached = np.where(first, traffic["cached_tokens"], inputs - returned) * (idle_s <= task.bank_ttl_s)
    images = np.where(first, traffic["images"], task.tool_images)
    images = np.where(cached > 0, images, images.cumsum())  # a miss encodes every image again
    outputs = np.full(task.turns, float(output))
    return Transcript(inputs, cached, outputs, images, idle_s, tool_s, task.pause_s * int(paused.sum()))


def uncached(turns: Transcript) -> Transcript:
    """The same turns with no prefix cache: each computes its whole prompt, and encodes every image again."""
    images = turns.images.copy()
    for turn in np.flatnonzero(turns.cached_tokens[1:]) + 1:  # a turn that missed already counts them all
        images[turn] += images[turn - 1]
    return replace(turns, cached_tokens=0 * turns.cached_tokens, images=images)


def timing(
    deployment: Deployment,
    memory: Memory,
    task: Task,
    turns: Transcript,
    exact_replay: bool = False,
    two_pass_mhc: bool = False,
) -> Timing:
    """Each turn as one of `concurrency` like requests in flight, by the same model as `estimate`."""
    model, scenario = deployment.model, deployment.scenario
    steps = StepModel(deployment, mhc_passes=TWO_PASS_TRAFFIC if two_pass_mhc else 1)
    if not scenario.prefix_caching:
        turns = uncached(turns)
    # Earlier models keep their windows with a prefix. Some engines never keep V4.1's.
    never_kept = deployment.engine.scheduling(deployment).hit_replay_tokens > 0
    lost = (model.architecture == "v4.1") & ((turns.idle_s > task.window_ttl_s) | never_kept)
    steps.scheduling = steps.scheduling._replace(replay_rows=np.zeros(1))  # a part of its own below
    span = counts.exact_replay_rows(model, "encoder") if exact_replay else model.sliding_window
    replay_rows = np.minimum(turns.cached_tokens, span) * lost
    fetched = turns.cached_tokens * (turns.idle_s > task.gpu_ttl_s)
    transfer_bytes = caches.bank_bytes(model, fetched, deployment.formats)
    transfer_bytes = transfer_bytes + caches.window_bytes(model, fetched, deployment.formats) * ~lost

    def served(cached: Any, images: Any) -> dict[str, Any]:
        traffic = {
            "input_tokens": turns.input_tokens,
            "cached_tokens": cached,
            "output_tokens": turns.output_tokens,
            "images": images,
            "concurrency": float(scenario.concurrency),
            "request_rate": 0.0,
            "requests": 0.0,
            "varied": 1.0,
        }
        load = replica_load(traffic, deployment.replicas, slots(deployment, memory, traffic))
        return totals(closed(steps, load), traffic, deployment.replicas, "closed")

    plain, replayed = served(turns.cached_tokens, 0.0), served(turns.cached_tokens - replay_rows, 0.0)
    whole = served(turns.cached_tokens - replay_rows, turns.images * scenario.vision)

    def queue_s(state: dict[str, Any]) -> Any:
        """The wait for a free slot, by Little's law."""
        return state["saturated"] * (scenario.concurrency - state["running_requests"]) / state["requests_s"]

    # A part is what it adds to the time from admission to the first token.
    states = (whole, replayed, plain)
    firsts_s = np.minimum.accumulate([state["ttft_ms"] / 1e3 - queue_s(state) for state in states])
    on_gpus = {
        "vision": firsts_s[0] - firsts_s[1],
        "replay": firsts_s[1] - firsts_s[2],
        "prefill": firsts_s[2],
        "decode": whole["tpot_ms"] / 1e3 * (turns.output_tokens - 1),
    }
    turn_usd = (deployment.usd_per_hour or np.nan) / 3600 / whole["requests_s"]
    before_decode = np.where(turns.output_tokens > 1, whole["prefill_share"], 1)
    usd = {name: turn_usd * before_decode * on_gpus[name] / firsts_s[0] for name in on_gpus}
    usd["decode"] = turn_usd * (1 - before_decode)
    bytes_s = 1e9 * task.transfer_gb_s if task.transfer_gb_s else store_bytes_s(deployment.gpu)
    transfer_s = transfer_bytes / bytes_s
    queue = {"queue": queue_s(whole)} if whole["saturated"].any() else {}
    seconds = {**queue, "transfer": transfer_s, **on_gpus, "tools": turns.tool_s}
    return Timing(seconds, usd, replay_rows, transfer_bytes)


def switches(deployment: Deployment) -> Iterator[tuple[str, dict[str, Any]]]:
    """The mechanisms in use that a scenario can turn off, each with the fields that do so."""
    model, scenario = deployment.model, deployment.scenario
    readers = [layer.index for layer in schedule(model) if layer.ratio]
    no_candidates = {"candidate_source_layer_id": -1}

    def config(**keys: Any) -> dict[str, Any]:
        return {"overrides": scenario.overrides | keys}

    if scenario.bounded_replay:
        yield "decoder skipped in prefill", {"bounded_replay": False}
    if model.architecture == "v4.1":
        # A layer with a bank of its own selects in it, and cannot be skipped.
        yield (
            "shared banks, and all that they allow",
            config(kv_source_layer_ids=readers, index_source_layer_ids=readers, **no_candidates),
        )
        yield "reused selections", config(index_source_layer_ids=readers)
    if model.candidate_source is not None:
        yield "candidate blocks", config(**no_candidates)
    if "fp4" in deployment.formats.main:
        yield "FP4 main cache", config(kv_format="mxfp8")
    if scenario.draft_tokens:
        yield "speculative decoding", {"draft_tokens": 0, "accept_length": None}
