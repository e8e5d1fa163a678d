"""Seeded random scenarios, and the command that a person would type for each."""

import json
import os
import random
import shlex
from math import ceil
from typing import Any

from conformance.machines import MACHINES

Fields = dict[str, Any]

MODEL = "deepseek-ai/DeepSeek-V4.1-Flash"
ENGINES = ("vllm", "sglang")
# SGLang has no kernels for this model on Ampere, which shows only when they run.
PAIRS = [(engine, gpu) for engine in ENGINES for gpu in MACHINES if (engine, gpu) != ("sglang", "a100-80g")]
PER_PAIR = int(os.environ.get("CONFORMANCE_SCENARIOS", 120))
LEAST_REPLICA_MIB = 480 * 1024  # most smaller replicas fail for memory, which the engines cannot judge here

# A field, the share of scenarios that set it, and its values.
_SETTINGS: list[tuple[str, float, list[Any]]] = [
    ("draft_tokens", 0.45, [1, 2, 3, 5, 5, 5, 7]),
    ("role", 0.25, ["prefill", "decode"]),
    ("max_context", 0.4, [8192, 65536, 100_000, 262_144]),
    ("max_batched_tokens", 0.4, [512, 1000, 2048, 4096, 8192, 16384]),
    ("max_requests", 0.4, [1, 16, 64, 100, 256, 512]),
    ("mem_fraction", 0.2, [0.8, 0.9, 0.95]),
    ("max_graph_tokens", 0.12, [0, 96, 384]),
    ("engram", 0.4, ["host", "host", "gpu"]),
    ("vision", 0.25, [False]),
    ("bounded_replay", 0.15, [True, False]),
    ("prefix_caching", 0.1, [False]),
]
_ENGINE_SETTINGS: dict[str, list[tuple[str, float, list[Any]]]] = {
    "vllm": [
        ("kv_dtype", 0.15, ["fp8", "fp8_ds_mla", "nvfp4_ds_mla"]),
        ("index_dtype", 0.1, ["fp8", "mxfp4"]),
    ],
    "sglang": [("kv_dtype", 0.15, ["fp8_e4m3", "v4", "v41"]), ("swa_prefix_tails", 0.15, [0, 64, 2048])],
}
_MOE_BACKENDS = {
    "vllm": [
        "marlin",
        "humming",
        "flashinfer_cutlass",
        "flashinfer_trtllm",
        "deep_gemm",
        "deep_gemm_mega_moe",
    ],
    "sglang": ["flashinfer_mxfp4", "marlin", "humming", "megamoe", "megamoe"],
}


def _layout(rng: random.Random, engine: str, gpu: str) -> Fields:
    machine = MACHINES[gpu]
    sizes = [size for size in (2, 4, 6, 8, 16, 32) if size * machine.memory_mib >= LEAST_REPLICA_MIB]
    gpus = rng.choices(sizes, [3 if size in (4, 8) else 1 for size in sizes])[0]
    pp = rng.choice([n for n in (2, 4) if gpus % n == 0]) if rng.random() < 0.15 else 1
    ranks = gpus // pp
    tp = rng.choice([n for n in (1, 1, 2, 4, 8, min(ranks, 8)) if ranks % n == 0])
    dp, cp = ranks // tp, 1
    if rng.random() < 0.15:
        if engine == "vllm":
            cp = rng.choice([n for n in (2, 4, dp) if dp % n == 0])
        elif dp == 1:
            cp = tp
    spreads = (
        [1, ranks, ranks] if engine == "vllm" else [n for n in (1, 2, ranks, ranks, ranks) if ranks % n == 0]
    )
    return {"tp": tp, "pp": pp, "dp": dp, "ep": rng.choice(spreads), "cp": cp}


def _can_judge_mega_moe(fields: Fields) -> bool:
    """Across NVLink domains, and on SGLang's Hopper with FP4 experts, it fails only once kernels run."""
    machine = MACHINES[fields["gpu"]]
    one_domain = machine.imex or fields["tp"] * fields["dp"] <= machine.gpus
    return one_domain and (fields["engine"], machine.capability) != ("sglang", (9, 0))


def scenario(engine: str, gpu: str, number: int) -> Fields:
    rng = random.Random(f"{engine} {gpu} {number}")
    fields = {"engine": engine, "gpu": gpu} | _layout(rng, engine, gpu)
    for name, share, values in _SETTINGS + _ENGINE_SETTINGS[engine]:
        if rng.random() < share:
            fields[name] = rng.choice(values)
    if MACHINES[gpu].gfx:  # AITER's compiled code lays out MXFP4 index keys there
        fields.pop("index_dtype", None)
    if "draft_tokens" in fields and rng.random() < 0.25:
        fields["verify"] = "adaptive"
    if fields["ep"] > 1 and rng.random() < 0.1:
        fields["redundant_experts"] = rng.choice([8, 32])
    if engine == "sglang" and rng.random() < 0.1:
        fields["swa_full_tokens_ratio"] = rng.choice([0.05, 0.1, 0.8])
    if rng.random() < 0.25 and not MACHINES[gpu].gfx:  # ROCm's other kernels are compiled code
        backend = rng.choice(_MOE_BACKENDS[engine])
        if "mega" not in backend or _can_judge_mega_moe(fields):
            fields["moe_backend"] = backend
    return fields


def scenarios(engine: str, gpu: str, count: int = PER_PAIR) -> list[Fields]:
    return [scenario(engine, gpu, number) for number in range(count)]


