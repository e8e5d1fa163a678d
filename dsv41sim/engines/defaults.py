"""The value that an engine gives each field that the user leaves unset."""

from math import ceil
from typing import Any

from dsv41sim.engines.base import Engine
from dsv41sim.engines.layout import Layout
from dsv41sim.engines.release import MTP_DRAFTS, CacheRecord
from dsv41sim.errors import InputError
from dsv41sim.spec.gpu import Gpu
from dsv41sim.spec.model import Model
from dsv41sim.spec.scenario import Scenario

UNIFIED_MEM_FRACTION = 0.8  # where the host shares the GPU's memory, vLLM's docs ask for a lower one
SGLANG_UNWINDOWED_REQUESTS = 2048
SGLANG_TAILS_PER_REQUEST = 4
CACHE_CAPS = ("kv_cache_blocks", "kv_cache_bytes", "max_kv_tokens")  # of two that are set, the first holds


def default_drafts(model: Model) -> int:
    return model.dspark_block_size or MTP_DRAFTS


def check_settings(given: Scenario, gpu: Gpu, engine: Engine) -> None:
    """Refuse a cap or an offload that the engine has no setting for."""
    for field in (*CACHE_CAPS, "cpu_offload_gb"):
        if getattr(given, field) and not any(flag.field == field for flag in engine.flags):
            own = [flag.field for flag in engine.flags if field in CACHE_CAPS and flag.field in CACHE_CAPS]
            way_out = f"Use {' or '.join(dict.fromkeys(own))}" if own else "Leave it out"
            raise InputError(f"{engine.title} has no setting for {field}. {way_out}.")
    if given.cpu_offload_gb and gpu.unified_memory:
        raise InputError(f"A {gpu.name} shares its memory with the host. Leave out cpu_offload_gb.")
    if engine.name == "sglang" and (given.cpu_offload_gb or 0) % 1:
        raise InputError(f"SGLang offloads whole GiB. Use cpu_offload_gb {ceil(given.cpu_offload_gb or 0)}.")


def features(given: Scenario, model: Model, engine: Engine, layout: Layout) -> dict[str, Any]:
    """What is loaded and switched on. A setting for a part that is absent is dropped."""
    drafts = given.draft_tokens
    if drafts is None:
        drafts = engine.draft_tokens if model.drafter else 0
        if model.drafter and (given.accept_length or 1) > 1 and not drafts:
            drafts = default_drafts(model)
    if drafts and not model.drafter:
        raise InputError(f"{model.name} has no drafter. Use draft_tokens 0.")
    if (given.accept_length or 1) > drafts + 1:
        raise InputError(
            f"accept_length {given.accept_length:g} is above draft_tokens + 1. Use at most {drafts + 1}."
        )
    vision = bool(model.vision_num_hidden_layers) and given.vision is not False
    if not vision and (given.role == "vision" or given.images):
        way_out = "Turn vision on" if model.vision_num_hidden_layers else "Choose a model with one"
        raise InputError(f"Images need the vision tower. {way_out}, or use images 0.")
    if given.role == "vision" and not engine.vision_pools:
        raise InputError(
            f"{engine.title} cannot run this vision tower apart. Use role prefill, or engine vllm."
        )
    return {
        "role": given.role or "both",
        "engram": (given.engram if model.engram_layer_ids else None) or engine.engram,
        "vision": vision,
        "bounded_replay": model.architecture == "v4.1" and _bounded_replay(given, engine, layout),
        "prefix_caching": given.prefix_caching is not False,
        "draft_tokens": drafts,
        "verify": (given.verify if drafts else None) or "fixed",
        "routing": given.routing or "real",
        "redundant_experts": given.redundant_experts or 0,
        "prefill_wait_steps": _or(given.prefill_wait_steps, engine.prefill_wait_steps),
    }


def _bounded_replay(given: Scenario, engine: Engine, layout: Layout) -> bool:
    mixed_attention = engine.name == "sglang" and layout.tp > 1 and layout.dp > 1
    if given.bounded_replay and mixed_attention:
        raise InputError(
            "SGLang refuses bounded replay where attention is both tensor- and data-parallel. "
            f"Use tp 1 with dp {layout.tp * layout.dp}, or turn bounded_replay off."
        )
    if layout.cp > 1 and given.prefix_caching is False and engine.name == "vllm":
        return False  # it turns replay off itself (models/deepseek_v41/attention.py)
    shared_prompt = engine.name == "sglang" and layout.cp > 1
    return _or(given.bounded_replay, engine.bounded_replay and not (mixed_attention or shared_prompt))


