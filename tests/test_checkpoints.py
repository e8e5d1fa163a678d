import json
from pathlib import Path

import pytest
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
from hypothesis import given, settings
from hypothesis import strategies as st

import dsv41sim
from dsv41sim import InputError
from dsv41sim.ledger import weights
from dsv41sim.readers.config import CONFIG_KEYS, load_model
from dsv41sim.readers.configs.shape import from_config
from dsv41sim.readers.model_names import model_in_name
from dsv41sim.spec.gpu import load_gpu

CONFIGS = Path(__file__).parent / "data/configs"
V41 = json.loads((CONFIGS / "int4-config.json").read_text())
V32 = json.loads((CONFIGS / "quant-beside/config.json").read_text())
GIB = 2**30
FP8 = {"quant_method": "fp8", "weight_block_size": [32, 32], "expert_dtype": "fp4"}
INT4 = {"num_bits": 4, "type": "int", "group_size": 32, "symmetric": True}
QUARK_FP4 = {"weight": {"dtype": "fp4", "qscheme": "per_group", "group_size": 32}}
ALL_BUT_EXPERTS = ["lm_head", "re:.*self_attn.*", "re:.*shared_experts.*", "re:.*engram.*"]


def compressed(scheme=INT4, targets=("Linear",), ignore=()):
    group = {"targets": list(targets), "weights": scheme}
    return {"quant_method": "compressed-tensors", "config_groups": {"0": group}, "ignore": list(ignore)}


def build(quantisation, config=V41):
    return from_config(config | {"quantization_config": quantisation}, "file")


def bits(model, name, layer):
    """Bits a weight, with scales and zero points."""
    (tensor,) = (t for t in weights.tensors(model) if t.name == f"{name}.weight" and layer in t.layers)
    return round(8 * tensor.bytes / tensor.params, 3)


def dimensions(model):
    return {key: getattr(model, key) for key in CONFIG_KEYS}


# Each with the bits of a routed expert, the shared expert, attention, and a drafter's expert.
BUILDS = [
    (FP8, (4.25, 8.008, 8.008, 4.25)),
    (FP8 | {"expert_dtype": "fp8"}, (8.008,) * 4),
    (FP8 | {"modules_to_not_convert": ["model.layers.5.self_attn"]}, (4.25, 8.008, 16, 4.25)),
    (FP8 | {"moe_quant_algo": "NVFP4", "ignore": ["*.attn.*", "mtp.*"]}, (4.5, 8.008, 8.008, 4.25)),
    (FP8 | {"moe_quant_algo": "NVFP4", "ignore": ["layers.5.*"]}, (4.25, 8.008, 8.008, 4.5)),
    ({"quant_method": "awq", "bits": "4", "group_size": 32.0, "zero_point": "false"}, (4.5,) * 4),
    ({"quant_method": "mxfp8"}, (8.25,) * 4),
    ({"quant_method": "mxfp4"}, (4.25, 16, 16, 4.25)),
    ({"quant_method": "w4afp8"}, (4.125, 8.008, 8.008, 4.125)),
    ({"quant_method": "AWQ", "bits": 4, "group_size": 128, "modules_to_not_convert": None}, (4.156,) * 4),
    (
        {
            "quant_method": "awq",
            "bits": 4,
            "group_size": 64,
            "zero_point": False,
            "modules_to_not_convert": ["self_attn", "mlp.gate"],
        },
        (4.25, 4.25, 16, 4.25),
    ),
    (
        {
            "quant_method": "gptq",
            "bits": 4,
            "group_size": 128,
            "dynamic": {"-:.*attn.*": {}, "+:.*shared.*": {"bits": 8}},
        },
        (4.156, 8.188, 16, 4.156),
    ),
    ({"quant_method": "gptq", "bits": 3, "group_size": -1}, (3.004, 3.004, 3.015, 3.004)),
    (compressed(ignore=ALL_BUT_EXPERTS), (4.5, 16, 16, 4.5)),
    (compressed(INT4 | {"symmetric": False}, ignore=["re:mtp.*"]), (4.625, 4.625, 4.625, 16)),
    (compressed(targets=[r"re:.*ffn\.experts\.\d+\.w[123]$"]), (4.5, 16, 16, 4.5)),
    (compressed({"num_bits": 4, "type": "float", "group_size": 16}), (4.5,) * 4),
    (
        {
            "quant_method": "auto-round",
            "bits": 4,
            "group_size": 32,
            "extra_config": {".*attn.*": {"bits": 16}, "layers.5.ffn.shared_experts.w1": {"bits": 8}},
        },
        (4.625, 8.75, 16, 4.625),
    ),
    ({"quant_method": "auto-round", "bits": 4, "group_size": 32, "data_type": "mx_fp"}, (4.25,) * 4),
    (
        {
            "quant_method": "modelopt",
            "quant_algo": "NVFP4",
            "ignore": ["model.layers.5.self_attn*", "model.layers.40*"],
        },
        (4.5, 4.5, 16, 16),
    ),
    (
        {
            "quant_method": "modelopt",
            "quant_algo": "MIXED_PRECISION",
            "quantized_layers": {
                "layers.5.ffn.experts": {"quant_algo": "NVFP4"},
                "layers.5.attn": {"quant_algo": "MXFP8"},
            },
        },
        (4.5, 16, 8.25, 16),
    ),
    (
        {
            "quant_method": "quark",
            "global_quant_config": QUARK_FP4,
            "exclude": ["mtp.*"],
            "layer_quant_config": {"*attn*": {"weight": {"dtype": "fp8_e4m3"}}},
        },
        (4.25, 4.25, 8.008, 16),
    ),
    ({"quant_method": "exl3", "bits": 3.25, "mtp_bits": 4}, (3.25, 3.25, 3.25, 4)),
]


