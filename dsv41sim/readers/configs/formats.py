"""A config's quantisation, as the format fields of a model."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from dsv41sim.errors import InputError
from dsv41sim.readers.configs.methods import RELEASED, WAY_OUT, Recipe, Settings, recipe, released_format
from dsv41sim.readers.configs.modules import Matrix, Selection, matrices
from dsv41sim.spec.model import Model
from dsv41sim.spec.quantisation import ENGRAM_TABLE, EXPERTS, HEAD, format_name
from dsv41sim.spec.record import plain_key

FORMAT_KEYS = ("weight_dtype", "weight_block_size", "expert_dtype", "engram_embed_quant", "module_formats")
QUANTISED_NAME = re.compile(
    r"(?<![a-z])(awq|gptq|auto-?round|exl[23]|gguf|mlx|bnb|(nv|mx)?fp4|int[2-8]|w[2-8]a(\d+|fp8)|\d-?bits?|bpw)"
    r"(?![a-z])",
    re.IGNORECASE,
)
MAX_TESTS = 30_000  # lists and patterns, times layers
_MODULE_WORDS = re.compile(r"layers\.\d|expert|attn|attention|engram|mlp|ffn")
# These may speak of modules without changing their sizes.
_DESCRIPTIVE = (
    "meta",
    "producer",
    "export",
    "algo_config",
    "transform_config",
    "sparsity_config",
    "expert_dtype",
    "kv_cache_quant_config",
    "tensor_storage",
)

Formats = dict[tuple[str, int | None], str]  # by module and layer


def read_formats(model: Model, config: Settings, beside: Any) -> dict[str, Any]:
    """The values of FORMAT_KEYS. Whatever could change a size is read, or else refused."""
    settings = _settings(config, beside)
    if settings:
        found = recipe(_method(settings), settings, model)
        _refuse_unread(settings)
    else:
        found = Recipe("bf16", format_name(config.get("expert_dtype") or "bf16"))
    stated = config | settings
    found.engram = stated.get("engram_embed_quant") or found.engram
    fields = {"weight_block_size": stated.get("weight_block_size") or _released_block(model)}
    return fields | _summary(model, found)


def _released_block(model: Model) -> int:
    return 32 if model.architecture == "v4.1" else 128


def _settings(config: Settings, beside: Any) -> Settings:
    own = config.get("quantization_config") or {}
    if not isinstance(own, dict):
        raise InputError(f"its quantisation is {str(own)[:40]!r}, and not a JSON object. {WAY_OUT}")
    if not own and config.get("dtype") == "fp8":
        own = {"quant_method": "fp8"}
    if beside:
        over_fp8 = own.get("quant_method") == "fp8"
        own = own | {"quant_method": None, "converts_fp8": over_fp8} | beside
    if isinstance(own.get("quantization"), dict):  # ModelOpt's own file
        own = {key: value for key, value in own.items() if key != "quantization"} | own["quantization"]
    return {"expert_dtype": config.get("expert_dtype")} | own if own else {}


def _method(settings: Settings) -> str:
    if method := settings.get("quant_method"):
        return plain_key(method)
    # The quantisers' own files do not always name the method.
    for key, method in (("quant_algo", "modelopt"), ("w_bit", "awq"), ("desc_act", "gptq")):
        if key in settings:
            return method
    return "an unnamed method"


def _refuse_unread(settings: Settings) -> None:
    for key, value in settings.items():
        if key in _DESCRIPTIVE or key.startswith("engram_embed_") or not value:
            continue
        if _MODULE_WORDS.search(json.dumps(value)) or re.search(r"(expert|layer|attn|engram).*bits", key):
            raise InputError(f"{key[:40]} sets formats by module in a way that is not modelled. {WAY_OUT}")


def _summary(model: Model, found: Recipe) -> dict[str, Any]:
    """The commonest format of each kind of matrix, and the fewest entries that give the others."""
    if not found.exceptions:
        return {"weight_dtype": found.dense, "expert_dtype": found.experts} | _engram(model, [found.engram])
    formats = _by_matrix(model, found)
    engram = _engram(model, [formats.pop((ENGRAM_TABLE, layer)) for layer in model.engram_layer_ids])
    if set(formats.values()) == {"bf16"} and found.dense == "bf16":
        raise InputError(f"the lists of its quantisation match no module that is known here. {WAY_OUT}")
    dense = _commonest(name for (module, _), name in formats.items() if module not in EXPERTS)
    experts = _commonest(name for (module, _), name in formats.items() if module in EXPERTS) or dense
    usual = model.model_copy(update={"weight_dtype": dense, "expert_dtype": experts})
    by_module: dict[tuple[str, bool], dict[int | None, str]] = {}
    for (module, layer), name in formats.items():
        by_module.setdefault((module, (layer or 0) >= model.num_hidden_layers), {})[layer] = name
    entries = []
    for (module, in_drafter), by_layer in by_module.items():
        common = _commonest(by_layer.values())
        if common != usual.usual_format(module, in_drafter):
            entries.append(f"{'mtp.' if in_drafter else ''}{module}:{common}")
        entries += [f"layers.{layer}.{module}:{name}" for layer, name in by_layer.items() if name != common]
    return {"weight_dtype": dense, "expert_dtype": experts, "module_formats": entries} | engram


def _engram(model: Model, names: list[str]) -> dict[str, str]:
    if not model.engram_layer_ids:
        return {}
    if any(name != names[0] for name in names):
        raise InputError(f"its Engram tables differ in format, which is not modelled. {WAY_OUT}")
    return {"engram_embed_quant": names[0]}


def _commonest(names: Iterable[str]) -> str:
    return next((name for name, _ in Counter(names).most_common(1)), "")


def _by_matrix(model: Model, found: Recipe) -> Formats:
    selections = [(Selection(modules), name) for modules, name in found.exceptions]
    most = MAX_TESTS // model.num_hidden_layers
    if sum(max(len(selection.patterns), 1) for selection, _ in selections) > most:
        raise InputError(f"it has over {most:,} patterns of modules. Name the modules in fewer.")
    formats: Formats = {}
    for matrix in matrices(model):
        name = _format_of(matrix, selections, found)
        if name == RELEASED:
            name = released_format(model, matrix.module)
        if formats.setdefault((matrix.module, matrix.layer), name) != name:
            raise InputError(f"the experts of layer {matrix.layer} differ in format. {WAY_OUT}")
    if {name for (module, _), name in formats.items() if module in EXPERTS} == {"bf16"}:
        _refuse_unmatched(model, selections)
    return formats


def _refuse_unmatched(model: Model, selections: list[tuple[Selection, str]]) -> None:
    """Few builds leave the experts in BF16, so a list that matches nothing probably means them."""
    for selection, name in selections:
        if name not in ("bf16", RELEASED) and not any(matrix in selection for matrix in matrices(model)):
            raise InputError(f"the lists of its {name} weights match no module that is known here. {WAY_OUT}")


def _format_of(matrix: Matrix, selections: list[tuple[Selection, str]], found: Recipe) -> str:
    if matrix.module == ENGRAM_TABLE:
        # A table is no linear layer: a list reaches it only by naming it apart from its layer.
        for selection, name in selections:
            if selection.names_table and matrix in selection and name not in ("bf16", RELEASED):
                return name
        return found.engram
    usual = found.experts if matrix.module in EXPERTS else "bf16" if matrix.module == HEAD else found.dense
    return next((name for selection, name in selections if matrix in selection), usual)
