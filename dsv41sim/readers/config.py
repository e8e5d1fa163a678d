"""Models from presets, config.json files and Hugging Face ids."""

import os
import re
from collections.abc import Mapping
from typing import Any

from dsv41sim.errors import InputError, unknown
from dsv41sim.files import PathLike, read_json
from dsv41sim.spec.model import Model, is_foreign
from dsv41sim.spec.presets import find_preset, preset_names
from dsv41sim.spec.record import plain_key
from dsv41sim.spec.scenario import DEFAULT_MODEL

_ARCHITECTURES = {
    "DeepseekV41ForCausalLM": "v4.1",
    "DeepseekV4ForCausalLM": "v4",
    "DeepseekV32ForCausalLM": "mla",
    "DeepseekV3ForCausalLM": "mla",
    "LlamaForCausalLM": "dense",
}
# For a config that lists no `architectures`.
_MODEL_TYPES = {
    "deepseek_v41": "v4.1",
    "deepseek_v4": "v4",
    "deepseek_v32": "mla",
    "deepseek_v3": "mla",
    "llama": "dense",
}
# Configs carry keys that their architecture ignores. These would add a part, so they are never dropped.
_STRUCTURAL = (
    "kv_source_layer_ids",
    "index_source_layer_ids",
    "engram_layer_ids",
    "dspark_block_size",
    "compress_ratios",
    "n_routed_experts",
)
# The flat config of DeepSeek's reference code renames these keys.
_INFERENCE_KEYS = {
    "dim": "hidden_size",
    "moe_inter_dim": "moe_intermediate_size",
    "n_layers": "num_hidden_layers",
    "n_mtp_layers": "num_nextn_predict_layers",
    "n_heads": "num_attention_heads",
    "n_activated_experts": "num_experts_per_tok",
    "dspark_n_activated_experts": "dspark_num_experts_per_tok",
    "rope_head_dim": "qk_rope_head_dim",
    "window_size": "sliding_window",
    "kv_source_layers": "kv_source_layer_ids",
    "index_source_layers": "index_source_layer_ids",
    "candidate_source_layer": "candidate_source_layer_id",
    "engram_pad_id": "engram_pad_token_id",
    "vision_n_layers": "vision_num_hidden_layers",
    "vision_dim": "vision_hidden_size",
    "vision_n_heads": "vision_num_attention_heads",
    "vision_inter_dim": "vision_intermediate_size",
    "vision_max_n_token": "vision_max_image_tokens",
}
CONFIG_KEYS = tuple(
    key for key in Model.model_fields if key not in ("name", "aliases", "source", "architecture")
)
_ENGRAM_SHAPE = ("engram_vocab_size", "engram_n_heads", "engram_max_ngram_size")
# By a key's first word, the key that turns its part on.
_SWITCHES = {
    "engram": "engram_layer_ids",
    "dspark": "num_nextn_predict_layers",
    "vision": "vision_num_hidden_layers",
    "index": "index_topk",
    "expert": "n_routed_experts",
    "intermediate": "first_k_dense_replace",
}
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def model_names() -> tuple[str, ...]:
    return preset_names("models")


def load_model(name: PathLike = DEFAULT_MODEL, overrides: Mapping[str, Any] | None = None) -> Model:
    """A preset, a config.json or its folder, or a Hugging Face id, with config keys changed."""
    model = _find(str(name))
    if not overrides:
        return model
    changes = {_override_key(key): value for key, value in overrides.items()}
    changed = Model.parse(dict(model) | _implied(model, changes) | changes)
    for key in changes:
        switch = _switched_off(model, key)
        if switch and _switched_off(changed, key) and getattr(changed, key) != getattr(model, key):
            raise InputError(f"{key} changes nothing in {model.name}, where {switch} is unset. Leave it out.")
    return changed


def _find(name: str) -> Model:
    """As in `transformers`, a config on disk comes before a Hugging Face id or an alias of that name."""
    path = os.path.expanduser(name)
    config = os.path.join(path, "config.json") if os.path.isdir(path) else path
    on_disk = os.path.isfile(config) and not name.lower().endswith((".yaml", ".yml"))
    if (name in model_names() or not on_disk) and (preset := find_preset(Model, "models", name)):
        return preset
    if not (os.path.exists(path) or name.lower().endswith(".json")):
        if HUB_ID.fullmatch(name):
            config = _download_config(name)
        elif "://" in name:
            raise InputError(f"{name[:200]} is an address. Give the Hugging Face id alone: owner/model.")
        elif "/" not in name:
            raise unknown("model", name, model_names())
    return from_config(read_json(config), name)


def _download_config(hub_id: str) -> str:
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(hub_id, "config.json")
    except Exception as error:  # the hub raises its HTTP client's errors as well as its own
        raise InputError(
            f"{hub_id} is no preset or folder, and Hugging Face gave no config.json for it "
            f"({type(error).__name__}). Check the id, set HF_TOKEN if it is gated, or give the file's path."
        ) from None


