import json
from fractions import Fraction
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsv41sim import InputError
from dsv41sim.ledger import caches, weights
from dsv41sim.readers.config import CONFIG_KEYS, load_model, model_names
from dsv41sim.readers.configs.shape import from_config

LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": 100,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 128,
}
LLAMA_PARAMS = 2 * 100 * 64 + 64 + 2 * (4 * 64 * 64 + 3 * 64 * 128 + 2 * 64)


def dimensions(model):
    return {key: getattr(model, key) for key in CONFIG_KEYS}


@pytest.mark.parametrize(
    ("file", "preset", "changes"),
    [
        ("V4.1-Flash", "v4.1", {}),
        ("V4.1-Flash.inference", "v4.1", {}),
        ("V4.1-Flash-1017-NVFP4", "v4.1", {"expert_dtype": "nvfp4", "engram_embed_quant": "mxfp4"}),
        ("V4-Flash", "v4-flash", {}),
        ("V4-Flash-FP8", "v4-flash", {"expert_dtype": "fp8"}),
        ("V4-Flash-NVFP4", "v4-flash", {"expert_dtype": "nvfp4"}),
        ("V4-Pro", "v4-pro", {}),
        ("V3.2", "v3.2", {}),
        ("V3", "v3", {}),
        ("R1", "r1", {}),
    ],
)
def test_published_configs_equal_the_presets(shared, file, preset, changes):
    read = load_model(shared / f"model/configs/DeepSeek-{file}.json")
    assert dimensions(read) == dimensions(load_model(preset, changes))


@pytest.mark.parametrize(
    ("file", "params"), [("Meta-Llama-3.1-70B", 70_553_706_496), ("Kimi-K2-Instruct", 1_026_408_232_448)]
)
def test_other_models_of_these_architectures(shared, file, params):
    assert weights.total_params(load_model(shared / f"model/configs/{file}.json")) == params


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("GLM-5", "GlmMoeDsa"),
        ("Qwen3-32B", "Qwen3"),
        ("Qwen3-235B-A22B", "Qwen3Moe"),
        ("gpt-oss-120b", "GptOss"),
    ],
)
def test_other_architectures_are_refused_by_name(shared, file, name):
    with pytest.raises(InputError, match=f"{name}ForCausalLM, which is not modelled"):
        load_model(shared / f"model/configs/{file}.json")


@pytest.mark.parametrize(
    "changes",
    [{}, {"architectures": None, "model_type": "llama"}, {"sliding_window": 4096}, {"mlp_bias": False}],
)
def test_a_dense_config(changes):
    assert weights.checkpoint_bytes(from_config(LLAMA | changes, "file")) == 2 * LLAMA_PARAMS


def test_quantisation_is_found_inside_the_text_config():
    config = LLAMA | {"text_config": {"quantization_config": {"quant_method": "fp8"}}}
    assert from_config(config, "file").weight_dtype == "fp8"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"architectures": []}, "names no architecture"),
        ({"quantization_config": {"quant_method": "hqq"}}, "quantised with hqq"),
        ({"quantization": {"bits": 4}}, "an unnamed method"),
        ({"attention_bias": True}, "attention_bias is modelled only as false"),
        ({"n_routed_experts": 8}, "no part of the dense architecture"),
        ({"vocab_size": None}, "vocab_size is missing"),
    ],
)
def test_a_config_is_never_guessed(changes, cause):
    with pytest.raises(InputError, match=cause):
        from_config(LLAMA | changes, "file")


@given(
    st.sampled_from([*LLAMA, *CONFIG_KEYS, "text_config", "quantization_config"]),
    st.sampled_from([None, -1, 1.5, 10**30, "x", [], [[]], {"a": 1}, {"quant_method": []}]),
)
def test_a_damaged_config_is_read_or_refused(key, value):
    try:
        model = from_config(LLAMA | {key: value}, "file")
    except InputError as error:
        assert str(error).startswith("file")
    else:
        assert weights.checkpoint_bytes(model) > 0


@pytest.fixture
def download(tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA))
    mock = Mock(return_value=str(tmp_path / "config.json"))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", mock)
    return mock


def test_a_hub_id_fetches_no_weights(download):
    assert weights.total_params(load_model("owner/small")) == LLAMA_PARAMS
    assert all(call.args[1].endswith("config.json") for call in download.call_args_list)


def test_a_failed_download_names_the_way_out(download):
    download.side_effect = ConnectionError()
    with pytest.raises(InputError, match=r"owner/small .*ConnectionError.*HF_TOKEN"):
        load_model("owner/small")


def test_presets_and_paths_never_reach_the_hub(download, tmp_path):
    assert load_model("deepseek-ai/DeepSeek-V4.1-Flash-1017") == load_model()
    assert load_model(tmp_path).hidden_size == 64
    for name, cause in [
        ("absent/config.json", "No such file"),
        ("./absent", "No such file"),
        ("~nobody-here/model/x", "No such file"),
        ("x" * 5000, "Unknown model"),
        ("deepseek-v4.1-flsh", "Did you mean 'deepseek-v4.1-flash'"),
        ("https://huggingface.co/owner/small", "id alone"),
    ]:
        with pytest.raises(InputError, match=cause):
            load_model(name)
    download.assert_not_called()


def test_a_downloaded_folder_comes_before_a_preset_alias(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "DeepSeek-V3").mkdir()
    assert load_model("DeepSeek-V3").hidden_size == 7168
    (tmp_path / "DeepSeek-V3/config.json").write_text(json.dumps(LLAMA))
    assert load_model("DeepSeek-V3").hidden_size == 64


