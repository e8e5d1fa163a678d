import json
import shlex

import pytest
from hypothesis import given
from test_memory import deployments

import dsv41sim
from dsv41sim.errors import InputError
from dsv41sim.memory.resolve import resolve
from dsv41sim.readers.launch.command import parse_command
from dsv41sim.readers.launch.log import read_log
from dsv41sim.report.launch import launch_command
from dsv41sim.spec.scenario import Scenario


def read_command(text):
    return parse_command(text).fields


GIB = 2**30
MODEL = "deepseek-ai/DeepSeek-V4.1-Flash"
VLLM_LOG = """\
INFO [api_utils.py:1] version 0.36.0
INFO [api_utils.py:2] non-default args: {'model': '/weights', 'tensor_parallel_size': 4, \
'attention_config': AttentionConfig(backend=None, indexer_kv_dtype='mxfp4', mode=<Mode.FAST: 3>)}
INFO [model.py:3] Resolved architecture: DeepseekV41ForCausalLM
\x1b[1;36m(Worker_TP0)\x1b[0m INFO Model loading took 78.50 GiB memory and 100.0 seconds
(Worker_TP0) INFO Available KV cache memory: 80.00 GiB
"""


def read_back(deployment):
    fields = read_command(launch_command(deployment))
    same = {"gpu": deployment.gpu.name, "engine_version": deployment.scenario.engine_version}
    return resolve(Scenario.parse(fields | same))


@given(deployments())
def test_printed_commands_read_back(deployment):
    assert read_back(deployment).scenario == deployment.scenario
    assert not parse_command(launch_command(deployment), {"engine_version": deployment.engine.version}).notes


@pytest.mark.parametrize(
    "fields",
    [
        {"tp": 2, "pp": 2, "kv_dtype": "fp8_e4m3", "index_dtype": "mxfp4", "expert_dtype": "nvfp4"},
        {"dp": 32, "redundant_experts": 32, "role": "decode", "engram": "disk"},
        {"tp": 2, "cp": 2},
        {"tp": 2, "prefix_caching": False, "cpu_offload_gb": 20.5, "kv_cache_bytes": "20Gi"},
        {"tp": 4, "kv_cache_blocks": 90_000},
        {"engine": "sglang", "tp": 4, "prefix_caching": False, "cpu_offload_gb": 20, "max_kv_tokens": "2M"},
        {"tp": 1, "role": "vision"},
        {"engine": "sglang", "tp": 8, "cp": 8, "kv_dtype": "v4", "swa_prefix_tails": 7},
        {"engine": "sglang", "gpu": "h200", "tp": 8, "ep": 1},
        {"engine": "sglang", "tp": 8, "expert_dtype": "fp8"},
        {"engine": "deepinfer", "dp": 1, "ep": 8, "bounded_replay": True, "prefill_wait_steps": 2},
    ],
)
def test_rarer_settings_read_back(fields):
    deployment = resolve(Scenario(**fields))
    assert read_back(deployment).scenario == deployment.scenario


def test_overrides_read_back():
    deployment = resolve(Scenario(tp=4, overrides=["n_routed_experts=256", "engram_layer_ids="]))
    assert read_back(deployment).model == deployment.model


@pytest.mark.parametrize(
    "text",
    [
        f"vllm serve {MODEL} -tp 4 --max-num-seqs 8 --max-model-len 128K",
        f"vllm serve {MODEL} \\\r\n  --tensor_parallel_size=4 \\ \n --max_num_seqs 8 --max-model-len=131072",
        f"A=1 python3 -m vllm.entrypoints.openai.api_server --model {MODEL} --tensor-parallel 4 "
        "--max-num-seqs 8 --max-model-len 131072 --trust-remote-code 2>&1 | tee -a log",
        f"docker run --gpus all --name vllm -p 8000:8000 vllm/vllm-openai:latest {MODEL} -tp 4 "
        "--max-num-seqs 8 --max-model-len 131072 --port 8000 &",
        f'export TP=4; M={MODEL}\nvllm serve "$M" -tp ${{TP}} --max-num-seqs ${{N:-8}} --max-model-len 128K',
        f"docker run img bash -c 'vllm serve {MODEL} -tp 4 --max-num-seqs 8 --max-model-len 128K'",
        "vllm serve /models/DeepSeek-V4.1-Flash-1017 -tp 4 --max-num-seqs 8 --max-model-len 128K # mine",
    ],
)
def test_lines_as_people_type_them(text):
    reading = parse_command(text)
    assert reading.fields == {
        "engine": "vllm",
        "model": "deepseek-v4.1-flash",
        "moe_backend": "auto",
        "rust_frontend": False,
        **{"tp": 4, "pp": 1, "dp": 1, "ep": 1, "cp": 1, "max_requests": 8, "max_context": 131072},
    }
    assert not reading.notes


def test_sglang_counts_gpus_and_limits_over_the_replica():
    fields = read_command(
        "docker run -e SGLANG_ENABLE_DSV41_ENGRAM_HOST_TABLE=1 lmsysorg/sglang:v0.5.21 python -m "
        "sglang.launch_server --tp 8 --dp 4 --enable-dp-attention --ep 8 --max-running-requests 256"
    )
    assert (fields["tp"], fields["dp"], fields["max_requests"]) == (2, 4, 64)
    assert (fields["engram"], fields["engine_version"]) == ("host", "0.5.21")
    assert read_command("sglang serve --tp 4 --dp 2")["n_gpus"] == 8


def test_json_arguments_whole_or_dotted():
    whole = read_command("""vllm serve -sc '{"method": "dspark", "num_speculative_tokens": 3}'""")
    assert whole == read_command("vllm serve -sc.method dspark -sc.num_speculative_tokens=3")
    assert whole["draft_tokens"] == 3


