"""A config.json for the engines to load, written from our own description of the model."""

import json
from pathlib import Path
from typing import Any

from dsv41sim.readers.config import load_model

_TEXT_KEYS = """
    vocab_size hidden_size num_hidden_layers num_attention_heads max_position_embeddings tie_word_embeddings
    head_dim q_lora_rank qk_rope_head_dim o_groups o_lora_rank sliding_window compress_ratios
    kv_source_layer_ids index_source_layer_ids index_n_heads index_head_dim index_topk
    candidate_source_layer_id candidate_topk_blocks candidate_block_size moe_intermediate_size
    n_routed_experts n_shared_experts num_experts_per_tok hc_mult hc_sinkhorn_iters engram_layer_ids
    engram_num_embeddings engram_max_ngram_size engram_n_heads engram_head_dim engram_vocab_size
    engram_compressed_vocab_size engram_pad_token_id num_nextn_predict_layers dspark_block_size
    dspark_target_layer_ids dspark_markov_rank dspark_n_routed_experts dspark_num_experts_per_tok
    dspark_noise_token_id
"""
# The engines read these too. They size nothing, so our description leaves them out.
_NUMERICS = {
    "num_key_value_heads": 1,
    "hidden_act": "silu",
    "swiglu_limit": 10.0,
    "rms_norm_eps": 1e-20,
    "hc_eps": 1e-6,
    "scoring_func": "sqrtsoftplus",
    "topk_method": "noaux_tc",
    "norm_topk_prob": True,
    "routed_scaling_factor": 1.5,
    "rope_theta": 10000,
    "compress_rope_theta": 160000,
    "rope_scaling": {
        "rope_type": "yarn",
        "factor": 16,
        "beta_fast": 32,
        "beta_slow": 1,
        "original_max_position_embeddings": 65536,
    },
}


def config() -> dict[str, Any]:
    model = load_model("deepseek-v4.1-flash").model_dump(mode="json")
    text = {key: model[key] for key in _TEXT_KEYS.split()} | _NUMERICS
    vision = {key.removeprefix("vision_"): value for key, value in model.items() if key.startswith("vision_")}
    return {
        "architectures": ["DeepseekV41ForCausalLM"],
        "model_type": "deepseek_v41",
        "dtype": "bfloat16",
        "bos_token_id": 0,
        "eos_token_id": 1,
        "pad_token_id": 2,
        "image_token_id": 129264,
        "quantization_config": {
            "quant_method": "fp8",
            "activation_scheme": "dynamic",
            "weight_block_size": model["weight_block_size"],
            "scale_fmt": "ue8m0",
            "expert_dtype": "fp4",
        },
        "text_config": text | {"model_type": "deepseek_v41_text"},
        "vision_config": vision | {"model_type": "deepseek_v41_vision", "rope_theta": 10000},
    }


def write_checkpoint(folder: Path) -> None:
    (folder / "config.json").write_text(json.dumps(config()))
