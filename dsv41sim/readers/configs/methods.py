"""What each quantiser's config says, as formats for lists of modules."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from dsv41sim.errors import InputError
from dsv41sim.spec.model import Model
from dsv41sim.spec.quantisation import EXPERTS, HEAD, format_name

Settings = dict[str, Any]
WAY_OUT = "Name the stock model, and give the formats with --set expert_dtype=... and weight_dtype=..."
_IGNORE_KEYS = ("ignore", "ignored_layers", "exclude", "exclude_modules", "modules_to_not_convert")
_DRAFTER = "mtp"
RELEASED = "released"  # in place of a format: as in the checkpoint that was converted


@dataclass
class Recipe:
    """The formats of the dense matrices and the routed experts, and exceptions, of which the first holds."""

    dense: str
    experts: str
    exceptions: list[tuple[Any, str]] = field(default_factory=list)  # a list of modules, and their format
    engram: str = "mxfp8"


def recipe(method: str, settings: Settings, model: Model) -> Recipe:
    """`settings` loses the lists that are read, so that the caller can see any that was not."""
    if method not in _METHODS:
        raise InputError(f"it is quantised with {method[:40]}, which is not modelled. {WAY_OUT}")
    return _METHODS[method](settings, model)


def _mapping(value: Any, what: str) -> Settings:
    if not isinstance(value or {}, dict):
        raise InputError(f"{what} is {str(value)[:40]!r}, and not a JSON object. Check the file.")
    return value or {}


def _ignored(settings: Settings, stored: str = "bf16") -> list[tuple[Any, str]]:
    return [(modules, stored) for key in _IGNORE_KEYS if (modules := settings.pop(key, None))]


def _grouped(formats: Iterable[tuple[str, str]]) -> list[tuple[Any, str]]:
    """One exception for all the modules of a format. Plain names come before patterns."""
    found: dict[tuple[bool, str], list[str]] = {}
    for module, stored in formats:
        found.setdefault((re.fullmatch(r"[\w.]+", module) is None, stored), []).append(module)
    return [(found[key], key[1]) for key in sorted(found, key=lambda key: key[0])]


def _is_false(value: Any) -> bool:
    return str(value).lower() in ("false", "0")


def _number(value: Any) -> Any:
    """4 from `4.0` or `"4"`. What is no number stays as it is."""
    try:
        number = float(str(value))
    except ValueError:
        return value
    return int(number) if number.is_integer() else number


def _number_format(kind: str, bits: Any, group: Any, zero_points: bool = False) -> str:
    """A `group` of -1 or 0 is a whole row."""
    bits, group = _number(bits), _number(group)
    if bits in (16, 32):
        return "bf16"
    if kind == "int" and type(bits) is int and type(group) is int:
        columns = f"-g{group}" if group > 0 else "-row"
        return format_name(f"int{bits}{columns}{'-zp' if zero_points else ''}")
    if kind == "float" and bits == 8:
        return "mxfp8" if group == 32 else "fp8"
    if kind == "float" and bits == 4 and group in (16, 32):
        return "nvfp4" if group == 16 else "mxfp4"
    raise InputError(
        f"weights of type {kind[:20]}, with bits {str(bits)[:20]} and group size {str(group)[:20]}, "
        f"cannot be sized. {WAY_OUT}"
    )


def released_format(model: Model, module: str) -> str:
    """The format of a matrix in DeepSeek's own checkpoint."""
    if module in EXPERTS and model.architecture in ("v4", "v4.1"):
        return "mxfp4"
    return "bf16" if module == HEAD else "fp8"


def _fp8(settings: Settings, model: Model) -> Recipe:
    dense = "mxfp8" if settings.get("quant_method") == "mxfp8" else "fp8"
    algorithm = settings.get("moe_quant_algo")
    if not algorithm:
        if str(settings.get("quant_algo") or "fp8").lower() not in ("fp8", "mxfp8"):
            settings["converts_fp8"] = True
            return _modelopt(settings, model)
        experts = settings.get("store_dtype") or settings.get("expert_dtype") or dense
        return Recipe(dense, format_name(experts), _ignored(settings))
    # The engines take all experts to be converted but the ignored ones, which stay as released.
    settings.pop("quantized_layers", None)
    settings.pop("config_groups", None)
    kept = [(ignored, RELEASED)] if (ignored := settings.pop("ignore", None)) else []
    return Recipe(dense, _modelopt_format(settings | {"quant_algo": algorithm}), _ignored(settings) + kept)


