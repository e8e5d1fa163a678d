"""Models from presets, config.json files and Hugging Face ids."""

import os
import re
from collections.abc import Mapping
from typing import Any

from dsv41sim.errors import InputError, unknown
from dsv41sim.files import PathLike
from dsv41sim.readers.configs.folder import read_config, read_hub_config
from dsv41sim.readers.configs.shape import CONFIG_KEYS, INFERENCE_KEYS
from dsv41sim.spec.gpu import GPU_KEYS
from dsv41sim.spec.model import Model
from dsv41sim.spec.presets import find_preset, preset_names
from dsv41sim.spec.record import plain_key
from dsv41sim.spec.scenario import DEFAULT_MODEL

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
    for typed in overrides:
        if plain_key(typed) in GPU_KEYS:
            raise InputError(f"{typed} is a GPU's key, and only the model's can be set here. Leave it out.")
        if config_key(typed) not in CONFIG_KEYS:
            raise unknown("config key", typed, [*CONFIG_KEYS, *GPU_KEYS])
    changes = {config_key(key): value for key, value in overrides.items()}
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
    if name.lower().endswith((".gguf", ".safetensors")):
        raise InputError(f"{name} holds weights. Give the config.json of a checkpoint that the engines load.")
    on_disk = os.path.isfile(config) and not name.lower().endswith((".yaml", ".yml"))
    if (name in model_names() or not on_disk) and (preset := find_preset(Model, "models", name)):
        return preset
    if not (os.path.exists(path) or name.lower().endswith(".json")):
        if HUB_ID.fullmatch(name):
            return read_hub_config(name)
        if "://" in name:
            raise InputError(f"{name[:200]} is an address. Give the Hugging Face id alone: owner/model.")
        if "/" not in name:
            raise unknown("model", name, model_names())
    return read_config(config, name)


def config_key(typed: str) -> str:
    """The one name of a key that may also be typed with its section, or as the reference code has it."""
    key = re.sub(r"^(text|quantization)_config\.", "", plain_key(typed)).replace("vision_config.", "vision_")
    return INFERENCE_KEYS.get(key, key)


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
    if "expert_dtype" in changes and _typed("expert_dtype", model, changes) != model.expert_dtype:
        implied["module_formats"] = [each for each in model.module_formats if "ffn.experts." not in each]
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
    if key.startswith("dspark_") and model.drafter == "mtp":
        switch = "dspark_block_size"
    if switch == key or getattr(model, switch) or (key, model.architecture) == ("intermediate_size", "dense"):
        return None
    return switch
