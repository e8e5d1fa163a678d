"""Where one GPU's memory goes, whether the server starts, and what its cache then holds."""

from dataclasses import dataclass
from math import ceil, inf
from typing import Literal

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.defaults import CACHE_CAPS
from dsv41sim.engines.kv_pool import KvPool
from dsv41sim.ledger.numeric import Number
from dsv41sim.memory.host import host_failure
from dsv41sim.memory.offload import placed_weights
from dsv41sim.memory.weights import engram_table_bytes, host_copies
from dsv41sim.spec.gpu import GIB

# A start that failed with room for one buffer, and one that passed with room for two, set this.
LIVE_LOGIT_BUFFERS = 2

# Times the cache that sessions need at their mean length. Published hits fell at 1.4 and held at 2.6.
SAFE_HEADROOM = 2

Cause = Literal[
    "weights", "fraction", "logits", "scratch", "window pool", "context", "graphs", "cap", "request", "host"
]


@dataclass(frozen=True)
class Memory:
    """Sizes are per GPU and capacities per attention rank; `host_bytes` is for the whole deployment."""

    fits: bool  # the server starts
    cause: Cause | None
    reason: str  # why it does not; empty if it does
    weights_bytes: int
    offloaded_bytes: int  # more weights, which the host holds for each GPU
    kv_bytes: int  # the budget, window pools included; negative is the shortfall
    kv_tokens: int  # positions that the pages hold
    logged_kv_tokens: int
    host_bytes: int
    breakdown: dict[str, int]  # sums to the GPU's memory where the server starts
    longest_prompt_tokens: int | None  # a longer one kills the started server; None if none does
    pool: KvPool

    def resident_requests(self, tokens_per_request: Number) -> Number:
        """Decoding requests of this length that one rank's cache holds, whatever `max_requests` is."""
        pages_bytes = self.kv_tokens // self.pool.page_tokens * self.pool.page_bytes
        count = pages_bytes // self.pool.bytes_for(tokens_per_request)
        return int(count) if isinstance(count, float) else count

    def dies_on(self, prompt_tokens: Number) -> Number:
        """Whether one prompt of this length would kill the started server."""
        longest = self.longest_prompt_tokens
        return prompt_tokens > (inf if longest is None else longest)

    def holds(self, tokens: int) -> bool:
        """Whether the server starts with cache for one request of this length; a vision pool needs none."""
        return self.fits and (self.kv_bytes == 0 or self.resident_requests(tokens) >= 1)

    def serves(self, tokens: int) -> bool:
        return self.holds(tokens) and not self.dies_on(max(tokens, 1))

    @property
    def danger(self) -> str:
        """What would kill the started server; empty if nothing."""
        if self.longest_prompt_tokens is None:
            return ""
        if self.longest_prompt_tokens == 0:
            return "a full prefill chunk"
        return f"one prompt of over about {round(self.longest_prompt_tokens, -3):,} tokens"


def memory(deployment: Deployment, unexplained_bytes: float = 0) -> Memory:
    """`unexplained_bytes` is memory that a real log shows in use, beyond the scenario's own."""
    scenario, engine = deployment.scenario, deployment.engine
    unexplained_bytes += scenario.unexplained_bytes or 0
    weights, offloaded_bytes = placed_weights(deployment)
    extras, pages = engine.scratch(deployment), deployment.kv_pool
    weights_bytes, extras_bytes = sum(weights.values()), sum(extras.values())
    usable, taken_bytes = deployment.usable_bytes, weights_bytes + unexplained_bytes
    free = usable - taken_bytes
    cap, kv_bytes = _cap(deployment, pages, engine.kv_budget_bytes(deployment, taken_bytes, extras_bytes))
    if scenario.role == "vision":
        kv_bytes, pages = 0, KvPool(1, 1)
    spare = free - extras_bytes - kv_bytes
    failure = None
    if scenario.role != "vision":
        failure = _failure(deployment, weights_bytes, extras, free, kv_bytes, cap)
    if failure is None and (reason := host_failure(deployment)):
        failure = "host", reason
    count = 0 if failure else pages.pages(round(kv_bytes))
    breakdown = weights | {
        "window pool": pages.fixed_bytes,
        "kv pages": max(0, kv_bytes - pages.fixed_bytes),
        **extras,
        "driver and context": deployment.gpu.memory_bytes - usable,
        "unexplained": unexplained_bytes,
        "free": max(0, spare),
    }
    engram_bytes = deployment.replicas * host_copies(deployment) * engram_table_bytes(deployment.model)
    return Memory(
        fits=failure is None,
        cause=failure[0] if failure else None,
        reason=failure[1] if failure else "",
        weights_bytes=round(weights_bytes),
        offloaded_bytes=round(offloaded_bytes),
        kv_bytes=round(spare if failure and failure[0] == "cap" and spare < 0 else kv_bytes),
        kv_tokens=count * pages.page_tokens,
        logged_kv_tokens=engine.logged_tokens(deployment, pages, count),
        host_bytes=engram_bytes + scenario.n_gpus * round(offloaded_bytes),
        breakdown={name: round(size) for name, size in breakdown.items() if size},
        longest_prompt_tokens=None if failure else engine.longest_prompt_tokens(deployment, spare),
        pool=pages,
    )


