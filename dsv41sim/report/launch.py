"""The command that starts one replica of a deployment."""

import os
from glob import glob
from typing import Any

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.flags import Settings, write_flags
from dsv41sim.engines.launch import Template
from dsv41sim.memory.budget import memory
from dsv41sim.memory.host import kv_tier_copies
from dsv41sim.memory.resolve import defaults_of
from dsv41sim.readers.config import load_model, model_names
from dsv41sim.readers.launch.command import REMARK
from dsv41sim.spec.model import Model

# These decide whether a server starts, so they are printed even at their defaults.
_LIMITS = ("mem_fraction", "max_context", "max_batched_tokens", "max_requests")
_OPTIONS = (
    "kv_dtype",
    "index_dtype",
    "engram",
    "vision",
    "bounded_replay",
    "max_graph_tokens",
    "cudagraph_mode",
    "swa_prefix_tails",
    "swa_full_tokens_ratio",
    "prefill_wait_steps",
    "verify",
    "prefix_caching",
    "max_kv_tokens",
    "kv_cache_bytes",
    "kv_cache_blocks",
    "cpu_offload_gb",
    "moe_backend",
)
UNKNOWN_CHECKPOINT, EVERY_INTERFACE = "$MODEL", "0.0.0.0"
_LABELS = {"name", "aliases", "source"}
FUSED_TOKENS = 8192  # of a rank in one step: SGLang's default bound for MegaMoE


def launch_command(deployment: Deployment, host_cache_gb: float = 0) -> str:
    """A quoted shell line, or the variables and the Python call of an engine that has no server."""
    engine, fields = deployment.engine, _fields(deployment)
    settings = _settings(deployment, fields, host_cache_gb)
    has_peers = deployment.scenario.role != "both" or deployment.nodes > 1 or deployment.replicas > 1
    if engine.has_server and has_peers:
        settings |= engine.deploy.reachable(deployment, Template("${NODE_ADDRESS}"), EVERY_INTERFACE)
    return engine.launch.command(settings, fields) + remark(_unprinted(deployment, fields))


def launch_settings(deployment: Deployment, host_cache_gb: float = 0) -> Settings:
    """One replica's flags and variables, but for where it listens."""
    return _settings(deployment, _fields(deployment), host_cache_gb)


def _settings(deployment: Deployment, fields: dict[str, Any], host_cache_gb: float) -> Settings:
    engine = deployment.engine
    settings = write_flags(engine.flags, fields)
    settings |= deployment.kv_record.needs | deployment.index_record.needs
    settings |= engine.required_settings(deployment)
    if not engine.has_server:
        return settings
    if host_cache_gb and kv_tier_copies(deployment):
        rank_bytes = host_cache_gb * 1e9 / deployment.layout.dp
        settings |= engine.deploy.kv_tier(deployment, rank_bytes, max(memory(deployment).kv_bytes, 1))
    return settings | engine.deploy.parsers(deployment)


def remark(missing: list[str]) -> str:
    """The comment that ends a command whose flags do not say everything."""
    return f"  {REMARK} {' '.join(missing)}" if missing else ""


def _fields(deployment: Deployment) -> dict[str, Any]:
    """What the flag table is asked to write: the limits, the layout, and all that is not a default."""
    scenario, model, engine = deployment.scenario, deployment.model, deployment.engine
    fields = {name: getattr(scenario, name) for name in _LIMITS}
    if scenario.mem_fraction == 1 and defaults_of(deployment, ["mem_fraction"]).mem_fraction == 1:
        del fields["mem_fraction"]  # left unset, the engine sizes the cache from what it measures
    usual = vars(defaults_of(deployment, _OPTIONS))
    usual = usual | {"role": "both", "draft_tokens": engine.draft_tokens, "redundant_experts": 0}
    fields |= {name: value for name, value in vars(scenario).items() if value != usual[name]}
    if scenario.cpu_offload_gb and scenario.cpu_offload_gb.is_integer():  # SGLang takes no point
        fields["cpu_offload_gb"] = int(scenario.cpu_offload_gb)
    if fields.get("max_graph_tokens") == 0:
        fields |= {"max_graph_tokens": None, "graphs": False}
    if scenario.draft_tokens:
        fields |= {"drafter": model.drafter, "verified_tokens": scenario.draft_tokens + 1}
    if deployment.fuses_experts:
        verified_tokens = scenario.max_requests * (1 + scenario.draft_tokens)
        chunk_tokens = 0 if scenario.role == "decode" else scenario.max_batched_tokens
        fields["fused_tokens"] = max(verified_tokens, chunk_tokens, FUSED_TOKENS)
    if scenario.images or scenario.role == "vision":
        fields["image_role"] = scenario.role
    stock = load_model(scenario.model)
    changes = (
        {key: value for key, value in model if value != getattr(stock, key)} if model is not stock else {}
    )
    fields |= {
        "model": _checkpoint(scenario.model, stock),
        "expert_dtype": changes.pop("expert_dtype", None),
        "overrides": changes or None,
        "nodes": deployment.nodes if deployment.nodes > 1 else None,
    }
    return engine.launch.to_engine(fields | deployment.layout._asdict())


def _checkpoint(name: str, model: Model) -> str:
    """Where the weights are. A config file that is not in its checkpoint's folder has none beside it."""
    if model.aliases:
        return model.aliases[0]
    folder = name.removesuffix("config.json") or "."
    if glob("*.safetensors", root_dir=os.path.expanduser(folder)) or not os.path.exists(
        os.path.expanduser(name)
    ):
        return os.path.expanduser(folder).rstrip("/")
    shape = model.model_dump(exclude=_LABELS)
    presets = map(load_model, model_names())
    alike = (each.aliases[0] for each in presets if each.model_dump(exclude=_LABELS) == shape)
    return next(alike, UNKNOWN_CHECKPOINT)


def unprinted(deployment: Deployment) -> list[str]:
    """Values that no flag sets: they need another checkpoint, or a patch."""
    return _unprinted(deployment, _fields(deployment))


def _unprinted(deployment: Deployment, fields: dict[str, Any]) -> list[str]:
    return [
        name if name == "overrides" else f"{name}={str(fields[name]).lower()}"
        for name in (*_OPTIONS, "role", "expert_dtype", "overrides")
        if fields.get(name) is not None and not write_flags(deployment.engine.flags, {name: fields[name]})
    ]
