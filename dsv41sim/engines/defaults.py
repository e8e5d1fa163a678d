"""Defaults that all engines share, and the records through which each gives its own."""

from math import ceil
from typing import Any, NamedTuple, TypeVar

from dsv41sim.engines.layout import Layout
from dsv41sim.engines.release import AUTO, MTP_DRAFTS, NEWEST, CacheRecord, Release
from dsv41sim.errors import InputError
from dsv41sim.spec.gpu import Gpu
from dsv41sim.spec.model import Model
from dsv41sim.spec.scenario import Scenario

CACHE_CAPS = ("kv_cache_blocks", "kv_cache_bytes", "max_kv_tokens")  # of two that are set, the first holds

T = TypeVar("T")


class DefaultRefused(InputError):
    """The engine refuses its own default for a limit here, and would take `changes`."""

    def __init__(self, message: str, changes: dict[str, Any]) -> None:
        super().__init__(message)
        self.changes = changes


class Setup(NamedTuple):
    """What is settled before an engine chooses its defaults."""

    given: Scenario
    model: Model
    gpu: Gpu
    layout: Layout
    role: str
    draft_tokens: int
    vision: bool
    prefix_caching: bool
    max_context: int

    @property
    def rows(self) -> int:
        """Tokens that one decoding request adds to a step."""
        return 1 + self.draft_tokens

    @property
    def fixed_batch(self) -> int:
        """Requests that a rank of a split pool must run at once; 0 if the scenario does not say."""
        if self.role == "both" or not self.given.concurrency:
            return 0
        ranks = (self.given.n_gpus or self.layout.gpus) // (self.layout.tp * self.layout.pp)
        return ceil(self.given.concurrency / ranks)


class Defaults(NamedTuple):
    """The scenario fields that each engine fills in by its own rules, for one attention rank."""

    bounded_replay: bool
    moe_backend: str
    mem_fraction: float
    max_batched_tokens: int
    max_requests: int
    max_graph_tokens: int
    swa_prefix_tails: int
    rust_frontend: bool | None = None  # None where the engine has no such choice


def given_or(value: T | None, default: T) -> T:
    return default if value is None else value


def default_drafts(model: Model) -> int:
    return model.dspark_block_size or MTP_DRAFTS


def request_tokens(scenario: Scenario) -> int:
    """Positions that one request fills; its last token is never fed back."""
    return (scenario.input_tokens or 0) + (scenario.output_tokens or 1) - 1


def check_settings(given: Scenario, gpu: Gpu, engine: Release) -> None:
    """Refuse a field that the engine has no setting for."""
    for field in (*CACHE_CAPS, "cpu_offload_gb", "swa_full_tokens_ratio", "rust_frontend", "cudagraph_mode"):
        if getattr(given, field) and not any(flag.field == field for flag in engine.flags):
            own = [flag.field for flag in engine.flags if field in CACHE_CAPS and flag.field in CACHE_CAPS]
            way_out = f"Use {' or '.join(dict.fromkeys(own))}" if own else "Leave it out"
            raise InputError(f"{engine.title} has no setting for {field}. {way_out}.")
    if given.cpu_offload_gb and gpu.unified_memory:
        raise InputError(f"A {gpu.name} shares its memory with the host. Leave out cpu_offload_gb.")


def settle(given: Scenario, model: Model, gpu: Gpu, engine: Release, layout: Layout) -> Setup:
    """What is loaded and switched on."""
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
    role, prefix_caching = given.role or "both", given.prefix_caching is not False
    return Setup(given, model, gpu, layout, role, drafts, vision, prefix_caching, _max_context(given, model))


def common_fields(setup: Setup, engine: Release) -> dict[str, Any]:
    """The fields that need no rule of an engine. A setting for a part that is absent is dropped."""
    given = setup.given
    return setup.layout._asdict() | {
        "engine": engine.name,
        "engine_version": engine.version if given.engine_version in (None, *NEWEST) else given.engine_version,
        "tune_limits": None,
        "n_gpus": given.n_gpus or setup.layout.gpus,
        "expert_dtype": setup.model.expert_dtype,
        "role": setup.role,
        "engram": (given.engram if setup.model.engram_layer_ids else None) or engine.engram,
        "vision": setup.vision,
        "prefix_caching": setup.prefix_caching,
        "max_context": setup.max_context,
        "draft_tokens": setup.draft_tokens,
        "verify": (given.verify if setup.draft_tokens else None) or "fixed",
        "routing": given.routing or "real",
        "redundant_experts": given.redundant_experts or 0,
        "prefill_wait_steps": given_or(given.prefill_wait_steps, engine.prefill_wait_steps),
    }


def moe_backend(setup: Setup, engine: Release) -> str:
    """The expert kernel that was named, or the one that the release picks."""
    if setup.given.moe_backend not in (None, AUTO):
        return str(setup.given.moe_backend)
    if not setup.model.n_routed_experts or setup.model.expert_dtype != "mxfp4":
        return AUTO
    return engine.default_moe_backends.get(setup.gpu.generation, AUTO)


def step_limits(setup: Setup, engine: Release, request_rows: int) -> tuple[int, int]:
    """The chunk and the running requests, where one step must have room for `request_rows` of each."""
    given, usual = setup.given, engine.limits_on(setup.gpu)
    requests = given.max_requests or max(usual.max_requests, setup.fixed_batch)
    chunk = given.max_batched_tokens or max(usual.max_batched_tokens, request_rows * requests)
    requests = given.max_requests or max(1, min(requests, chunk // request_rows))
    if chunk < request_rows * requests:
        raise InputError(
            f"{engine.title} refuses max_batched_tokens {chunk:,} with max_requests {requests:,}: "
            f"one step must hold them all. Use max_batched_tokens {request_rows * requests}."
        )
    return chunk, requests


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


def cache_record(field: str, setup: Setup, engine: Release) -> CacheRecord:
    """The record that `kv_dtype` or `index_dtype` selects here."""
    name, model, gpu, layout = getattr(setup.given, field), setup.model, setup.gpu, setup.layout
    whole_attention = layout.tp == 1 or layout.cp > 1 or setup.role != "both"
    names = []
    for record in engine.kv_records if field == "kv_dtype" else engine.index_records:
        if (
            (not record.architectures or model.architecture in record.architectures)
            and (not record.generations or gpu.generation in record.generations)
            and record.cp in (None, layout.cp > 1)
            and (model.index_topk or not record.indexed)
            and (whole_attention or not record.whole_attention)
        ):
            if name in (None, "auto") or name in record.names:
                return record
            names.append(record.names[0])
    raise InputError(
        f"{engine.label} refuses {field} {str(name)[:40]!r} for {model.name} on {gpu.name}. "
        f"Use {' or '.join(dict.fromkeys(names))}."
    )
