"""From one server's settings to scenario fields, or to a refusal that names what is missing."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dsv41sim.engines.base import Engine
from dsv41sim.engines.flags import Settings, read_flags
from dsv41sim.engines.launch import Stated, UnknownValue
from dsv41sim.engines.registry import load_engine
from dsv41sim.engines.release import MTP_DRAFTS
from dsv41sim.errors import InputError
from dsv41sim.readers.config import load_model, model_names
from dsv41sim.readers.launch.checkpoint import checkpoint_fields
from dsv41sim.readers.launch.flags import settings_of
from dsv41sim.readers.launch.server import Place
from dsv41sim.readers.launch.settings import field_of, full_name
from dsv41sim.readers.model_names import model_in_name
from dsv41sim.spec.model import Model
from dsv41sim.spec.presets import engine_names
from dsv41sim.spec.scenario import DEFAULT_MODEL, Scenario

# Settings that change neither memory nor speed.
_HARMLESS = re.compile(
    r"--(host|port|.*-port|api-key|served-model-name|trust-remote-code|tokenizer.*|model-tag|revision|seed"
    r"|random-seed|.*-parser|enable-auto-tool-choice|chat-template.*|default-chat-template.*|download-dir"
    r"|load-format|safetensors-.*|model-loader-.*|.*log-(level|requests|stats|interval).*|.*metrics.*|ssl-.*"
    r"|.*timeout.*|node-rank|master-addr|dist-init-addr|engine-rank|headless|hf-token|admin-api-key|disaggregation-transfer-backend|generation-config|nnodes"
    r"|data-parallel-(address|size-local|start-rank|rank)|kv-transfer-config\..*|disaggregation-(ib-device|mode)"
    r"|is-(prefill|decode)-worker|enable-chunked-prefill|dtype|enable-cache-report|engram-config\.use_thp"
    r"|ec-transfer-config\.ec_(ip|port))"
)
_HARMLESS_VARIABLE = re.compile(
    r"LOG|TIMEOUT|API_KEY|HOST|PORT$|_DIR|CACHE_ROOT|ARGS|IMAGE|VERSION|USE_AITER$|EXPERT_TP1"
)
_KV_TIER = re.compile(
    r"^--(kv-offloading-size|enable-hierarchical-cache|hicache-(ratio|size)) |cpu_bytes_to_use"
)
_STOCK_BUILD = re.compile(r"(?i)|none|true|(deepseek\w*_)?fp8|mxfp4")
_LAYOUT = ("tp", "dp", "pp")
_CHOICES = ("drafter", "kv_dtype", "engram", "verify")  # a value that the table lacks cannot be ignored
_DERIVED = ("nodes", "fused_tokens", "image_role", "drafter", "verified_tokens", "graphs")


@dataclass(frozen=True)
class Reading:
    fields: dict[str, Any]
    notes: list[str]  # what was assumed, and what is not modelled
    unread: dict[str, str] = field(default_factory=dict)  # fields that the user must give, and why
    replicas: int = 1
    nodes: int = 1
    shortens_context: bool = False
    page_tokens: Any = None
    variables: frozenset[str] = frozenset()  # the names in its environment
    refusal: str = ""  # why this server could not be read; it matters only if it is the one asked about


def reported(
    engine_name: str, values: Mapping[str, Any], version: str | None = None, given: Mapping[str, Any] = {}
) -> Reading:
    """From the arguments that a running engine reports, in a log or a benchmark's result."""
    engine = load_engine(engine_name, version)
    settings = {full_name(engine, name): value for name, value in settings_of(values).items()}
    reading = interpret(engine, Stated(settings), Place(), given)
    return replace(reading, fields=with_replicas(reading.fields, reading.replicas))