def limits(
    given: Scenario, model: Model, gpu: Gpu, engine: Engine, layout: Layout, chosen: dict[str, Any]
) -> dict[str, Any]:
    """The scheduler's limits for one attention rank, and the memory fraction. `chosen` is `features`."""
    tier = next(
        tier
        for tier in engine.tiers
        if gpu.memory_mib >= 1024 * tier.min_gib
        and (not tier.generations or (gpu.generation in tier.generations and not gpu.unified_memory))
    )
    chunk, requests, rows = tier.max_batched_tokens, tier.max_requests, 1 + chosen["draft_tokens"]
    if engine.name == "sglang":  # its two limits are totals over a replica
        requests = requests if model.sliding_window else SGLANG_UNWINDOWED_REQUESTS
        chunk, requests = max(1, chunk // layout.dp), max(1, requests // layout.dp)
    if chosen["role"] != "both" and given.concurrency:
        ranks = (given.n_gpus or layout.gpus) // (layout.tp * layout.pp)
        requests = max(requests, ceil(given.concurrency / ranks))
    if engine.name == "sglang":
        chunk, requests = given.max_batched_tokens or chunk, given.max_requests or requests
        graph_tokens = rows * (requests if model.sliding_window else min(requests, 512))
    else:  # a step must have room for every running request
        room = rows if engine.name == "deepinfer" else 1
        chunk = given.max_batched_tokens or max(chunk, room * (given.max_requests or requests))
        requests = given.max_requests or max(1, min(requests, chunk // room))
        if chunk < room * requests:
            raise InputError(
                f"{engine.title} refuses max_batched_tokens {chunk:,} with max_requests {requests:,}: "
                f"one step must hold them all. Use max_batched_tokens {room * requests}."
            )
        largest = engine.graph_tokens.get(gpu.generation, 512) if engine.name == "vllm" else rows * requests
        graph_tokens = min(largest, 2 * rows * requests, chunk)
    graph_tokens = _or(given.max_graph_tokens, graph_tokens)
    tails = 0
    if engine.name == "sglang":
        graph_tokens = rows * ceil(graph_tokens / rows)  # it captures whole requests
        if model.architecture == "v4.1":
            keeps_prefixes = chosen["prefix_caching"] and chosen["role"] != "decode"
            tails = _or(given.swa_prefix_tails, SGLANG_TAILS_PER_REQUEST * requests if keeps_prefixes else 0)
    found = {
        "max_context": _max_context(given, model),
        "max_batched_tokens": chunk,
        "max_requests": requests,
        "max_graph_tokens": graph_tokens,
        "swa_prefix_tails": tails,
    }
    fraction = (
        given.mem_fraction or engine.mem_fraction or _static_fraction(model, gpu, layout, chosen | found)
    )
    if gpu.unified_memory and not given.mem_fraction:
        fraction = min(fraction, UNIFIED_MEM_FRACTION)
    return found | {"mem_fraction": fraction}


def request_tokens(scenario: Scenario) -> int:
    """Positions that one request fills; its last token is never fed back."""
    return (scenario.input_tokens or 0) + (scenario.output_tokens or 1) - 1


def _max_context(given: Scenario, model: Model) -> int:
    limit = model.max_position_embeddings
    if (given.max_context or 0) > limit:
        raise InputError(
            f"max_context {given.max_context:,} is past the context of {model.name}. Use {limit}."
        )
    length, allowed = request_tokens(given), given.max_context or limit
    if length > allowed:
        bound = f"the context of {model.name}" if length > limit else "max_context"
        raise InputError(
            f"A request of {length + bool(given.output_tokens):,} tokens is past {bound}. "
            f"Keep input_tokens + output_tokens to {limit if length > limit else allowed} or fewer."
        )
    return allowed


def _static_fraction(model: Model, gpu: Gpu, layout: Layout, fields: dict[str, Any]) -> float:
    """SGLang's rule (arg_groups/memory_hook.py): keep back so many MiB for activations and graphs."""
    rows, role = 1 + fields["draft_tokens"], fields["role"]
    tokens = layout.dp * (fields["max_requests"] * rows if role == "decode" else fields["max_batched_tokens"])
    reserve_mib = 512 + 1.5 * max(tokens, 2048) + 128 * layout.gpus
    if role != "prefill":
        graph_requests = fields["max_graph_tokens"] // rows
        padding = (layout.dp > 1) * layout.dp * (4.5 if graph_requests > 300 else 3)
        reserve_mib += graph_requests * (2 + padding)
    reserve_mib += 1536 * (role != "decode")
    if gpu.memory_mib > 60 * 1024:
        reserve_mib = max(reserve_mib, 10 * 1024)
    fraction = 1 - reserve_mib / gpu.memory_mib
    if fields["vision"] and role != "decode":
        size = model.vision_num_hidden_layers * model.vision_hidden_size**2 / (24 * 1024**2)
        fraction *= 0.95 * max(0.8, min(1.05, 1.1 - 0.1 * size))
    return max(0.01, round(fraction, 3))


def cache_record(
    field: str, name: str | None, model: Model, gpu: Gpu, engine: Engine, whole_attention: bool
) -> CacheRecord:
    """The record that `kv_dtype` or `index_dtype` selects here."""
    names: list[str] = []
    for record in engine.kv_records if field == "kv_dtype" else engine.index_records:
        if (
            (not record.architectures or model.architecture in record.architectures)
            and (not record.generations or gpu.generation in record.generations)
            and (model.index_topk or not record.indexed)
            and (whole_attention or not record.whole_attention)
        ):
            if name in (None, "auto") or name in record.names:
                return record
            names += [record.names[0]] * (record.names[0] not in names)
    raise InputError(
        f"{engine.label} refuses {field} {str(name)[:40]!r} for {model.name} on {gpu.name}. "
        f"Use {' or '.join(names)}."
    )


def _or(value: Any, default: Any) -> Any:
    return default if value is None else value
