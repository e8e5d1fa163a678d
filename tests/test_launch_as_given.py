"""An answer is about the server that a command or log describes, or it is a refusal."""

import json

import pytest

import dsv41sim
from dsv41sim.api.inputs import merged, read_inputs
from dsv41sim.errors import InputError

MODEL = "deepseek-ai/DeepSeek-V4.1-Flash"
VLLM = f"vllm serve {MODEL} -tp 4"
SGLANG = f"sglang serve --model-path {MODEL} --tp 8 --ep 8"
LOG = [
    "INFO version 0.36.0",
    f"INFO non-default args: {{'model': '{MODEL}', 'tensor_parallel_size': 4, 'api_key': ['s3cr3t']}}",
    "INFO Model loading took 78.50 GiB memory and 100.0 seconds",
    "INFO Available KV cache memory: 80.00 GiB",
]


@pytest.fixture
def log(tmp_path):
    def written(lines):
        (tmp_path / "server.log").write_text("\n".join(lines))
        return tmp_path / "server.log"

    return written


def test_a_command_that_does_not_start_is_not_repaired(cli, tmp_path):
    command, machine = "sglang serve --tp 4 --ep 4", {"gpu": "h200"}
    assert dsv41sim.estimate(tp=4, ep=4, engine="sglang", **machine).chosen
    assert not dsv41sim.estimate(command=command, **machine).fits
    cases = dsv41sim.estimate(command=command, vary={"gpu": ["h200", "b300"]}).cases
    assert [case.result.fits for case in cases] == [False, True]
    merged(None, {"command": command, **machine}).save(tmp_path / "saved.yaml")
    assert not dsv41sim.estimate(tmp_path / "saved.yaml").fits
    assert dsv41sim.estimate(command=command, tune_limits=True, **machine).fits


