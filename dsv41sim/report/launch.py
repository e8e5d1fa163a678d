"""The command that starts one replica of a deployment."""

import json
import os
import shlex
from glob import glob
from typing import Any

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.flags import Settings, write_flags
from dsv41sim.engines.layout import needs_marlin
from dsv41sim.memory.resolve import resolve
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
    "swa_prefix_tails",
    "prefill_wait_steps",
    "verify",
    "prefix_caching",
    "max_kv_tokens",
    "kv_cache_bytes",
    "kv_cache_blocks",
    "cpu_offload_gb",
)
_PLACEHOLDERS = ("$NODE_RANK", "$HEAD_HOST", "$HEAD_ADDRESS", "$MODEL")
_LABELS = {"name", "aliases", "source"}
FUSED_TOKENS = 8192  # of a rank in one step: SGLang's default bound for MegaMoE


def launch_command(deployment: Deployment) -> str:
    """A quoted shell line for vLLM or SGLang; environment variables and the call for DeepInfer."""
    fields = _fields(deployment)
    settings = write_flags(deployment.engine.flags, fields)
    settings |= deployment.kv_record.needs | deployment.index_record.needs
    environment = [f"{name}={_word(value)}" for name, value in settings.items() if not name.startswith("-")]
    flags = {name: value for name, value in settings.items() if name.startswith("-")}
    if deployment.engine.name == "deepinfer":
        text = _python_call(deployment, environment, flags)
    else:
        model = [_word(flags.pop("--model"))] if "--model" in flags else []
        text = " ".join([*environment, deployment.engine.program, *model, *_arguments(flags)])
        if deployment.nodes > 1:
            text += f"  # on each of {deployment.nodes} nodes"
            if deployment.engine.name == "vllm":
                text += "; add --headless where NODE_RANK is above 0"
    unprinted = _unprinted(deployment, fields)
    return f"{text}  {REMARK} {' '.join(unprinted)}" if unprinted else text


def _fields(deployment: Deployment) -> dict[str, Any]:
    """What the flag table is asked to write: the limits, the layout, and all that is not a default."""
    scenario, model, engine = deployment.scenario, deployment.model, deployment.engine
    fields = {name: getattr(scenario, name) for name in _LIMITS}
    if engine.mem_fraction == scenario.mem_fraction == 1 and not deployment.gpu.unified_memory:
        del fields["mem_fraction"]  # left unset, vLLM sizes the cache from what it measures
    usual = vars(resolve(scenario.model_copy(update=dict.fromkeys(_OPTIONS))).scenario)
    usual = usual | {"role": "both", "draft_tokens": engine.draft_tokens, "redundant_experts": 0}
    fields |= {name: value for name, value in vars(scenario).items() if value != usual[name]}
    if scenario.cpu_offload_gb and scenario.cpu_offload_gb.is_integer():  # SGLang takes no point
        fields["cpu_offload_gb"] = int(scenario.cpu_offload_gb)
    if fields.get("max_graph_tokens") == 0:
        fields |= {"max_graph_tokens": None, "graphs": False}
    if engine.name == "deepinfer" and scenario.prefill_wait_steps == 0:
        fields["prefill_wait_steps"] = 1  # its least, which also admits a prompt at every step
    if scenario.draft_tokens:
        fields |= {"drafter": model.drafter, "verified_tokens": scenario.draft_tokens + 1}
    if needs_marlin(model, deployment.gpu, engine, deployment.layout):
        fields["expert_kernel"] = "marlin"
    elif _fuses_experts(deployment):
        verified_tokens = scenario.max_requests * (1 + scenario.draft_tokens)
        chunk_tokens = 0 if scenario.role == "decode" else scenario.max_batched_tokens
        fields |= {"expert_kernel": "fused", "fused_tokens": max(verified_tokens, chunk_tokens, FUSED_TOKENS)}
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
    return fields | _layout(deployment)


def _fuses_experts(deployment: Deployment) -> bool:
    """Whether to ask for MegaMoE. Blackwell's times under attention DP are fitted to runs that use it."""
    layout, model = deployment.layout, deployment.model
    supported = model.architecture in ("v4", "v4.1") and model.expert_dtype == "mxfp4" and layout.cp == 1
    return (
        supported and deployment.gpu.generation == "blackwell" and layout.dp > 1 and layout.expert_cuts == 1
    )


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
    return next((each.aliases[0] for each in presets if each.model_dump(exclude=_LABELS) == shape), "$MODEL")


def _layout(deployment: Deployment) -> dict[str, Any]:
    """The layout in the engine's own terms; `readers.launch.dialects` undoes this."""
    tp, pp, dp, ep, cp = deployment.layout
    sizes: dict[str, Any] = {"pp": pp, "dp": dp // cp, "cp": cp, "ep": ep}
    if deployment.engine.name == "sglang":  # its TP group is the whole stage
        tp, sizes["dp"] = tp * dp, dp
    fields = {name: size for name, size in sizes.items() if size > 1}
    if switch := {"vllm": "ep", "sglang": "cp"}.get(deployment.engine.name):
        fields[switch] = switch in fields
    return {"tp": tp} | fields


def _unprinted(deployment: Deployment, fields: dict[str, Any]) -> list[str]:
    """Values that no flag sets: they need another checkpoint, or a patch."""
    return [
        name if name == "overrides" else f"{name}={str(fields[name]).lower()}"
        for name in (*_OPTIONS, "role", "expert_dtype", "overrides")
        if fields.get(name) is not None and not write_flags(deployment.engine.flags, {name: fields[name]})
    ]


def _word(value: Any) -> str:
    if value in _PLACEHOLDERS:
        return f'"{value}"'
    return shlex.quote(json.dumps(value, separators=(",", ":")) if isinstance(value, dict) else str(value))


def _arguments(flags: Settings) -> list[str]:
    nested: Settings = {}
    for name, value in flags.items():
        flag, _, key = name.partition(".")
        nested[flag] = nested.get(flag, {}) | {key: value} if key else value
    return [
        flag if value is True else f"--no-{flag[2:]}" if value is False else f"{flag} {_word(value)}"
        for flag, value in nested.items()
    ]


def _python_call(deployment: Deployment, environment: list[str], flags: Settings) -> str:
    keywords = [
        f"{name[2:].replace('-', '_')}={value if name == '--engine-type' else repr(value)}"
        for name, value in flags.items()
    ]
    engines = deployment.layout.dp // deployment.layout.cp
    lines = [f"export {' '.join(environment)}"] if environment else []
    lines += [f"# Python, in one process for each rank in range({engines})"]
    lines += ["from deepinfer.entrypoints.llm import LLM"]
    if "--engine-type" in flags:
        lines += ["from deepinfer.engine.engine_type import EngineType"]
    return "\n".join([*lines, f"llm = LLM({', '.join(keywords)}, engine_rank=rank)"])
