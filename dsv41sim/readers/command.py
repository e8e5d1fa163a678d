"""Scenario fields from an engine's launch command."""

import os
import re
from dataclasses import dataclass
from typing import Any

from dsv41sim.errors import InputError
from dsv41sim.readers.config import HUB_ID, load_model, model_names
from dsv41sim.readers.shell import LaunchLine, split_launch_line
from dsv41sim.spec.engine import MTP_DRAFTS, Engine, load_engine
from dsv41sim.spec.flags import Settings, read_flags, whole_number
from dsv41sim.spec.model import Model
from dsv41sim.spec.scenario import DEFAULT_MODEL

# Settings that change neither memory nor speed.
_HARMLESS = re.compile(
    r"--(host|port|.*-port|api-key|served-model-name|trust-remote-code|tokenizer.*|model-tag|revision|seed"
    r"|random-seed|.*-parser|enable-auto-tool-choice|chat-template.*|default-chat-template.*|download-dir"
    r"|load-format|safetensors-.*|model-loader-.*|.*log-(level|requests|stats|interval).*|.*metrics.*|ssl-.*"
    r"|.*timeout.*|node-rank|master-addr|dist-init-addr|engine-rank|headless|hf-token|generation-config"
    r"|enable-prefix-caching|enable-chunked-prefill|enable-cache-report|engram-config\.use_thp)"
)
_ENGINE_VARIABLE = re.compile(
    r"(VLLM|SGLANG|DEEPINFER)_(?!.*(LOG|TIMEOUT|API_KEY|HOST_IP|PORT$|_DIR|CACHE_ROOT))"
)
REMARK = "# no flag sets this, so use a checkpoint or patch that does:"


@dataclass(frozen=True)
class Reading:
    fields: dict[str, Any]
    notes: list[str]  # what was assumed, and what is not modelled


def parse_command(text: str) -> Reading:
    """The scenario fields that a launch command sets. It is parsed, never run."""
    reading = interpret(split_launch_line(str(text)))
    remarked = dict(re.findall(r"\b(\w{1,30})=(\w+)", text.partition(REMARK)[2].partition("\n")[0]))
    return Reading(reading.fields | remarked, reading.notes)


def interpret(line: LaunchLine) -> Reading:
    """Give each setting its meaning."""
    engine = load_engine(line.engine, line.version)
    settings = {_full_name(engine, name): value for name, value in line.flags.items()} | line.environment
    _refuse_foreign(engine, settings)
    notes = _drop_unknown_values(settings)
    fields: dict[str, Any] = {"engine": engine.name}
    if line.version:
        fields["engine_version"] = line.version
    replicas = _sglang_replicas(settings) if engine.name == "sglang" else 1
    if settings.get("--speculative-algorithm") == "NEXTN":  # SGLang's older name
        settings["--speculative-algorithm"] = "EAGLE"
    overrides = _take_overrides(engine, settings)
    flashinfer = "FLASHINFER" in str(settings.get("--attention-config.backend")).upper()
    drafts = any(name.startswith("--speculative-config") for name in line.flags) and engine.name == "vllm"
    notes += read_flags(engine.flags, settings, fields)
    notes += _name_model(fields)
    _layout(engine, fields, replicas)
    _drafts(fields, drafts)
    if engine.name == "vllm":
        _vllm_cache(fields, settings, flashinfer)
    if fields.pop("graphs", True) is False:
        fields["max_graph_tokens"] = 0
    for derived in ("nodes", "expert_kernel", "fused_tokens", "image_role"):
        fields.pop(derived, None)
    return Reading(fields | ({"overrides": overrides} if overrides else {}), notes + _unmodelled(settings))


def _full_name(engine: Engine, name: str) -> str:
    """The table's name for a short flag, an alias, or a prefix that argparse would accept."""
    flag, dot, key = name.partition(".")
    name = engine.short_flags.get(flag, flag) + dot + key
    if engine.name == "vllm" and name == "--attention-backend":
        return "--attention-config.backend"
    spellings = {each: flag.name for flag in engine.flags for each in (flag.name, *flag.aliases)}
    longer = {full for each, full in spellings.items() if each.startswith(name) and "." not in each}
    return spellings.get(name) or (longer.pop() if len(longer) == 1 and len(name) > 8 else name)


def _refuse_foreign(engine: Engine, settings: Settings) -> None:
    """One engine's limits are often handed to the other, which then does not start."""
    own = {flag.field: flag.name for flag in engine.flags}
    for other in ("vllm", "sglang") if engine.name != "deepinfer" else ():
        for flag in load_engine(other).flags if other != engine.name else ():
            limit = flag.field in ("mem_fraction", "max_context", "max_batched_tokens", "max_requests")
            if limit and flag.name in settings:
                raise InputError(
                    f"{flag.name} is a flag of {load_engine(other).title}, and {engine.title} refuses it. "
                    f"Use {own[flag.field]}."
                )