def test_an_automatic_context_is_shortened_until_it_fits():
    command = f"{VLLM} --kv-cache-memory-bytes 1G --max-num-batched-tokens 2048"
    assert not dsv41sim.fit(command=command).fits
    shortened = dsv41sim.fit(command=f"{command} --max-model-len auto")
    assert shortened.fits
    assert not dsv41sim.fit(command=command, max_context=shortened.scenario.max_context + 256).fits


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (f"{VLLM} --disable-prefix-caching", {"prefix_caching": False}),
        (f"{VLLM} --disable-extensible-kv-cache", {"mem_fraction": 0.92}),
        (f"{VLLM} --cudagraph-capture-sizes 1 48 2", {"max_graph_tokens": 48}),
        (f"""{VLLM} -cc '{{"cudagraph_capture_sizes": [1, 64]}}'""", {"max_graph_tokens": 64}),
        (
            f"{VLLM} --kv-transfer-config.kv_connector NixlConnector --kv-transfer-config.kv_role kv_both",
            {"mem_fraction": 0.92},
        ),
        (
            "sglang serve --model-path deepseek-ai/DeepSeek-V4-Flash --tp 4 --swa-full-tokens-ratio 0.1",
            {"tp": 4},
        ),
        (
            f"services:\n  a: {{command: {VLLM}, profiles: [x]}}\n  b: {{command: {VLLM}, profiles: [y]}}",
            {"n_gpus": None},
        ),
        (f"{VLLM} --optimization-level 0", {"max_graph_tokens": 0}),
        (f"""{VLLM} --limit-mm-per-prompt '{{"image": 0}}'""", {"vision": False}),
        (f"{VLLM} --attention-backend FLASHMLA_SPARSE_DSV41", {"kv_dtype": "fp8_ds_mla"}),
        (f"{VLLM} --block-size 128 -dcp 1 --no-enable-lora --moe-backend auto", {"tp": 4}),
        (f"{SGLANG} --cuda-graph-bs-decode 1 2 48", {"max_graph_tokens": 48}),
        (f"{SGLANG} --cuda-graph-backend-decode disabled", {"max_graph_tokens": 0}),
        (f"{SGLANG} --dsv4-attn-backend flashmla_mega", {"kv_dtype": "v41"}),
        (f"{SGLANG} --enable-prefill-cp --attn-cp-size 8", {"cp": 8}),
        (f"{SGLANG} --dp 8 --enable-dp-attention", {"dp": 8, "engine_version": "0.5.23"}),
        (f"{SGLANG} --disable-cuda-graph", {"max_graph_tokens": 0, "engine_version": "0.5.23"}),
        (f"{VLLM} &\nvllm serve /models/embedder --runner pooling", {"tp": 4}),
        (f"uv run --with vllm==0.34.0 {VLLM}", {"engine_version": "0.34.0"}),
        (f"apptainer exec docker://vllm/vllm-openai:v0.33.0 {VLLM}", {"engine_version": "0.33.0"}),
        ("G=0,1,2,3\nvllm serve -tp $(echo $G | tr ',' '\\n' | wc -l)", {"tp": 4}),
        (
            "#SBATCH -N 2\n#SBATCH --gres=gpu:h200:8\n"
            "srun vllm serve -tp $((SLURM_NNODES * SLURM_GPUS_ON_NODE))",
            {"tp": 16, "gpu": "h200"},
        ),
        (
            "resources:\n  accelerators: H200:8\nrun: |\n  vllm serve -tp $SKYPILOT_NUM_GPUS_PER_NODE",
            {"tp": 8, "gpu": "h200"},
        ),
        (
            """T=8 bash -c 'if [ "$EVAL" = true ]; then T=$OTHER; fi; vllm serve -tp $T'""",
            {"tp": 8},
        ),
    ],
)
def test_other_ways_to_state_a_field(command, expected):
    scenario = merged(None, {"command": command})
    assert {name: getattr(scenario, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("command", "given"),
    [
        (f"{VLLM} --offload-group-size 8", {"cpu_offload_gb": 10}),
        (f"{VLLM} --enable-lora", {"unexplained_bytes": "10Gi"}),
        (f"{VLLM} --no-enable-chunked-prefill", {"max_batched_tokens": 65536}),
        (f"{VLLM} --performance-mode throughput --max-num-seqs 8", {"max_batched_tokens": 32768}),
        (f"{VLLM} --quantization-config.moe nvfp4", {"model": "v4.1"}),
        (f"{SGLANG} --quantization nvfp4_online", {"model": "v4.1"}),
        (f"{SGLANG} --kv-cache-dtype fp8_e5m2", {"kv_dtype": "fp8"}),
        (f"{SGLANG} --chunked-prefill-size -1", {"max_batched_tokens": 65536}),
        (f"docker run lmsysorg/sglang:v1.0.1 {SGLANG} --disable-cuda-graph", {"engine_version": "0.5.22"}),
        ("source /opt/site/common.sh\nvllm serve -tp ${TP:-1}", {"tp": 8}),
    ],
)
def test_what_is_not_modelled_is_asked_for(command, given):
    with pytest.raises(InputError, match=f"--{next(iter(given)).replace('_', '-')}"):
        dsv41sim.fit(command=command)
    assert dsv41sim.fit(command=command, **given).scenario.tp > 1


@pytest.mark.parametrize(
    ("command", "given", "message"),
    [
        (f"{VLLM} -dcp 2", {}, "shards the KV cache"),
        (f"{VLLM} --disable-hybrid-kv-cache-manager", {}, "windows"),
        (f"{VLLM} --block-size 256", {}, "--block-size 128"),
        (f"{VLLM} --enable-dbo", {}, "refuses --enable-dbo"),
        (f"{SGLANG} --moe-a2a-backend deepep", {}, "megamoe"),
        (f"{SGLANG} --speculative-algo DSPARK --speculative-num-draft-tokens 4", {}, "block size of 3"),
        (f"{SGLANG} --attn-cp-size 2", {}, "not modelled"),
        (f"{SGLANG} --enable-two-batch-overlap", {}, "refuses"),
        (f"{SGLANG} --cuda-graph-max-bs 64", {}, "Use --cuda-graph-max-bs-decode"),
        (f"{SGLANG} --dp 8 --enable-dp-attention", {"engine_version": "1.0.1"}, "Use --attn-dp-size"),
        (f"{SGLANG} --attn-dp-size 8", {"engine_version": "0.5.21"}, "Use --dp-size"),
        ("sglang serve --tp 8", {"gpu": "h200"}, "(?i)marlin"),
        ("sglang serve --tp 16 --attn-dp-size 16 --ep 16", {"gpu": "h200"}, "SGLANG_SHARED_EXPERT_TP1"),
        ("vllm serve " + "<" * 90_000, {}, "too many shell operators"),
        ("vllm serve " + "a|" * 45_000, {}, "too many shell operators"),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_refused_commands(command, given, message):
    with pytest.raises(InputError, match=message):
        dsv41sim.fit(command=command, **given)


@pytest.mark.parametrize(
    ("wish", "gpu"),
    [
        ({"nodeSelector": {"node.kubernetes.io/instance-type": "p5en.48xlarge"}}, "h200"),
        (
            {
                "affinity": {
                    "nodeAffinity": {
                        "requiredDuringSchedulingIgnoredDuringExecution": {
                            "nodeSelectorTerms": [
                                {
                                    "matchExpressions": [
                                        {
                                            "key": "nvidia.com/gpu.product",
                                            "operator": "In",
                                            "values": ["H100"],
                                        }
                                    ]
                                }
                            ]
                        }
                    }
                }
            },
            "h100",
        ),
    ],
)
def test_a_pod_names_its_gpu(wish, gpu):
    pod = {"kind": "Pod", "spec": {"containers": [{"command": VLLM.split()}], **wish}}
    assert merged(None, {"command": json.dumps(pod)}).gpu == gpu


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda line: f"[pod/llm-7d9f/server] 2026-10-21T04:22:20.123456789Z {line}",
        lambda line: f"\x1b[36mllm-1  | \x1b[0m{line}\nweb-1  | version 0.6.18 Model loading took 99 GiB",
        lambda line: f"llm-1  | {line}\nllm-2  | {line}",
        lambda line: json.dumps({"log": line + "\n", "stream": "stdout"}),
        lambda line: f"Oct 21 04:22:20 host server[123]: {line} [repeated 3x across cluster]",
    ],
)
def test_logs_as_collectors_print_them(log, wrapped):
    plain = read_inputs(None, {"log": log(LOG)})
    assert read_inputs(None, {"log": log(map(wrapped, LOG))}) == plain


def test_a_log_of_different_servers_asks_which(log):
    path = log(f"prefill-1 | {line}\ndecode-1 | {line.replace(': 4', ': 8')}" for line in LOG)
    with pytest.raises(InputError, match=r"prefill-1, decode-1.*--server"):
        dsv41sim.fit(log=path)
    assert dsv41sim.fit(log=path, server="decode", gpu="b200").scenario.tp == 8


def test_a_logs_gpu_is_taken_only_from_evidence(log):
    for lines in (LOG[:3], [*LOG[:3], "Available KV cache memory: 400.00 GiB"]):
        with pytest.raises(InputError, match="Give --gpu"):
            dsv41sim.fit(log=log(lines))
    assert dsv41sim.fit(log=log([*LOG[:3], "device_name=NVIDIA_H20-3e.json"])).scenario.gpu == "h20-3e"
    failed = [*LOG[:2], "OutOfMemoryError: GPU 0 has a total capacity of 79.18 GiB"]
    assert (dsv41sim.fit(log=log(failed)).scenario.gpu, dsv41sim.fit(log=log(failed)).fits) == ("h100", False)


def test_a_server_that_died_is_not_said_to_start(log):
    path = log([*LOG, "torch.OutOfMemoryError: CUDA out of memory."])
    with pytest.raises(InputError, match="ran out of memory"):
        dsv41sim.fit(log=path)
    assert dsv41sim.fit(log=path, max_batched_tokens=4096).fits


def test_secrets_are_neither_shown_nor_saved(cli, log, tmp_path):
    path = log([*LOG, "ValueError: 401 for https://me:s3cr3t@hub/model"])
    command = "vllm serve s3://me:s3cr3t@store/model?token=s3cr3t -tp 4 --api-key -s3cr3t"
    for source in (["--log", path], ["--command", command]):
        result = cli("fit", *source, "--save", tmp_path / "saved.yaml")
        assert "tp: 4" in (tmp_path / "saved.yaml").read_text()
        assert "s3cr3t" not in result.stdout + result.stderr + (tmp_path / "saved.yaml").read_text()