@pytest.mark.parametrize(
    ("changes", "size_gib"),
    [
        ({"n_routed_experts": 256}, 385.5),
        ({"text_config.n_routed_experts": "272"}, 396.8),
        ({"expert_dtype": "NVFP4", "engram_embed_quant": "mxfp4"}, 399.5),
    ],
)
def test_sizes_of_published_variants(changes, size_gib):
    assert round(weights.checkpoint_bytes(load_model(overrides=changes)) / 2**30, 1) == size_gib


@pytest.mark.parametrize(
    ("changes", "groups"),
    [
        ({"engram_layer_ids": "none"}, {"engram_table", "engram_proj"}),
        ({"engram_layer_ids": None, "engram_n_heads": 0}, {"engram_table", "engram_proj"}),
        ({"num_nextn_predict_layers": 0}, {"drafter"}),
        ({"vision_config.num_hidden_layers": 0}, {"vision"}),
    ],
)
def test_parts_can_be_dropped(changes, groups):
    before, after = ({t.group for t in weights.tensors(load_model(overrides=each))} for each in ({}, changes))
    assert before - after == groups


@pytest.mark.parametrize(
    ("changes", "rows"),
    [
        ({"engram_layer_ids": "1"}, (384_006_168,)),
        ({"engram_layer_ids": "1,14,20"}, (384_006_168, 384_016_682, 384_000_000)),
        ({"engram_vocab_size": "8M"}, (192_000_000,) * 2),
        ({"engram_n_heads": 4, "engram_max_ngram_size": 3}, (128_000_000,) * 2),
        ({"engram_n_heads": 4, "engram_num_embeddings": "1k,2k"}, (1000, 2000)),
    ],
)
def test_engram_tables_follow_their_shape(changes, rows):
    assert load_model(overrides=changes).engram_num_embeddings == rows


def test_more_layers():
    model = load_model(overrides={"n_layers": 48, "compress_ratios": "0*2, 4*18, 1*28"})
    assert model.dspark_target_layer_ids == (45, 46, 47)
    assert caches.kv_bytes_per_position(model) == 356 * (3 / 4 + 1)


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("v4.1", {"num_hidden_layers": 41}, "40 entries for 41 layers"),
        ("v4.1", {"num_hidden_layers": 30, "compress_ratios": "0*2,2*18,1*10"}, "from 0 to 29"),
        ("v4.1", {"kv_source_layer_ids": "2,8,14"}, "Layer 20 has compress ratio 1"),
        ("v4.1", {"kv_source_layer_ids": "2,5,8,14,20"}, "Layer 5 writes a bank but selects nothing"),
        ("v4.1", {"candidate_source_layer_id": 8}, "Layer 20 has another ratio"),
        ("v4.1", {"dspark_target_layer_ids": 99}, "from 0 to 39"),
        ("v4.1", {"compress_ratios": "1*9999"}, "over 2048 entries"),
        ("v4.1", {"n_routed_experts": 4}, "num_experts_per_tok is above"),
        ("v4.1", {"n_routed_expert": 4}, "Did you mean 'n_routed_experts'"),
        ("v4.1", {"kv_lora_rank": 256}, "no part of the v4.1 architecture"),
        ("v4.1", {"intermediate_size": 1000}, "changes nothing"),
        ("v3", {"hc_mult": 4}, "no part of the mla architecture"),
        ("v3", {"index_n_heads": 4}, "where index_topk is unset"),
        ("v1", {"expert_dtype": "fp8"}, "changes nothing"),
        ("v1", {"num_key_value_heads": 7}, "Try 8"),
    ],
)
def test_impossible_changes_are_refused_by_cause(name, changes, cause):
    with pytest.raises(InputError, match=cause):
        load_model(name, changes)


@pytest.mark.parametrize("name", model_names())
def test_setting_every_key_to_its_value_changes_nothing(name):
    assert load_model(name, dimensions(load_model(name))) == load_model(name)


@given(
    st.lists(st.tuples(st.integers(0, 8), st.lists(st.booleans(), max_size=4)), min_size=1, max_size=8),
    st.integers(2, 16),
    st.integers(1, 300),
)
def test_kv_bytes_of_any_schedule_equal_a_count_of_entries(runs, blocks, positions):
    """A run is a ratio, and for each layer after its first, whether that layer selects again."""
    ratios, writers, selectors = [], [], []
    for ratio, followers in runs:
        if ratio:
            writers.append(len(ratios))
            selectors += [len(ratios) + i for i, selects in enumerate([True, *followers]) if selects]
        ratios += [ratio] * (1 + len(followers))
    model = load_model(
        overrides={
            "num_hidden_layers": len(ratios),
            "compress_ratios": ",".join(map(str, ratios)),
            "kv_source_layer_ids": writers,
            "index_source_layer_ids": selectors,
            "candidate_source_layer_id": max(writers, default=None),
            "engram_layer_ids": [],
            "head_dim": 32 * blocks,
        }
    )
    entry_bytes = blocks * (16 + 2) + (64 + 4)  # 4-bit values, then one-byte scales: main and index
    entries = sum(position % ratios[layer] == 0 for position in range(1, positions + 1) for layer in writers)
    assert caches.bank_bytes(model, positions) == entries * entry_bytes
    per_position = sum(Fraction(entry_bytes, ratios[layer]) for layer in writers)
    assert caches.kv_bytes_per_position(model) == pytest.approx(float(per_position))