def _drop_unknown_values(settings: Settings) -> list[str]:
    notes = []
    for name, value in list(settings.items()):
        if isinstance(value, str) and "$" in value:
            del settings[name]
            if name.startswith("-") and not _HARMLESS.fullmatch(name):
                taken = (
                    "the model's own drafter is assumed"
                    if "speculative-config" in name
                    else "the default is used"
                )
                notes.append(f"{name} is {value[:40]}, which the command does not set; {taken}.")
        elif name == "--max-model-len" and value in ("auto", -1):
            del settings[name]
            notes.append(
                "--max-model-len auto is taken as the model's whole context; vLLM shortens it to fit."
            )
    return notes


def _sglang_replicas(settings: Settings) -> int:
    """Without DP attention, `--dp-size` counts whole replicas."""
    if settings.pop("--enable-dp-attention", False) is True:
        if settings.get("--dp-size") == 1:
            del settings["--dp-size"]
        return 1
    return whole_number("--dp-size", settings.pop("--dp-size", 1))


def _take_overrides(engine: Engine, settings: Settings) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    for flag in engine.flags:
        for name in [
            name for name in settings if flag.field == "overrides" and name.startswith(flag.name + ".")
        ]:
            key, value = name.partition(".")[2], settings[name]
            found = value if key == "text_config" and isinstance(value, dict) else {key: value}
            if set(found) <= set(Model.model_fields):
                overrides |= found
                del settings[name]
    return overrides


def preset_in(text: str) -> str | None:
    """The preset whose name or alias `text` holds, the longest winning."""
    plain = re.sub(r"[^a-z0-9]", "", text.lower())
    found = [
        (len(spelling), name)
        for name in model_names()
        for alias in (name, *load_model(name).aliases)
        if len(spelling := re.sub(r"[^a-z0-9]", "", alias.rpartition("/")[2].lower())) > 6
        and spelling in plain
    ]
    return max(found)[1] if found else None


def _name_model(fields: dict[str, Any]) -> list[str]:
    """A path in a command is usually one inside a container, so it is matched by name if it is not here."""
    if "model" not in fields:
        return []
    name = fields["model"] = str(fields["model"])
    if os.path.isfile(os.path.join(name, "config.json")) or (
        name.endswith((".json", ".yaml")) and os.path.isfile(name)
    ):
        return []
    if preset := preset_in(name):
        fields["model"] = preset
        if "nvfp4" in name.lower():
            fields["expert_dtype"] = "nvfp4"
        return []
    if HUB_ID.fullmatch(name):
        return []
    del fields["model"]
    return [f"{name[:80]} holds no config.json here, so the model is {DEFAULT_MODEL} unless you set it."]


def _layout(engine: Engine, fields: dict[str, Any], replicas: int) -> None:
    """From the engine's own terms to the scenario's; `report.launch` does the reverse."""
    switch = {"vllm": "ep", "sglang": "cp"}.get(engine.name)
    switched = bool(fields.pop(switch or "", False))
    tp, pp, dp, ep, cp = (fields.get(name, 1) for name in ("tp", "pp", "dp", "ep", "cp"))
    if engine.name == "sglang":
        if tp % dp:
            raise InputError(
                f"SGLang's attention DP size {dp} must divide --tp-size {tp}. Use --tp-size {dp}."
            )
        tp, cp = tp // dp, tp // dp if switched else 1
    elif engine.name == "vllm":
        dp, ep = dp * cp, tp * dp * cp if switched else 1
    else:
        dp = max(ep, dp * cp)
    fields |= {"tp": tp, "pp": pp, "dp": dp, "ep": ep, "cp": cp}
    if replicas > 1:
        fields["n_gpus"] = replicas * tp * pp * dp


def _drafts(fields: dict[str, Any], configured: bool) -> None:
    drafter, verified = fields.pop("drafter", None), fields.pop("verified_tokens", None)
    if fields["engine"] == "sglang" and not drafter:
        fields.pop("draft_tokens", None)
    elif (drafter or configured) and "draft_tokens" not in fields:
        model = load_model(fields["model"] if fields.get("model") in model_names() else DEFAULT_MODEL)
        stated = verified and verified - 1
        fields["draft_tokens"] = stated or model.dspark_block_size or MTP_DRAFTS
    if drafter == "mtp" and fields.get("model") == DEFAULT_MODEL:
        raise InputError("The engines refuse MTP and EAGLE for DeepSeek-V4.1. Use the method dspark.")


def _vllm_cache(fields: dict[str, Any], settings: Settings, flashinfer: bool) -> None:
    """What `fp8` and `auto` store in V4.1 depends on the attention backend."""
    dtype = fields.get("kv_dtype", "auto")
    if fields.get("model", DEFAULT_MODEL) != DEFAULT_MODEL:
        return
    if flashinfer:
        del settings["--attention-config.backend"]
        fields["kv_dtype"] = {"fp8": "fp8_e4m3", "auto": "bfloat16"}.get(str(dtype), dtype)
    elif dtype == "fp8":
        fields["kv_dtype"] = "auto"


def _unmodelled(settings: Settings) -> list[str]:
    names = [
        name[:60]
        for name in settings
        if (not _HARMLESS.fullmatch(name) if name.startswith("-") else _ENGINE_VARIABLE.match(name))
    ]
    return [f"Not modelled, and may change memory or speed: {', '.join(names)}."] if names else []