def _modelopt_format(settings: Settings) -> str:
    algorithm = str(settings.get("quant_algo")).lower()
    for word in ("nvfp4", "mxfp4", "mxfp8"):
        if word in algorithm:
            return word
    if algorithm in ("int4_awq", "w4a16_awq", "w4a8_awq"):
        return _number_format("int", 4, settings.get("group_size", 128), bool(settings.get("has_zero_point")))
    if algorithm.startswith(("fp8", "int8")):
        return "fp8" if algorithm.startswith("fp8") else "int8-row"
    raise InputError(f"quant_algo {algorithm[:40]} is not modelled. {WAY_OUT}")


def _modelopt(settings: Settings, model: Model) -> Recipe:
    layers = _mapping(settings.pop("quantized_layers", None), "quantized_layers")
    if layers:
        settings.pop("config_groups", None)
        rest = RELEASED if settings.get("converts_fp8") else "bf16"
        named = _grouped((name, _modelopt_format(_mapping(own, name))) for name, own in layers.items())
        return Recipe(rest, rest, named + _ignored(settings, rest))
    if not settings.get("quant_algo") and settings.get("config_groups"):
        return _compressed_tensors(settings, model)
    settings.pop("config_groups", None)
    stored = _modelopt_format(settings)
    ignored = _ignored(settings, RELEASED if settings.get("converts_fp8") else "bf16")
    if ignored or not model.n_routed_experts:
        return Recipe(stored, stored, ignored)
    # With no list of modules, the routed experts of the FP8 release are taken to be what was converted.
    return Recipe("fp8", stored)


def _awq(settings: Settings, model: Model) -> Recipe:
    bits, group = (
        settings.get("bits", settings.get("w_bit")),
        settings.get("group_size", settings.get("q_group_size")),
    )
    stored = _number_format("int", bits, group, not _is_false(settings.get("zero_point")))
    return Recipe(stored, stored, _ignored(settings))


def _gptq(settings: Settings, model: Model) -> Recipe:
    """GPTQ's files hold zero points even where the scheme is symmetric."""

    def stored(changes: Any) -> str:
        own = settings | _mapping(changes, "an entry of dynamic")
        return _number_format("int", own.get("bits"), own.get("group_size"), zero_points=True)

    exceptions = _ignored(settings)
    for pattern, changes in _mapping(settings.pop("dynamic", None), "dynamic").items():
        own = "bf16" if pattern.startswith("-:") else stored(changes)
        exceptions.append(([re.sub(r"^([+-]:)?", "re:", pattern)], own))
    if settings.get("lm_head"):
        exceptions.append(([HEAD], stored({})))
    listed = settings.pop("modules_in_block_to_quantize", None)
    if not isinstance(listed, list):
        return Recipe(stored({}), stored({}), exceptions)
    modules = [name for each in listed for name in (each if isinstance(each, list) else [each])]
    return Recipe("bf16", "bf16", [*exceptions, (modules, stored({}))])


def _auto_round(settings: Settings, model: Model) -> Recipe:
    def stored(changes: Any, zero_points: bool = True) -> str:
        own = settings | _mapping(changes, "an entry of extra_config")
        kind = "int" if str(own.get("data_type", "int")).startswith("int") else "float"
        return _number_format(kind, own.get("bits"), own.get("group_size"), zero_points)

    extra = _mapping(settings.pop("extra_config", None), "extra_config")
    # A table is not packed as a matrix is, and has no zero points.
    exceptions = _grouped((name, stored(own, "engram.embed" not in name)) for name, own in extra.items())
    exceptions += _ignored(settings)
    usual, blocks = stored({}), settings.pop("block_name_to_quantize", None)
    if model.architecture == "v4.1" and usual.startswith("int") and not exceptions:
        # With no list of modules, the layout is taken to be that of the published W4A16 build.
        return Recipe("bf16", usual, engram=stored({}, zero_points=False))
    if not blocks:
        return Recipe(usual, usual, exceptions)
    blocks = blocks.split(",") if isinstance(blocks, str) else blocks
    return Recipe("bf16", "bf16", [*exceptions, (blocks, usual)])