def complete(reading: Reading, subject: str = "launch command") -> Reading:
    """The reading, unless something that decides the answer is missing from it."""
    if reading.refusal:
        raise InputError(reading.refusal)
    if not reading.unread:
        return reading
    *others, last = [
        "--set" if name == "overrides" else f"--{name.replace('_', '-')}" for name in reading.unread
    ]
    options = f"{', '.join(others)} and {last}" if others else last
    causes = "; ".join(dict.fromkeys(reading.unread.values()))
    variables = (
        ', or give a script its variables: --command "NAME=value bash FILE"'
        if " depends on " in causes
        else ""
    )
    raise InputError(
        f"The {subject} does not say all that decides the answer: {causes}. "
        f"Give {options} beside it{variables}."
    )


def with_replicas(fields: dict[str, Any], replicas: int) -> dict[str, Any]:
    gpus = replicas * fields["tp"] * fields["pp"] * fields["dp"]
    return fields | {"n_gpus": gpus} if replicas > 1 else fields


def interpret(engine: Engine, stated: Stated, place: Place, given: Mapping[str, Any]) -> Reading:
    """`given` has the fields that the user sets beside the file."""
    settings, notes = stated.settings, stated.notes
    for flag in engine.flags:
        if flag.field == "moe_backend" and settings.get(flag.name) in ("auto", "none"):
            del settings[flag.name]
    asked = {name: Scenario.parse_field(name, given[name]) for name in _LAYOUT if name in given}
    engine.launch.prepare(stated)
    model = _take_model(engine, stated, place, given, notes)
    refusal = _take_unmodelled(engine, stated)
    _take_unknown(engine, stated)
    overrides = model.pop("overrides", {}) | _take_overrides(engine, settings)
    fields: dict[str, Any] = {"engine": engine.name, **model}
    if "dp" in stated.unread and "dp" in asked:
        fields["dp"] = asked["dp"]
    notes += read_flags(engine.flags, settings, fields)
    for flag in (flag for flag in engine.flags if flag.field in _CHOICES and flag.name in settings):
        value = str(settings.pop(flag.name))[:40]
        stated.unread[field_of(flag.name, engine) or flag.field] = f"{flag.name} {value} is not modelled"
    _settle_hidden(stated, fields, given, notes)
    engine.launch.to_scenario(fields, stated, asked)
    fields["pp"] = asked.get("pp", fields.get("pp", 1))
    _count_drafts(fields, stated.speculates, given.get("model", fields.get("model", DEFAULT_MODEL)))
    if fields.get("graphs") is False:
        fields["max_graph_tokens"] = 0
    if fields.get("cpu_offload_gb") == 0:
        del fields["cpu_offload_gb"]
    nodes = fields.get("nodes")
    return Reading(
        {name: value for name, value in fields.items() if name not in _DERIVED}
        | ({"overrides": overrides} if overrides else {}),
        notes + _unmodelled(settings),
        {name: why for name, why in stated.unread.items() if name not in given},
        stated.replicas,
        nodes if isinstance(nodes, int) and nodes > 0 else 1,
        stated.shortens_context,
        stated.page_tokens,
        frozenset(place.environment),
        refusal,
    )


def _take_model(
    engine: Engine, stated: Stated, place: Place, given: Mapping[str, Any], notes: list[str]
) -> dict[str, Any]:
    settings = stated.settings
    flags = [flag for flag in engine.flags if flag.field == "model"]
    paths = [settings.pop(flag.name) for flag in flags if flag.name in settings]
    if "model" in given:
        return {}
    served_as = _text(settings.get("--served-model-name", ""))
    try:
        model_in_name(served_as)
    except InputError:  # people serve under any name that they like
        served_as = ""
    fields = checkpoint_fields(_text(paths[-1]) if paths else "", served_as, place, notes)
    method = _text(settings.get("--quantization", ""))
    is_stock = fields.get("model", DEFAULT_MODEL) in model_names() and "expert_dtype" not in fields
    if is_stock and not _STOCK_BUILD.fullmatch(method):
        stated.unread["model"] = f"--quantization {method[:40]} needs a checkpoint other than the stock one"
    if any(name.endswith(".quantization_config") for name in settings):
        stated.unread["model"] = "the command overrides the checkpoint's quantization_config"
    if settings.get("--dtype") in ("float", "float32"):
        stated.unread["unexplained_bytes"] = (
            "--dtype float32 doubles the unquantised weights and the activations"
        )
    return fields