def _cap(deployment: Deployment, pages: KvPool, kv_bytes: float) -> tuple[str | None, float]:
    """The field that sets the KV budget in place of the fraction, if one does, and the budget.

    A cap in tokens only ever lowers the budget. One in bytes or blocks is allocated whatever is free.
    """
    scenario = deployment.scenario
    field = next((field for field in CACHE_CAPS if getattr(scenario, field)), None)
    if field is None:
        return None, kv_bytes
    value = getattr(scenario, field)
    if field == "kv_cache_bytes":
        return field, value
    count = value if field == "kv_cache_blocks" else value // pages.page_tokens
    size_bytes = (
        ceil(pages.fixed_bytes + pages.reserved_bytes + count * pages.page_bytes) + 1
    )  # a spare byte outlasts rounding
    return (None, kv_bytes) if field == "max_kv_tokens" and size_bytes > kv_bytes else (field, size_bytes)


def logged_tokens(deployment: Deployment, kv_bytes: float) -> int:
    """The token count that the engine logs for a KV budget of this size."""
    pages = deployment.kv_pool
    return deployment.engine.logged_tokens(deployment, pages, pages.pages(kv_bytes))


def _gib(size_bytes: float) -> str:
    return f"{size_bytes / GIB:,.1f} GiB"


def _failure(
    deployment: Deployment,
    weights_bytes: float,
    extras: dict[str, float],
    free: float,
    kv_bytes: float,
    cap: str | None,
) -> tuple[Cause, str] | None:
    """The first thing that stops the start, in the order that the engine meets them."""
    scenario, engine, pages = deployment.scenario, deployment.engine, deployment.kv_pool
    fraction, extras_bytes = f"mem_fraction {scenario.mem_fraction:g}", sum(extras.values())
    spare = free - extras_bytes - kv_bytes
    if free <= 0:
        return "weights", (
            f"The weights take {_gib(weights_bytes)} per GPU, and a {deployment.gpu.name} has "
            f"{_gib(free + weights_bytes)} for them."
        )
    after_weights = engine.kv_budget_bytes(deployment, deployment.usable_bytes - free, 0)
    if after_weights <= 0 and not cap:
        return "fraction", (
            f"The weights take {_gib(weights_bytes)} per GPU, and {fraction} allows only "
            f"{_gib(after_weights + weights_bytes)}."
        )
    logits = engine.startup_logit_bytes(deployment)
    if logits and LIVE_LOGIT_BUFFERS * logits > free - extras_bytes:
        score_bytes = logits // (scenario.max_batched_tokens * scenario.max_context)
        return "logits", (
            f"The indexer's logits buffer takes {_gib(logits)} ({scenario.max_batched_tokens:,} batched "
            f"tokens x {scenario.max_context:,} context x {score_bytes} B). "
            f"Start-up needs room for {LIVE_LOGIT_BUFFERS}, and {_gib(max(0, free - extras_bytes))} is free."
        )
    if kv_bytes <= 0:
        largest = max(extras, key=extras.__getitem__)
        return "scratch", (
            f"Scratch memory takes {_gib(extras_bytes)} ({largest}: {_gib(extras[largest])}), and the "
            f"weights leave {_gib(after_weights)} at {fraction}, so nothing is left for KV."
        )
    if cap in ("kv_cache_bytes", "kv_cache_blocks") and spare < 0:
        return "cap", (
            f"{cap} {getattr(scenario, cap):,} takes {_gib(kv_bytes)} per GPU, and the weights and scratch "
            f"memory leave {_gib(max(0, kv_bytes + spare))}."
        )
    if cap and pages.pages(kv_bytes) < 1:
        return "cap", f"{cap} {getattr(scenario, cap):,} is less than one page of {pages.page_tokens} tokens."
    if pages.pages(kv_bytes) < 1 and pages.fixed_bytes:
        return "window pool", (
            f"The sliding-window pool for {scenario.max_requests:,} running requests takes "
            f"{_gib(pages.fixed_bytes)}, and the whole KV budget is {_gib(kv_bytes)}."
        )
    needed = engine.least_kv_bytes(deployment, pages)
    if pages.pages(kv_bytes) * pages.page_bytes < needed:
        return "context", (
            f"One request of max_context {scenario.max_context:,} needs {_gib(needed)} of KV, and "
            + (f"{cap} gives {_gib(kv_bytes)}." if cap else f"{_gib(kv_bytes - pages.fixed_bytes)} is left.")
        )
    graphs = extras_bytes - extras["activations"]
    if spare + extras["activations"] < 0:
        return "graphs", (
            f"Graph capture takes {_gib(graphs)}, and {fraction} leaves only {_gib(spare + extras_bytes)} "
            "outside the weights and KV."
        )
    return None