def typed_command(fields: Fields) -> str:
    """The engine's command with exactly these settings. It is written apart from the one that we print,
    so that it exists for scenarios that we refuse."""
    fields = dict.fromkeys(("tp", "pp", "dp", "ep", "cp"), 1) | fields
    nodes = ceil(fields["tp"] * fields["pp"] * fields["dp"] / MACHINES[fields["gpu"]].gpus)
    program, settings = {"vllm": _vllm, "sglang": _sglang}[fields["engine"]](fields, nodes)
    variables, flags = [], []
    for name, value in settings.items():
        if value is None:
            continue
        if not name.startswith("-"):
            variables.append(f"{name}={value}")
        elif isinstance(value, bool):
            flags.append(name if value else f"--no-{name[2:]}")
        else:
            flags += [name, shlex.quote(json.dumps(value) if isinstance(value, dict) else str(value))]
    return " ".join([*variables, program, *flags])


def _vllm(fields: Fields, nodes: int) -> tuple[str, Fields]:
    get = fields.get
    settings = {
        "-tp": fields["tp"],
        "-pp": fields["pp"],
        "-dp": fields["dp"] // fields["cp"],
        "-pcp": fields["cp"],
        "--enable-expert-parallel": fields["ep"] > 1 or None,
        "--gpu-memory-utilization": get("mem_fraction"),
        "--max-model-len": get("max_context"),
        "--max-num-batched-tokens": get("max_batched_tokens"),
        "--max-num-seqs": get("max_requests"),
        "--max-cudagraph-capture-size": get("max_graph_tokens") or None,
        "--enforce-eager": get("max_graph_tokens") == 0 or None,
        "--kv-cache-dtype": get("kv_dtype"),
        "--attention-config.indexer_kv_dtype": get("index_dtype"),
        "--language-model-only": get("vision") is False or None,
        "--swa-bounded-replay": get("bounded_replay"),
        "--enable-prefix-caching": get("prefix_caching"),
        "--moe-backend": get("moe_backend"),
    }
    if get("engram"):
        settings["--engram-config"] = {"cpu_offload": get("engram") == "host"}
    if get("draft_tokens"):
        settings["--speculative-config"] = {
            "method": "dspark",
            "num_speculative_tokens": get("draft_tokens"),
            "enable_adaptive_verification": get("verify") == "adaptive",
        }
    if get("redundant_experts"):
        settings |= {"--enable-eplb": True, "--eplb-config.num_redundant_experts": get("redundant_experts")}
    if role := {"prefill": "kv_producer", "decode": "kv_consumer"}.get(get("role", "")):
        settings["--kv-transfer-config"] = {"kv_connector": "NixlConnector", "kv_role": role}
    if nodes > 1:
        settings |= {"--nnodes": nodes, "--node-rank": 0, "--master-addr": "127.0.0.1"}
    return f"vllm serve {MODEL}", settings


def _sglang(fields: Fields, nodes: int) -> tuple[str, Fields]:
    get, dp = fields.get, fields["dp"]
    settings = {
        "--tp-size": fields["tp"] * dp,
        "--pp-size": fields["pp"],
        "--ep-size": fields["ep"],
        "--mem-fraction-static": get("mem_fraction"),
        "--context-length": get("max_context"),
        "--chunked-prefill-size": get("max_batched_tokens", 0) * dp or None,
        "--max-running-requests": get("max_requests", 0) * dp or None,
        "--swa-full-tokens-ratio": get("swa_full_tokens_ratio"),
        "--swa-prefix-tails": get("swa_prefix_tails"),
        "--language-model-only": get("vision") is False or None,
        "--enable-decoder-swa-bounded-replay": get("bounded_replay"),
        "--disable-radix-cache": get("prefix_caching") is False or None,
        "--disaggregation-mode": get("role"),
        "SGLANG_DSV4_KV_LAYOUT" if get("kv_dtype") in ("v4", "v41") else "--kv-cache-dtype": get("kv_dtype"),
    }
    if get("moe_backend") == "megamoe":
        settings |= {
            "--moe-a2a-backend": "megamoe",
            "SGLANG_OPT_DEEPGEMM_MEGA_MOE_NUM_MAX_TOKENS_PER_RANK": 32768,
        }
    else:
        settings["--moe-runner-backend"] = get("moe_backend")
    if dp > 1:
        settings |= {"--attn-dp-size": dp, "--enable-dp-lm-head": True}
    if fields["cp"] > 1:
        settings |= {"--enable-prefill-cp": True, "--cp-strategy": "interleave"}
    if get("max_graph_tokens") == 0:
        settings |= {"--disable-decode-cuda-graph": True, "--disable-prefill-cuda-graph": True}
    elif get("max_graph_tokens"):
        settings["--cuda-graph-max-bs-decode"] = ceil(
            fields["max_graph_tokens"] / (1 + get("draft_tokens", 0))
        )
    if get("engram"):
        settings["--engram-config"] = {"placement": "cpu" if get("engram") == "host" else "gpu"}
    if get("draft_tokens"):
        settings |= {
            "--speculative-algorithm": "DSPARK",
            "--speculative-dspark-block-size": get("draft_tokens"),
        }
    if get("verify") == "adaptive":
        settings["SGLANG_RAGGED_VERIFY_MODE"] = "compact"
    if get("redundant_experts"):
        settings |= {"--enable-eplb": True, "--ep-num-redundant-experts": get("redundant_experts")}
    if nodes > 1:
        settings |= {"--nnodes": nodes, "--node-rank": 0, "--dist-init-addr": "127.0.0.1:5000"}
    return f"sglang serve --model-path {MODEL} --trust-remote-code", settings
