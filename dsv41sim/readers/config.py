"""Models from presets, config.json files and Hugging Face ids."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dsv41sim.errors import InputError, unknown
from dsv41sim.files import PathLike, read_json
from dsv41sim.spec.model import Model
from dsv41sim.spec.presets import find_preset, preset_names
from dsv41sim.spec.record import parse_count, plain_key
from dsv41sim.spec.scenario import DEFAULT_MODEL

_ARCHITECTURES = {
    "DeepseekV41ForCausalLM": "v4.1",
    "DeepseekV4ForCausalLM": "v4",
    "DeepseekV32ForCausalLM": "mla",
    "DeepseekV3ForCausalLM": "mla",
    "LlamaForCausalLM": "dense",
}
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
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def model_names() -> tuple[str, ...]:
    return preset_names("models")


def load_model(name: PathLike = DEFAULT_MODEL, overrides: Mapping[str, Any] | None = None) -> Model:
    """A preset, a config.json or its folder, or a Hugging Face id, with config keys changed."""
    model = _find(str(name))
    if not overrides:
        return model
    changes = {_override_key(key): value for key, value in overrides.items()}
    return Model.parse(dict(model) | _implied(model, changes) | changes)


def _find(name: str) -> Model:
    if preset := find_preset(Model, "models", name):
        return preset
    path = Path(name).expanduser()
    if len(name) < 1024 and (path.is_dir() or path.is_file() or path.suffix == ".json"):
        return from_config(read_json(path / "config.json" if path.is_dir() else path), name)
    if _HUB_ID.fullmatch(name):
        return from_config(read_json(_download_config(name)), name)
    raise unknown("model", name, model_names())


def _download_config(hub_id: str) -> str:
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(hub_id, "config.json")
    except Exception as error:  # the hub raises its HTTP client's errors as well as its own
        raise InputError(
            f"{hub_id} is no preset or folder, and Hugging Face gave no config.json for it "
            f"({type(error).__name__}). Check the id, or download the file and give its path."
        ) from None


def from_config(config: Any, name: str) -> Model:
    """A Hugging Face config, or the flat one of DeepSeek's V4.1 reference code."""
    if not isinstance(config, dict):
        raise InputError(f"{name} is not a model config: expected a JSON object.")
    architecture = _architecture(config, name)
    text, vision, quantization = (
        config[part] if isinstance(config.get(part), dict) else {}
        for part in ("text_config", "vision_config", "quantization_config")
    )
    flat = config | text | {f"vision_{key}": value for key, value in vision.items()}
    flat = {_INFERENCE_KEYS.get(key, key): value for key, value in flat.items() if value is not None}
    flat |= _formats(flat, quantization, architecture, name)
    if architecture == "dense":
        flat = _dense_defaults(flat, name) | flat
    if flat.get("moe_layer_freq", 1) != 1:
        raise InputError(f"{name}: moe_layer_freq other than 1 is not modelled.")
    fields = {key: flat[key] for key in CONFIG_KEYS if key in flat}
    return Model.parse({"name": name, "architecture": architecture, **fields}, name)


def _architecture(config: dict[str, Any], name: str) -> str:
    stated = config.get("architectures") or config.get("model_type") or "none"
    found = str(stated[0] if isinstance(stated, list) else stated)
    if found in _ARCHITECTURES:
        return _ARCHITECTURES[found]
    if found == "none" and "kv_source_layers" in config:
        return "v4.1"
    raise InputError(
        f"{name} has architecture {found}, which is not modelled. Use: {', '.join(_ARCHITECTURES)}."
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


def _dense_defaults(flat: dict[str, Any], name: str) -> dict[str, Any]:
    if flat.get("attention_bias") or flat.get("mlp_bias"):
        raise InputError(f"{name}: dense models with biases are not modelled.")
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
        layers = parse_count(changes["num_hidden_layers"])
        implied["dspark_target_layer_ids"] = list(
            range(max(layers - len(model.dspark_target_layer_ids), 0), layers)
        )
    if changes.get("engram_layer_ids") in ("", "[]", [], ()):
        implied["engram_num_embeddings"] = ()
    return implied
