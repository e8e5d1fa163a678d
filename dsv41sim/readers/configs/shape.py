"""A model from the content of its config.json."""

import re
from typing import Any

from dsv41sim.errors import InputError
from dsv41sim.readers.configs.formats import FORMAT_KEYS, read_formats
from dsv41sim.spec.model import Model, is_foreign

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
INFERENCE_KEYS = {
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
# Pruning tools write the number of experts under the names of other architectures too.
_EXPERT_COUNTS = ("n_routed_experts", "num_experts", "num_local_experts", "num_routed_experts")
_UNMODELLED_KEY = re.compile(r"experts?_(counts?_)?(per|by)_layer|per_layer_.*expert|engram.*(dtype|bits)")
CONFIG_KEYS = tuple(
    key for key in Model.model_fields if key not in ("name", "aliases", "source", "architecture")
)


def from_config(config: Any, name: str, beside: Any = None) -> Model:
    """A Hugging Face config, or the flat one of DeepSeek's V4.1 reference code.

    `beside` is the content of a quantisation file in the config's folder.
    """
    if not isinstance(config, dict):
        raise InputError(f"{name} is not a model config: expected a JSON object.")
    architecture = _architecture(config, name)
    flat = config | _section(config, "text_config")
    flat |= {f"vision_{key}": value for key, value in _section(config, "vision_config").items()}
    flat = {INFERENCE_KEYS.get(key, key): value for key, value in flat.items() if value is not None}
    _refuse_doubtful(config, name)
    if flat.get("engram_layer_ids") == []:
        flat.pop("engram_num_embeddings", None)
    if architecture == "v4":
        flat = _v4_drafter(flat, config)
    if architecture == "dense":
        flat = _dense_defaults(flat) | flat
    for key, modelled in (("moe_layer_freq", 1), ("attention_bias", False), ("mlp_bias", False)):
        if str(flat.get(key, modelled)).lower() not in (str(modelled).lower(), str(int(modelled))):
            raise InputError(f"{name}: {key} is modelled only as {str(modelled).lower()}.")
    fields = {
        key: flat[key]
        for key in CONFIG_KEYS
        if key in flat
        and key not in FORMAT_KEYS
        and (key in _STRUCTURAL or not is_foreign(key, architecture))
    }
    shape = Model.parse({"name": name, "architecture": architecture, **fields}, name)
    try:
        formats = read_formats(shape, flat | {"quantization_config": stated_quantisation(config)}, beside)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    return Model.parse(dict(shape) | formats, name)


def stated_quantisation(config: Any) -> Any:
    """What a config itself says of its quantisation, under any of the keys in use."""
    if not isinstance(config, dict):
        return None
    keys = ("quantization_config", "compression_config", "quantization")
    sections = (config, _section(config, "text_config"))
    return next((section[key] for key in keys for section in sections if section.get(key)), None)


def _refuse_doubtful(config: dict[str, Any], name: str) -> None:
    """What pruning may leave in a config, and would otherwise read as the stock model."""
    text = _section(config, "text_config")
    for key, value in (config | text).items():
        if value and _UNMODELLED_KEY.search(key[:200]):
            raise InputError(f"{name}: {key[:40]} is not modelled. Remove it, and give the sizes with --set.")
    for keys in (_EXPERT_COUNTS, *([key] for key in CONFIG_KEYS if key not in FORMAT_KEYS)):
        stated = [(key, part[key]) for part in (config, text) for key in keys if part.get(key) is not None]
        if len({str(value) for _, value in stated}) > 1:
            listing = " and ".join(f"{key} {str(value)[:20]}" for key, value in stated)
            raise InputError(f"{name} states both {listing}. Keep the one that the checkpoint has.")


def _v4_drafter(flat: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """V4's DSpark has a block for each layer that it taps, though the config still says one MTP layer."""
    taps = flat.get("dspark_target_layer_ids")
    if not (flat.get("dspark_block_size") or taps):
        return {key: value for key, value in flat.items() if not key.startswith("dspark_")}
    experts = {f"dspark_{key}": flat.get(key) for key in ("n_routed_experts", "num_experts_per_tok")}
    blocks = config.get("n_mtp_layers") or (len(taps) if isinstance(taps, list) else 0)
    return experts | flat | {"num_nextn_predict_layers": blocks or 1}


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


def _dense_defaults(flat: dict[str, Any]) -> dict[str, Any]:
    heads, width = flat.get("num_attention_heads"), flat.get("hidden_size")
    if not (heads and isinstance(heads, int) and isinstance(width, int)):
        return {}
    return {"head_dim": width // heads, "num_key_value_heads": heads}