def test_unmodelled_flags_are_named_and_options_win(cli):
    line = f"VLLM_USE_X=1 vllm serve {MODEL} -tp 4 --stream-interval 4 --port 1 --max-num-seqs 8"
    answer = json.loads(cli("fit", "--command", line, "--max-requests", 16, "--json").stdout)
    assert "--stream-interval, VLLM_USE_X." in answer["notes"][0]
    assert answer["scenario"]["max_requests"] == 16


def test_commands_are_never_run_and_names_stay_text(tmp_path):
    marker = tmp_path / "ran"
    read_command(f"vllm serve $(touch {marker}) `touch {marker}` -tp 2; touch {marker}")
    parse_command(f"import deepinfer\nLLM(model=open({str(marker)!r}, 'w'))", {"model": "v4.1"})
    assert not marker.exists()
    preset = tmp_path / "model.yaml"
    preset.write_text(json.dumps(resolve(Scenario()).model.model_dump() | {"aliases": ["a b;$(x)"]}))
    words = shlex.split(dsv41sim.fit(model=preset).command)
    assert words[words.index("serve") + 1] == "a b;$(x)"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ls -l", "no engine"),
        ("", "no engine"),
        ("vllm serve m --max-model-len", "no value"),
        ("sglang serve --attn-dp-size 0 --max-running-requests 4", "from 1 up"),
        ("vllm serve 'm", "no closing quotation"),
        ("vllm serve m -tp four", "--tensor-parallel-size needs a whole number"),
        ("vllm serve m --engram-config {cpu_offload:true}", "not valid JSON"),
        ("sglang serve --gpu-memory-utilization 0.9", "Use --mem-fraction-static"),
        (f"vllm serve {MODEL} --spec-method mtp", "dspark"),
        ("vllm serve " + "x " * 60_000, "longer than"),
    ],
)
def test_bad_commands(text, message):
    with pytest.raises(InputError, match=message):
        read_command(text)


def test_a_log_anchors_the_budget_and_changes_are_laid_over_it(tmp_path):
    path = tmp_path / "server.log"
    path.write_text(VLLM_LOG)
    result = dsv41sim.fit(log=path)
    assert (result.scenario.gpu, result.scenario.tp, result.scenario.index_dtype) == ("b200", 4, "mxfp4")
    assert result.kv_bytes == 80 * GIB
    assert dsv41sim.fit(log=path, engram="gpu").kv_bytes / GIB == pytest.approx(80 - 47.21, abs=0.01)


def test_other_text_is_not_a_log(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("hello")
    with pytest.raises(InputError, match="not a start-up log"):
        read_log(path)


def test_real_sglang_log(shared):
    log = shared / "users/samples/sglang_startup_v41_b200_tp4.log"
    result = dsv41sim.fit(log=log, concurrency=64, input_tokens="200k")
    assert (result.scenario.model, result.scenario.gpu) == ("deepseek-v4.1-flash", "b200")
    assert (result.logged_kv_tokens, result.resident_requests) == (1_304_064, 6)
    order = [next(iter(fix.changes)) for fix in result.fixes]
    assert order.index("engram") < order.index("max_requests") < order.index("max_batched_tokens")


def test_real_vllm_log(shared):
    result = dsv41sim.fit(log=shared / "users/samples/vllm_startup_v41_b200_tp2.log")
    rows = {row.name: row.predicted / row.logged for row in result.log}
    for name in ("weights", "Engram in host RAM", "tokens, given the logged budget"):
        assert rows[name] == pytest.approx(1, abs=0.005)


def test_a_lone_config_is_not_served_as_a_checkpoint(shared, tmp_path):
    config = shared / "model/configs/DeepSeek-V4.1-Flash.json"
    assert "serve deepseek-ai/DeepSeek-V4.1-Flash" in dsv41sim.fit(model=config).command
    (tmp_path / "config.json").write_text(
        config.read_text().replace('"index_topk": 512', '"index_topk": 256')
    )
    assert 'serve "$MODEL"' in dsv41sim.fit(model=tmp_path).command
    (tmp_path / "model-00001.safetensors").touch()
    assert f"serve {tmp_path} " in dsv41sim.fit(model=tmp_path / "config.json").command


@pytest.mark.parametrize(("engine", "kernel"), [("vllm", "deep_gemm_mega_moe"), ("sglang", "megamoe")])
def test_the_expert_kernel_is_printed_if_asked_for_and_read_back(engine, kernel):
    fused = dsv41sim.fit(engine=engine, gpu="gb300", dp=16, moe_backend=kernel).command
    assert kernel in fused and ("--headless" in fused) == (engine == "vllm")
    assert (read_command(fused)["moe_backend"], parse_command(fused).notes) == (kernel, [])
    assert "mega" not in dsv41sim.fit(engine=engine, gpu="b200", dp=16).command
    with pytest.raises(InputError, match="NVLink"):
        dsv41sim.fit(command=fused, gpu="b200")


def test_deepinfer_is_given_a_folder_and_an_address():
    one_node, two_nodes = (dsv41sim.fit(engine="deepinfer", dp=dp).command for dp in (8, 16))
    assert "export MASTER_ADDR=127.0.0.1" in one_node and 'export MASTER_ADDR="$HEAD_HOST"' in two_nodes
    assert "LLM(model=snapshot_download('deepseek-ai/" in one_node
    compile(one_node.partition("\n")[2], "command", "exec")


def test_sglang_is_told_to_capture_no_graphs_in_flags_that_it_has():
    command = dsv41sim.fit(engine="sglang", tp=8, max_graph_tokens=0).command
    assert "--disable-decode-cuda-graph" in command and "--disable-cuda-graph" not in command