def _text(value: object) -> str:
    return value.text if isinstance(value, UnknownValue) else str(value)


def _take_unmodelled(engine: Engine, stated: Stated) -> str:
    """Ask for the fields that stand for such settings. Return a refusal if one has no such field."""
    refusal = ""
    for name in list(stated.settings):
        flag = name.partition(".")[0]
        known = engine.launch.syntax.unmodelled.get(flag)
        if known is None or not (value := stated.settings.pop(name)) or value == known.default:
            continue
        cause = f"{flag} {known.effect}, which is not modelled"
        if known.field:
            stated.unread[known.field] = cause
        else:
            refusal = f"{cause}. Leave it out to get an answer for the server without it."
    return refusal


def _take_unknown(engine: Engine, stated: Stated) -> None:
    for name, value in list(stated.settings.items()):
        if isinstance(value, UnknownValue):
            stated.settings[name] = True
            if wanted := field_of(name, engine):
                stated.unread[wanted] = f"{name} depends on {value.cause}"
            if wanted or any(flag.name == name for flag in engine.flags):
                del stated.settings[name]


def _settle_hidden(
    stated: Stated, fields: dict[str, Any], given: Mapping[str, Any], notes: list[str]
) -> None:
    """Flags that cannot be seen may hold the layout, so the user must give it."""
    has_layout = any(name in fields or name in stated.unread for name in (*_LAYOUT, "ep"))
    causes = stated.hidden + stated.optional
    if (stated.hidden or (causes and not has_layout)) and not set(_LAYOUT) & set(given):
        stated.unread.setdefault("tp", causes[0])
    notes += [f"Taken as empty: {cause}." for cause in dict.fromkeys(causes)]


def _take_overrides(engine: Engine, settings: Settings) -> dict[str, Any]:
    overrides: dict[str, Any] = {}
    for flag in (flag for flag in engine.flags if flag.field == "overrides"):
        for name in [name for name in settings if name.startswith(flag.name + ".")]:
            key, value = name.partition(".")[2].removeprefix("text_config."), settings[name]
            found = value if key == "text_config" and isinstance(value, dict) else {key: value}
            if set(found) <= set(Model.model_fields):
                overrides |= found
                del settings[name]
    return overrides


def _count_drafts(fields: dict[str, Any], speculates: bool, model_name: str) -> None:
    drafter, verified = fields.get("drafter"), fields.get("verified_tokens")
    if (drafter or speculates) and "draft_tokens" not in fields:
        model = load_model(model_name if model_name in model_names() else DEFAULT_MODEL)
        fields["draft_tokens"] = (verified and verified - 1) or model.dspark_block_size or MTP_DRAFTS
        if (
            drafter == "dspark"
            and model_name == DEFAULT_MODEL
            and fields["draft_tokens"] != model.dspark_block_size
        ):
            raise InputError(
                f"{verified} verified tokens need a DSpark block size of {fields['draft_tokens']}, and the "
                f"checkpoint's is {model.dspark_block_size}. Set the block size in the command."
            )
    if graph_requests := fields.pop("graph_requests", None):
        fields["max_graph_tokens"] = graph_requests * (1 + fields.get("draft_tokens", 0))
    if drafter == "mtp" and fields.get("model") == DEFAULT_MODEL:
        raise InputError("The engines refuse MTP and EAGLE for DeepSeek-V4.1. Use the method dspark.")


def _unmodelled(settings: Settings) -> list[str]:
    prefixes = tuple(f"{name.upper()}_" for name in engine_names())
    tier = [
        name for name, value in settings.items() if _KV_TIER.search(f"{name} {value}") and value is not False
    ]
    names = [
        name[:60]
        for name in settings
        if name not in tier
        if (name.startswith("-") and not _HARMLESS.fullmatch(name))
        or (name.startswith(prefixes) and not _HARMLESS_VARIABLE.search(name))
    ]
    notes = [f"Not modelled, and may change memory or speed: {', '.join(names)}."] if names else []
    if tier:
        notes.append("The server keeps KV in host memory too. That counts only if you give host_cache_gb.")
    return notes