def from_config(config: Any, name: str) -> Model:
    """A Hugging Face config, or the flat one of DeepSeek's V4.1 reference code."""
    if not isinstance(config, dict):
        raise InputError(f"{name} is not a model config: expected a JSON object.")
    architecture = _architecture(config, name)
    flat = config | _section(config, "text_config")
    quantization = _section(config, "quantization_config") or _section(flat, "quantization_config")
    flat |= {f"vision_{key}": value for key, value in _section(config, "vision_config").items()}
    flat = {_INFERENCE_KEYS.get(key, key): value for key, value in flat.items() if value is not None}
    flat |= _formats(flat, quantization or _section(config, "quantization"), architecture, name)
    if architecture == "dense":
        flat = _dense_defaults(flat) | flat
    for key, modelled in (("moe_layer_freq", 1), ("attention_bias", False), ("mlp_bias", False)):
        if str(flat.get(key, modelled)).lower() not in (str(modelled).lower(), str(int(modelled))):
            raise InputError(f"{name}: {key} is modelled only as {str(modelled).lower()}.")
    fields = {
        key: flat[key]
        for key in CONFIG_KEYS
        if key in flat and (key in _STRUCTURAL or not is_foreign(key, architecture))
    }
    return Model.parse({"name": name, "architecture": architecture, **fields}, name)


def _section(config: dict[str, Any], key: str) -> dict[str, Any]:
    return config[key] if isinstance(config.get(key), dict) else {}


def _architecture(config: dict[str, Any], name: str) -> str:
    stated = config.get("architectures") or config.get("model_type")
    if not stated:
        if "kv_source_layers" in config:
            return "v4.1"
        raise InputError(
            f"{name} names no architecture. Give the config.json at the top of a model's folder."
        )
    found = str(stated[0] if isinstance(stated, list) else stated)
    if architecture := (_ARCHITECTURES | _MODEL_TYPES).get(found):
        return architecture
    raise InputError(
        f"{name} has architecture {found[:80]}, which is not modelled. Use: {', '.join(_ARCHITECTURES)}."
    )


def _formats(
    flat: dict[str, Any], quantization: dict[str, Any], architecture: str, name: str
) -> dict[str, Any]:
    method = quantization.get("quant_method", "fp8" if flat.get("dtype") == "fp8" else None)
    if method not in ("fp8", None) or (quantization and method is None):
        raise InputError(
            f"{name} is quantised with {method or 'an unnamed method'}, which is not modelled. "
            "Use the FP8 or BF16 config, and choose the experts' format with expert_dtype."
        )
    stated = flat | quantization
    dense = method or "bf16"
    nvfp4 = str(stated.get("moe_quant_algo")).lower() == "nvfp4"
    return {
        "weight_dtype": dense,
        "expert_dtype": "nvfp4" if nvfp4 else stated.get("expert_dtype") or dense,
        "weight_block_size": stated.get("weight_block_size") or [32 if architecture == "v4.1" else 128] * 2,
        "engram_embed_quant": stated.get("engram_embed_quant") or "mxfp8",
    }


def _dense_defaults(flat: dict[str, Any]) -> dict[str, Any]:
    heads, width = flat.get("num_attention_heads"), flat.get("hidden_size")
    if not (heads and isinstance(heads, int) and isinstance(width, int)):
        return {}
    return {"head_dim": width // heads, "num_key_value_heads": heads}


def _override_key(typed: str) -> str:
    key = re.sub(r"^(text|quantization)_config\.", "", plain_key(typed)).replace("vision_config.", "vision_")
    key = _INFERENCE_KEYS.get(key, key)
    if key not in CONFIG_KEYS:
        raise unknown("config key", typed, CONFIG_KEYS)
    return key


def _implied(model: Model, changes: dict[str, Any]) -> dict[str, Any]:
    """Keys that follow from a change unless they are changed too."""
    implied: dict[str, Any] = {}
    if "num_hidden_layers" in changes:
        layers = _typed("num_hidden_layers", model, changes)
        if layers != model.num_hidden_layers:
            # The ratios that a config lists past its last layer are the drafter's: no new layer takes them.
            implied["compress_ratios"] = model.compress_ratios[: model.num_hidden_layers]
            taps = len(model.dspark_target_layer_ids)
            implied["dspark_target_layer_ids"] = tuple(range(max(layers - taps, 0), layers))
    if any(key in changes for key in ("engram_layer_ids", *_ENGRAM_SHAPE)):
        shape = vocabulary, heads, longest = [_typed(key, model, changes) for key in _ENGRAM_SHAPE]
        tables = len(_typed("engram_layer_ids", model, changes))
        kept = model.engram_num_embeddings if shape == [getattr(model, key) for key in _ENGRAM_SHAPE] else ()
        # Each head of each n-gram order has its own rows: the next prime, a few more than the vocabulary.
        rows = vocabulary * heads * (longest - 1)
        if rows or len(kept) >= tables:
            implied["engram_num_embeddings"] = (*kept, *[rows] * tables)[:tables]
    return implied


def _typed(key: str, model: Model, changes: dict[str, Any]) -> Any:
    """One key's value after the changes, before the model as a whole is checked."""
    return Model.parse_field(key, changes[key]) if key in changes else getattr(model, key)


def _switched_off(model: Model, key: str) -> str | None:
    """The unset key, if any, without which this one has no effect."""
    switch = _SWITCHES.get(key.partition("_")[0], key)
    if switch == key or getattr(model, switch) or (key, model.architecture) == ("intermediate_size", "dense"):
        return None
    return switch