@pytest.mark.parametrize(("quantisation", "expected"), BUILDS)
def test_each_quantiser_gives_its_bits(quantisation, expected):
    model = build(quantisation)
    places = [("ffn.experts.w1", 5), ("ffn.shared_experts.w1", 5), ("attn.wq_b", 5), ("ffn.experts.w1", 40)]
    assert tuple(bits(model, *place) for place in places) == expected
    assert bits(model, "engram.embed", 1) == 8.25
    assert weights.total_params(model) == weights.total_params(load_model())


def test_an_exl3_build_is_sized_at_its_average_bits():
    model = load_model(CONFIGS / "exl3-config.json")
    head = next(tensor for tensor in weights.tensors(model) if tensor.name == "head.weight")
    assert (bits(model, "ffn.experts.w2", 0), 8 * head.bytes / head.params) == (2.9, 6)


def test_the_int4_build_has_its_published_size():
    size = dsv41sim.model(CONFIGS / "int4-config.json").checkpoint_bytes
    assert size == pytest.approx(451.7e9, abs=0.1e9)


def test_v4_flash_0731_drafts_with_dspark():
    model = load_model(CONFIGS / "v4-0731-config.json")
    assert dimensions(model) == dimensions(load_model("deepseek-ai/DeepSeek-V4-Flash-0731"))
    assert (model.drafter, model.num_nextn_predict_layers) == ("dspark", 3)
    assert weights.active_params(model) == weights.active_params(load_model("v4-flash"))
    plain, drafted = (
        dsv41sim.estimate(model=model.name, tp=4, concurrency=1, draft_tokens=n) for n in (0, 5)
    )
    assert drafted.tpot_ms < plain.tpot_ms


@pytest.mark.parametrize("path", ["quant-beside", "quant-beside/config.json"])
def test_a_quantisation_file_beside_the_config_is_read(path):
    assert round(dsv41sim.fit(model=CONFIGS / path, gpu="b200", tp=4).weights_bytes / GIB, 1) == 92.7


