"""Changes that make a server start, or give it more cache, in the order worth trying."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.defaults import CACHE_CAPS, request_tokens
from dsv41sim.errors import InputError
from dsv41sim.memory.budget import Memory, memory
from dsv41sim.memory.resolve import resolve
from dsv41sim.memory.server import Changes, Server, under
from dsv41sim.memory.startup import LIMITS, SMALLEST_CONTEXT, power_of_two, repairs
from dsv41sim.spec.scenario import Scenario

LEAST_GAIN = 0.01
LEAST_REQUESTS = 64  # suggested where the load is unknown and the server already starts
# Giving one of these up loses a feature; every other change only tunes.
_FEATURES = ("max_context", "vision", "draft_tokens", "max_graph_tokens")
_GRAPH_CAUSES = ("graphs", "scratch")  # which smaller graphs may cure
_COSTS = {
    "engram": "needs host RAM",
    "mem_fraction": "less headroom",
    "max_batched_tokens": "slower prefill",
    "max_requests": "more requests queue",
    "swa_prefix_tails": "fewer prefix hits",
    "swa_full_tokens_ratio": "a window pool of fixed size",
    "kv_dtype": "other kernels",
    "index_dtype": "other kernels",
    "ep": "uneven expert load",
    "max_context": "shorter requests",
    "vision": "no images",
    "draft_tokens": "slower decode",
    "max_graph_tokens": "slower decode beyond the graphs",
    "n_gpus": "another layout",
    **dict.fromkeys(CACHE_CAPS, "the cache takes what is free"),
}


@dataclass(frozen=True)
class Remedy:
    changes: Changes
    deployment: Deployment
    memory: Memory
    known_cost: str = ""  # if not that of lowering the field

    @property
    def cost(self) -> str:
        """What the change gives up."""
        fields = ["n_gpus"] if "n_gpus" in self.changes else self.changes
        danger = f"; dies on {self.memory.danger}" if self.memory.danger else ""
        if self.changes == {"engram": "gpu"}:
            return f"less KV{danger}"
        return (self.known_cost or ", ".join(_COSTS[field] for field in fields)) + danger


def remedies(given: Scenario, deployment: Deployment, found: Memory) -> list[Remedy]:
    """For a server that starts, changes by tokens gained. Else safe ones come first, then tuning."""
    shared = server_remedies(given, deployment, found, Server(given, deployment))
    return [replace(remedy, deployment=under(remedy.deployment, given)) for remedy in shared]


def server_remedies(given: Scenario, deployment: Deployment, found: Memory, server: Server) -> list[Remedy]:
    """As `remedies`, but their deployments are the server's own trials, without this scenario's traffic."""
    singles, length = [], request_tokens(given)
    serves = found.serves(length)
    for field, values in _knobs(deployment, found, length):
        trials = (
            Remedy({field: value}, *trial)
            for value in values
            if (trial := server.trial({field: value}, length)) and trial[1].serves(length)
        )
        best = (
            next((each for each in trials if _gains(each.memory, found)), None) if serves else _least(trials)
        )
        if best:
            singles.append(best)
    singles.sort(key=lambda remedy: -remedy.memory.kv_tokens)
    if serves:
        return _more_requests(given, server, length) + singles
    tuning = [remedy for remedy in singles if remedy.changes.keys().isdisjoint(_FEATURES)]
    larger = [] if any(not remedy.memory.danger for remedy in tuning) else _other_layout(given, length)
    if not tuning and len(changes := repairs(server, found, LIMITS, length, length)) > 1:
        trial = server.trial(changes, length)
        tuning += [Remedy(changes, *trial)] if trial and trial[1].serves(length) else []
    losses = [remedy for remedy in singles if remedy not in tuning]
    return sorted(tuning + losses + larger, key=lambda remedy: bool(remedy.memory.danger))


def _more_requests(given: Scenario, server: Server, length: int) -> list[Remedy]:
    """Where the load is above max_requests, no gain in cache helps until that is raised."""
    deployment = server.deployment
    changes = {"max_requests": ceil((given.concurrency or 0) / deployment.ranks)}
    if changes["max_requests"] <= deployment.scenario.max_requests:
        return []
    trial = server.trial(changes, length)
    return [Remedy(changes, *trial, "slower steps")] if trial and trial[1].serves(length) else []


def _least(trials: Iterator[Remedy]) -> Remedy | None:
    """The smallest change that holds the longest request, or else the smallest that starts."""
    first = None
    for trial in trials:
        if trial.memory.holds(trial.deployment.scenario.max_context):
            return trial
        first = first or trial
    return first


def _gains(after: Memory, before: Memory) -> bool:
    """More tokens, and no new way to die on a long prompt."""
    limit = after.longest_prompt_tokens
    return after.kv_tokens > (1 + LEAST_GAIN) * before.kv_tokens and (
        limit is None or before.dies_on(limit + 1)
    )


def _halvings(value: int, least: int) -> list[int]:
    return [1 << bits for bits in range((value - 1).bit_length() - 1, -1, -1) if 1 << bits >= least]


def _knobs(deployment: Deployment, found: Memory, length: int) -> Iterator[tuple[str, list[Any]]]:
    """Each field that can free memory, with the values to try in turn."""
    scenario, layout, engine = deployment.scenario, deployment.layout, deployment.engine
    serves = found.serves(length)
    for cap in (*CACHE_CAPS, "swa_full_tokens_ratio"):
        if getattr(scenario, cap):
            yield cap, [None]
    fractions = (0.9, 0.95) if serves else (0.85, 0.88, 0.9, 0.92, 0.95, 0.97, 0.985)
    yield "mem_fraction", [value for value in fractions if value > scenario.mem_fraction]
    if serves:
        requests = power_of_two(ceil((scenario.concurrency or 0) / deployment.ranks) or LEAST_REQUESTS)
        if requests < scenario.max_requests:
            yield "max_requests", [requests]
        yield "max_batched_tokens", _halvings(min(scenario.max_batched_tokens, 8192), 2048)[:1]
        if length:
            yield "max_context", [max(power_of_two(length + 1), SMALLEST_CONTEXT)]
    else:
        yield "max_requests", _halvings(scenario.max_requests, 1)
        yield "max_batched_tokens", _halvings(scenario.max_batched_tokens, 256)
        yield "max_context", _halvings(scenario.max_context, max(length, SMALLEST_CONTEXT))
        rows = 1 + scenario.draft_tokens
        smaller = _halvings(scenario.max_graph_tokens // rows, 16) if found.cause in _GRAPH_CAUSES else []
        yield "max_graph_tokens", [*(rows * requests for requests in smaller), 0]
    if scenario.engram == "gpu":
        yield "engram", ["host"]
    elif scenario.engram == "host" and not serves:
        yield "engram", ["gpu"]
    if scenario.swa_prefix_tails > scenario.max_requests:
        yield "swa_prefix_tails", [scenario.max_requests]
    yield "kv_dtype", list(engine.compact_kv_dtypes)
    yield "index_dtype", ["mxfp4"]
    if layout.expert_shards > 1:
        yield "ep", [layout.stage_gpus]
    if scenario.vision:
        yield "vision", [False]
    if scenario.draft_tokens:
        yield "draft_tokens", [0]


def _other_layout(given: Scenario, length: int) -> list[Remedy]:
    """The smallest replica that does start."""
    unset = dict.fromkeys(("tp", "dp", "ep", "cp", "n_gpus"))
    try:
        larger = resolve(given.model_copy(update=unset))
    except InputError:
        return []
    found = memory(larger)
    sizes = {name: size for name, size in larger.layout._asdict().items() if size > 1 or getattr(given, name)}
    return [Remedy(sizes | {"n_gpus": larger.layout.gpus}, larger, found)] if found.serves(length) else []