def _compressed_tensors(settings: Settings, model: Model) -> Recipe:
    groups = _mapping(settings.pop("config_groups", None), "config_groups")
    sparsity = _mapping(settings.get("sparsity_config"), "sparsity_config")
    if not groups or sparsity.get("format", "dense") != "dense":
        raise InputError(f"it is sparse, or has no config_groups, and cannot be sized. {WAY_OUT}")
    found = Recipe("bf16", "bf16", _ignored(settings))
    for name, group in groups.items():
        weights = _mapping(_mapping(group, name).get("weights"), "weights")
        if not weights:  # only activations are quantised
            continue
        kind, zero_points = str(weights.get("type", "int")), _is_false(weights.get("symmetric"))
        stored = _number_format(kind, weights.get("num_bits"), weights.get("group_size") or 0, zero_points)
        targets = group.get("targets") or ["Linear"]
        if isinstance(targets, list) and "Linear" in targets:
            found.dense = found.experts = stored
        found.exceptions.append((targets, stored))
    return found


def _quark(settings: Settings, model: Model) -> Recipe:
    def stored(scheme: Any) -> str:
        weight = _mapping(scheme, "a Quark scheme").get("weight")
        weight = _mapping(weight[0] if weight and isinstance(weight, list) else weight, "weight")
        dtype = re.match(r"(u?int|fp)(\d{1,2})", str(weight.get("dtype")))
        if not dtype:
            raise InputError(f"Quark's dtype {str(weight.get('dtype'))[:40]} is not modelled. {WAY_OUT}")
        kind = "float" if dtype[1] == "fp" else "int"
        return _number_format(kind, int(dtype[2]), weight.get("group_size") or 0, kind == "int")

    usual = stored(settings.pop("global_quant_config", None))
    layers = _mapping(settings.pop("layer_quant_config", None), "layer_quant_config")
    named = _grouped((name, stored(own)) for name, own in layers.items())
    return Recipe(usual, usual, _ignored(settings) + named)


def _exl3(settings: Settings, model: Model) -> Recipe:
    def stored(bits: Any) -> str:
        bits = _number(bits)
        if type(bits) not in (int, float) or not (1 <= bits <= 8 or bits == 16):
            raise InputError(f"EXL3 needs bits from 1 to 8, and has {str(bits)[:20]}. {WAY_OUT}")
        return "bf16" if bits == 16 else f"exl3-{round(bits, 4):g}"

    usual = stored(settings.get("avg_bits", settings.get("bits")))
    parts = {"head_bits": HEAD, "mtp_bits": _DRAFTER}
    own = [([module], stored(settings[key])) for key, module in parts.items() if settings.get(key)]
    return Recipe(usual, usual, _ignored(settings) + own)


def _fixed(dense: str, experts: str) -> Callable[[Settings, Model], Recipe]:
    return lambda settings, model: Recipe(dense, experts, _ignored(settings))


_METHODS: dict[str, Callable[[Settings, Model], Recipe]] = {
    **dict.fromkeys(("fp8", "mxfp8", "deepseek_v4_fp8", "fbgemm_fp8", "w8a8_fp8"), _fp8),
    **dict.fromkeys(("modelopt", "modelopt_fp4", "modelopt_fp8", "modelopt_mixed"), _modelopt),
    **dict.fromkeys(("awq", "awq_marlin", "auto_awq"), _awq),
    **dict.fromkeys(("gptq", "gptq_marlin", "auto_gptq"), _gptq),
    **dict.fromkeys(("auto_round", "autoround", "intel/auto_round", "inc"), _auto_round),
    **dict.fromkeys(("w8a8_int8", "blockwise_int8"), _fixed("int8-row", "int8-row")),
    "compressed_tensors": _compressed_tensors,
    "quark": _quark,
    "exl3": _exl3,
    "mxfp4": _fixed("bf16", "mxfp4"),
    "w4afp8": _fixed("fp8", "int4-g128"),
}