def folder(path, **files):
    path.mkdir(exist_ok=True)
    for name, content in files.items():
        (path / f"{name}.json").write_text(json.dumps(content))
    return path


@pytest.mark.parametrize(
    ("name", "content", "experts"),
    [
        ("quantize_config", {"bits": 4, "group_size": 128, "desc_act": False}, "int4-g128-zp"),
        ("quant_config", {"w_bit": 4, "q_group_size": 64, "zero_point": True}, "int4-g64-zp"),
        ("quantization_config", {"quant_method": "exl3", "bits": 3.0}, "exl3-3"),
    ],
)
def test_other_quantisers_files(tmp_path, name, content, experts):
    assert load_model(folder(tmp_path, config=V32, **{name: content})).expert_dtype == experts


def test_modelopt_converts_an_fp8_config_and_leaves_the_rest(tmp_path):
    beside = {
        "quantization": {"quant_algo": "NVFP4", "exclude_modules": ["*attn*", "*shared*", "*engram*", "mtp*"]}
    }
    model = load_model(folder(tmp_path, config=V41 | {"quantization_config": FP8}, hf_quant_config=beside))
    assert weights.tensors(model) == weights.tensors(load_model(overrides={"expert_dtype": "nvfp4"}))


@pytest.mark.parametrize("content", [{}, [], {"producer": {}}, {"quantization": {"quant_algo": "FP6"}}])
def test_an_unreadable_file_beside_the_config_is_refused(tmp_path, content):
    with pytest.raises(InputError):
        load_model(folder(tmp_path, config=V32, hf_quant_config=content))


def test_a_quantised_name_with_no_quantisation_is_refused(tmp_path):
    with pytest.raises(InputError, match="is named AWQ"):
        load_model(folder(tmp_path / "V3.2-AWQ", config=V32))


def hub(monkeypatch, cache, files, missing):
    def download(hub_id, filename):
        if Path(filename).stem not in files:
            raise missing("no such file")
        return str(folder(cache, **{Path(filename).stem: files[Path(filename).stem]}) / filename)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)


def test_the_hub_is_asked_for_the_quantisation_file(tmp_path, monkeypatch):
    files = {"config": V32, "quant_config": {"w_bit": 4, "q_group_size": 128}}
    hub(monkeypatch, tmp_path, files, EntryNotFoundError)
    assert load_model("owner/build").expert_dtype == "int4-g128-zp"


def test_a_hub_that_cannot_be_reached_never_means_bf16(tmp_path, monkeypatch):
    hub(monkeypatch, tmp_path, {"config": V32}, LocalEntryNotFoundError)
    with pytest.raises(InputError, match="quantisation is unknown"):
        load_model("owner/build")


@pytest.mark.parametrize(
    ("quantisation", "cause"),
    [
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "quantised with bitsandbytes"),
        ("awq", "not a JSON object"),
        ({"quant_method": "awq", "bits": 4}, "group size None"),
        ({"quant_method": "exl3"}, "needs bits"),
        ({"quant_method": "exl3", "bits": 2, "scope": "routed_experts"}, "scope sets formats"),
        (FP8 | {"expert_bits": 2}, "expert_bits sets formats"),
        (FP8 | {"moe_quant_algo": "INT2"}, "int2 is not modelled"),
        (FP8 | {"quant_algo": "MIXED_PRECISION"}, "mixed_precision is not modelled"),
        (FP8 | {"engram_embed_quant": "q4_k"}, "Unknown format"),
        (compressed(ignore=["layers.3.ffn.experts.0"]), "experts of layer 3 differ"),
        (compressed(ignore=["re:(?!.*experts)"]), "looks ahead"),
        (compressed(ignore=[f"*x{n}*" for n in range(800)]), "over 750 patterns"),
        (compressed(targets=["FusedBlock"]), "match no module"),
        (compressed() | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse"),
    ],
)
def test_a_quantisation_that_cannot_be_read_is_refused(quantisation, cause):
    with pytest.raises(InputError, match=cause):
        build(quantisation)


