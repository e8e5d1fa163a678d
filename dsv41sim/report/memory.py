"""A deployment's memory in sentences."""

from collections.abc import Iterator

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.defaults import request_tokens
from dsv41sim.ledger.caches import kv_bytes_per_position
from dsv41sim.memory.budget import SAFE_HEADROOM, Memory
from dsv41sim.memory.host import SYSTEM_BYTES, host_need, host_warning, replicas_on_node
from dsv41sim.memory.weights import engram_table_bytes
from dsv41sim.readers.config import load_model
from dsv41sim.report.view import gib
from dsv41sim.spec.gpu import GIB

_LABELS = ("name", "aliases", "source")
USUAL_LENGTHS = (8 * 1024, 128 * 1024, 1024 * 1024)


def setup(deployment: Deployment) -> str:
    gpus = f"{deployment.scenario.n_gpus} x {deployment.gpu.name}"
    replicas = f"{deployment.replicas} replicas of " if deployment.replicas > 1 else ""
    return f"{gpus}, {deployment.engine.label}, {replicas}{deployment.layout}"


def resident_in_all(deployment: Deployment, found: Memory, tokens: int) -> int:
    return deployment.ranks * found.resident_requests(tokens)


def _model_label(deployment: Deployment) -> str:
    """The model's name, with what differs from the model of that name."""
    model, stock = deployment.model, load_model(deployment.scenario.model)
    changes = [
        f"{key} {value}" for key, value in model if value != getattr(stock, key) and key not in _LABELS
    ]
    return f"{model.name} ({', '.join(changes)})" if changes else model.name


def verdict(deployment: Deployment, found: Memory, host_cache_gb: float = 0) -> Iterator[str]:
    """The answer first, then what the cache and the host hold."""
    starts = "Starts if patched" if deployment.needs_patch else "Starts"
    yield f"{starts if found.fits else 'Does not start'}: {_model_label(deployment)} on {setup(deployment)}."
    if not found.fits:
        yield found.reason
    elif found.kv_tokens:
        yield from _capacity(deployment, found)
    offloaded_bytes = found.offloaded_bytes * deployment.scenario.n_gpus
    if engram_bytes := found.host_bytes - offloaded_bytes:
        table_bytes = engram_table_bytes(deployment.model)
        copies = engram_bytes // table_bytes
        each = f", in {copies} copies of {gib(table_bytes)}" if copies > 1 else ""
        growth = host_need(deployment).engram_bytes / (copies * table_bytes / deployment.replicas)
        rounded = f"; pinning rounds that up by {growth - 1:.0%}" if growth > 1.01 else ""
        yield f"Host RAM: {gib(engram_bytes)} pinned for Engram{each}{rounded}."
    if offloaded_bytes:
        yield f"Host RAM: {gib(offloaded_bytes)} pinned for offloaded weights, read over the host link."
    if found.cause != "host" and not deployment.gpu.unified_memory:
        yield _node_text(deployment, host_cache_gb)


def _node_text(deployment: Deployment, host_cache_gb: float) -> str:
    need, replicas = host_need(deployment, host_cache_gb), replicas_on_node(deployment)
    peak, serving = (replicas * size + SYSTEM_BYTES for size in (need.peak_bytes, need.serving_bytes))
    subject = f"A node with {replicas} replicas" if replicas > 1 else "A node"
    of = f" of its {deployment.gpu.host_gb:,.0f}" if deployment.gpu.host_gb else ""
    loaded = f" while loading, then {serving / GIB:,.0f}" if peak > serving else ""
    return f"{subject} needs {peak / GIB:,.0f}{of} GiB of RAM{loaded}."


def _capacity(deployment: Deployment, found: Memory) -> Iterator[str]:
    scenario, ranks = deployment.scenario, deployment.ranks
    each = f" on each of {ranks} attention ranks" if ranks > 1 else ""
    yield (
        f"KV: {gib(found.kv_bytes)} per GPU holds {found.kv_tokens:,} tokens{each}; "
        f"{deployment.engine.title} logs {found.logged_kv_tokens:,}."
    )
    yield (
        f"A position takes {found.pool.bytes_per_position:,.0f} B here, and "
        f"{kv_bytes_per_position(deployment.model):,.0f} B by design."
    )
    asked = [request_tokens(scenario)] if scenario.input_tokens else USUAL_LENGTHS
    lengths = sorted({min(length, scenario.max_context) for length in asked})
    counts = "; ".join(f"{resident_in_all(deployment, found, n):,} of {n:,}" for n in lengths)
    running = ranks * scenario.max_requests
    yield f"Resident requests: {counts} tokens. At most {running:,} run at once (max_requests)."
    if scenario.concurrency and scenario.input_tokens:
        share, logged = (ranks * n // scenario.concurrency for n in (found.kv_tokens, found.logged_kv_tokens))
        by_log = f" ({logged:,} by the logged figure)" if logged != share else ""
        yield f"{scenario.concurrency:,} sessions get {share:,} tokens of cache each{by_log}."


def warnings(deployment: Deployment, found: Memory, host_cache_gb: float = 0) -> Iterator[str]:
    """How a server that starts can still fail."""
    scenario = deployment.scenario
    if not found.kv_tokens:
        return
    if warning := host_warning(deployment, host_cache_gb):
        yield warning
    if found.danger:
        yield (
            f"{found.danger.capitalize()} would kill the server, because prefill scratch lies outside "
            "mem_fraction. Lower max_batched_tokens or mem_fraction."
        )
    if found.resident_requests(scenario.max_context) < 1:
        yield f"The cache is shorter than max_context {scenario.max_context:,}; longer requests are rejected."


def load_warnings(deployment: Deployment, found: Memory) -> Iterator[str]:
    """Where the cache is too small for the scenario's traffic."""
    scenario = deployment.scenario
    if found.kv_tokens and scenario.concurrency and scenario.input_tokens:
        resident = resident_in_all(deployment, found, request_tokens(scenario))
        if scenario.prefix_caching is False:
            if resident < scenario.concurrency:
                yield f"Only {resident:,} of {scenario.concurrency:,} requests stay resident; the rest queue."
        elif resident < scenario.concurrency:
            yield (
                f"Only {resident:,} of {scenario.concurrency:,} sessions stay resident. Past this cliff, "
                "prefix hits collapse and requests queue."
            )
        elif resident < SAFE_HEADROOM * scenario.concurrency:
            yield (
                f"The cache has only {resident / scenario.concurrency - 1:.0%} to spare. Sessions grow and "
                "vary in length, and prefix hits fall off a cliff once they overflow it."
            )


def engram_notes(deployment: Deployment) -> Iterator[str]:
    scenario, tables = deployment.scenario, len(deployment.model.engram_layer_ids)
    size = engram_table_bytes(deployment.model)
    if tables > 1 and scenario.role != "vision":
        yield (
            f"Engram is {tables} tables, {gib(size)} in all. A quoted {size / tables / GIB:.0f} GiB is one "
            "table: logs give a line for each."
        )
    if tables and scenario.engram == "host" and deployment.engine.engram_in_shm and scenario.dp > 1:
        yield f"Attention ranks on a node share one copy of Engram, which can need {gib(size)} of /dev/shm."