def paths(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from paths(item, (*path, key))


JUNK = [
    None,
    True,
    -1,
    0,
    3,
    1.5,
    10**30,
    float("nan"),
    "",
    "x",
    "re:(",
    "re:(.*)*x",
    [],
    [[]],
    [1],
    {},
    {"a": 1},
]


@settings(max_examples=120)
@given(st.sampled_from([each for each, _ in BUILDS]), st.data())
def test_a_damaged_quantisation_is_sized_or_refused(quantisation, data):
    config = json.loads(json.dumps({"quantization_config": quantisation}))
    *parents, last = data.draw(st.sampled_from(list(paths(config))[1:]))
    place = config
    for key in parents:
        place = place[key]
    place[last] = data.draw(st.sampled_from(JUNK))
    try:
        model = from_config(V41 | config, "file")
    except InputError as error:
        assert str(error).startswith("file")
    else:
        assert 1 <= 8 * weights.checkpoint_bytes(model) / weights.total_params(model) <= 17


@pytest.mark.parametrize("file", ["exl3-config.json", "int4-config.json"])
def test_an_untimed_format_gets_memory_and_no_time(file):
    fields = {"model": CONFIGS / file, "gpu": "b200"}
    found = dsv41sim.fit(**fields, tp=4)
    assert found.fits
    assert any("no speed is given" in note for note in found.notes)
    for ask in (dsv41sim.estimate, dsv41sim.plan, dsv41sim.simulate, dsv41sim.session):
        with pytest.raises(InputError, match=r"No timing evidence .* checkpoint is 4\d\d"):
            ask(**fields, concurrency=4)
    rows = dsv41sim.sweep(**fields, concurrency=[4, 8])
    assert rows.tpot_ms.isna().all() and rows.error.str.startswith("No timing evidence").all()


def test_a_pruned_config_is_sized_and_is_not_called_measured(tmp_path):
    text = V41["text_config"] | {"n_routed_experts": 272}
    pruned = folder(tmp_path / "pruned", config=V41 | {"text_config": text, "quantization_config": FP8})
    whole = folder(tmp_path / "whole", config=V41 | {"quantization_config": FP8})
    assert round(dsv41sim.model(pruned).checkpoint_bytes / GIB, 1) == 396.8
    published = {"gpu": "b200", "tp": 4, "engine_version": "0.32.0", "input_tokens": 8192}
    levels = [dsv41sim.estimate(model=each, **published).evidence.level for each in (whole, pruned)]
    assert levels == ["measured", "related"]


def test_module_formats_can_be_set_by_hand():
    model = load_model(overrides={"module_formats": "attn.wq_b:bf16, layers.3.attn.wq_b:int8-row"})
    assert [bits(model, "attn.wq_b", layer) for layer in (2, 3, 40)] == [16, 8.012, 8.008]
    with pytest.raises(InputError, match="Unknown module"):
        load_model(overrides={"module_formats": "attention:bf16"})


STOCK = {"model": "deepseek-v4.1-flash"}


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("/models/deepseek_v41_flash/", STOCK),
        ("/cache/hub/models--deepseek-ai--DeepSeek-V4.1-Flash-1017/snapshots/1bae0e10", STOCK),
        ("example/DeepSeek-V4.1-Flash-REAP-272E", STOCK | {"overrides": {"n_routed_experts": 272}}),
        (
            "nvidia/DeepSeek-V4.1-Flash-1017-NVFP4",
            STOCK | {"expert_dtype": "nvfp4", "overrides": {"engram_embed_quant": "mxfp4"}},
        ),
        ("/models/DeepSeek-V4-Flash-0731", {"model": "deepseek-v4-flash-0731"}),
        ("sgl-project/DeepSeek-V4-Flash-FP8", {"model": "deepseek-v4-flash", "expert_dtype": "fp8"}),
        ("deepseek-ai/DeepSeek-V3.2-Exp", {"model": "deepseek-v3.2"}),
        ("/model", None),
    ],
)
def test_a_name_gives_its_build(name, fields):
    assert model_in_name(name) == fields


@pytest.mark.parametrize(
    "name",
    [
        "example/DeepSeek-V4.1-Flash-AWQ",
        "example/DeepSeek-V4.1-Flash-REAP-50",
        "example/DeepSeek-V4.1-Flash-EXL3-2.9bpw",
        "/models/int4/DeepSeek-V4.1-Flash",
        "/models/DeepSeek-V4.1-FlashAWQ",
        "deepseek-ai/DeepSeek-R1-Distill-Llama-70B",
    ],
)
def test_a_name_that_does_not_give_the_size_asks_for_the_config(name):
    with pytest.raises(InputError, match="--model"):
        model_in_name(name)


@pytest.mark.parametrize(
    ("name", "preset"),
    [("NVIDIA GH200 120GB", "gh200"), ("NVIDIA GH200 480GB", "gh200"), ("AMD Instinct MI350X", "mi350x")],
)
def test_gpus_by_their_reported_names(name, preset):
    assert load_gpu(name) is load_gpu(preset)


def test_gh200_holds_the_weights_that_were_logged():
    """39.01 GiB a GPU, in wd7512/how-to-run-llm-on-isambard."""
    found = dsv41sim.fit(gpu="gh200", tp=4, dp=2, ep=8, max_context=262144, engine_version="0.33.0")
    assert found.weights_bytes / GIB == pytest.approx(39.01, rel=0.01)


def experts_apart(target):
    groups = {
        "attention": {"targets": ["re:.*attn.*"], "weights": {"num_bits": 8, "type": "float"}},
        "experts": {"targets": [target], "weights": INT4},
    }
    return {"quant_method": "compressed-tensors", "config_groups": groups}


@pytest.mark.parametrize(
    "quantisation",
    [
        experts_apart("FusedMoE"),
        experts_apart("RoutedExperts"),
        experts_apart(r"re:.*mlp\.experts\.(gate_up|down)_proj$"),
        {"quant_method": "exl3", "bits": 4.5, "tensor_storage": {"model.layers.0.self_attn.q_proj": {}}},
        {"quant_method": "fp8", "store_dtype": "nvfp4"},
        {
            "quant_method": "quark",
            "global_quant_config": {"weight": {"dtype": "fp4", "group_size": 16}},
            "kv_cache_quant_config": {"*self_attn.k_proj": {"output_tensors": {"dtype": "fp8_e4m3"}}},
        },
    ],
)
def test_other_ways_to_name_the_experts_format(quantisation):
    assert bits(build(quantisation), "ffn.experts.w1", 5) == 4.5


def test_experts_are_not_bf16_for_want_of_a_name():
    with pytest.raises(InputError, match="match no module"):
        build(experts_apart("re:.*moe_block.*"))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"n_routed_experts": 272}, "n_routed_experts 272 and n_routed_experts 384"),
        ({"num_local_experts": 272}, "num_local_experts 272 and n_routed_experts 384"),
        ({"n_routed_experts_per_layer": [272] * 40}, "n_routed_experts_per_layer is not modelled"),
        ({"engram_dtype": "fp4"}, "engram_dtype is not modelled"),
    ],
)
def test_a_half_pruned_config_is_not_the_stock_model(keys, cause):
    with pytest.raises(InputError, match=cause):
        build(FP8, V41 | keys)


def test_a_build_without_engram_may_keep_the_tables_sizes():
    config = V41 | {"text_config": V41["text_config"] | {"engram_layer_ids": []}}
    assert build(FP8, config).engram_num_embeddings == ()
