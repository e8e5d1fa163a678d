"""The one vocabulary: each field is a keyword, an option, a YAML key and a CSV column."""

import os
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from dsv41sim.files import PathLike, read_editable, write_editable
from dsv41sim.spec.calibration import CalibrationFile
from dsv41sim.spec.gpu import GPU_KEYS
from dsv41sim.spec.presets import engine_names
from dsv41sim.spec.quantisation import WeightFormat
from dsv41sim.spec.record import Count, Positive, Record, parse_count, plain_key, stored_fields

FORMAT_VERSION = 1
DEFAULT_MODEL = "deepseek-v4.1-flash"
_KEEP_CASE = ("model", "gpu", "routing", "workload", "calibration")

Gpus = Annotated[Positive, Field(le=10**6)]
Ranks = Annotated[Positive, Field(le=4096)]
if TYPE_CHECKING:
    EngineName = str
else:
    EngineName = Literal[engine_names()]


def _pairs(value: Any) -> Any:
    """`key=value` texts, in a list or joined by semicolons, as a mapping."""
    if isinstance(value, str):
        value = [part for part in value.split(";") if part.strip()]
    if not isinstance(value, list | tuple):
        return value or {}
    pairs: dict[str, str] = {}
    seen: dict[str, str] = {}
    for pair in value:
        if "=" not in str(pair):
            raise ValueError(f"{pair!r} is not key=value. Write it like n_routed_experts=256.")
        key, text = map(str.strip, pair.split("=", 1))
        if seen.setdefault(plain_key(key), text) != text:
            raise ValueError(f"{key} is given twice. Give it one value.")
        pairs[key] = text
    return pairs


def _field(group: str, description: str, default: Any = None, **limits: Any) -> Any:
    return Field(default, description=description, json_schema_extra={"group": group}, **limits)


class Scenario(Record):
    """A model, a deployment and its traffic. An unset field takes the engine's default."""

    model: str = _field("Model", "Preset, Hugging Face id, or a config.json or its folder", DEFAULT_MODEL)
    overrides: Annotated[dict[str, Any], BeforeValidator(_pairs)] = _field(
        "Model", "Keys of the model's config or of the GPU to change, as key=value", {}
    )
    expert_dtype: WeightFormat | None = _field(
        "Model", "Routed experts: mxfp4, nvfp4, fp8, bf16, or for memory only like int4-g32 or exl3-2.9"
    )

    gpu: str | None = _field("Hardware", "Preset, nvidia-smi name or YAML file; b200 if unset")
    n_gpus: Gpus | None = _field("Hardware", "GPUs in all; one replica's if unset")
    gpus_per_node: Annotated[Positive, Field(le=64)] | None = _field(
        "Hardware", "GPUs in one machine; if unset, the preset's node, or 1, 2 or 4 of its GPUs"
    )
    host_gb: float | None = _field("Hardware", "GiB of RAM in one node; the preset's if unset", gt=0, le=1e6)
    usd_per_gpu_hour: float | None = _field(
        "Hardware", "Your price; the preset's rental price if unset", gt=0
    )
    engine: EngineName | None = _field("Hardware", f"One of {', '.join(engine_names())}")
    engine_version: str | None = _field("Hardware", "Release number; the newest if unset")
    calibration: str | None = _field("Hardware", "A file that calibrate wrote")

    tp: Ranks | None = _field("Layout", "Tensor-parallel GPUs per attention rank")
    pp: Ranks | None = _field("Layout", "Pipeline stages per replica")
    dp: Ranks | None = _field("Layout", "Attention ranks per replica")
    ep: Ranks | None = _field("Layout", "Expert-parallel GPUs; 1 shards every expert over them all")
    cp: Ranks | None = _field("Layout", "GPUs that share one prompt's prefill")
    role: Literal["both", "prefill", "decode", "vision"] | None = _field(
        "Layout", "both; or prefill, decode or vision, where concurrency is one fixed batch"
    )
    router: Literal["engine", "prefix_aware", "least_loaded", "round_robin"] | None = _field(
        "Layout",
        "engine, which balances its own ranks; or prefix_aware, least_loaded or round_robin in front",
    )

    moe_backend: str | None = _field(
        "Engine",
        "Expert kernel, as the engine names it; if unset, the release's own, "
        "or above EP8 with attention DP MegaMoE where tune_limits is on",
    )
    rust_frontend: bool | None = _field(
        "Engine",
        "vLLM's Rust front end, which tokenises faster; if unset, on for Blackwell as in its recipes",
    )
    kv_dtype: str | None = _field("Engine", "Main KV format, as the engine names it")
    index_dtype: str | None = _field("Engine", "Index key format, as the engine names it")
    engram: Literal["gpu", "host", "disk"] | None = _field("Engine", "Engram tables on gpu, host or disk")
    vision: bool | None = _field("Engine", "Load the vision tower")
    bounded_replay: bool | None = _field("Engine", "Prefill runs the decoder on a prompt's last rows only")
    prefix_caching: bool | None = _field("Engine", "Keep prompts' prefixes; without it nothing hits")
    cpu_offload_gb: float | None = _field(
        "Engine", "GiB of weights per GPU kept in host memory", ge=0, le=1e6
    )
    mem_fraction: float | None = _field("Engine", "The engine's memory fraction", gt=0, le=1)
    max_kv_tokens: Positive | None = _field("Engine", "SGLang's cap on the tokens in a rank's cache")
    kv_cache_bytes: Positive | None = _field("Engine", "vLLM's cache per GPU, in place of mem_fraction")
    kv_cache_blocks: Positive | None = _field("Engine", "vLLM's cache per GPU in blocks, whatever is free")
    unexplained_bytes: Annotated[int, BeforeValidator(parse_count)] | None = _field(
        "Engine", "Memory per GPU that a start-up log shows in use beyond the prediction; log sets it"
    )
    max_context: Positive | None = _field("Engine", "Longest request, in tokens")
    max_batched_tokens: Positive | None = _field("Engine", "Tokens per step: the prefill chunk")
    max_requests: Positive | None = _field("Engine", "Running requests")
    tune_limits: bool | None = _field(
        "Engine", "Change unset limits if the defaults would not start; off with command or log"
    )
    max_graph_tokens: Count | None = _field("Engine", "Largest captured graph; 0 for none")
    cudagraph_mode: Literal["full_and_piecewise", "full_decode_only", "piecewise"] | None = _field(
        "Engine", "vLLM's kinds of graph: full_and_piecewise if unset, full_decode_only or piecewise"
    )
    swa_prefix_tails: Count | None = _field("Engine", "Window tails that SGLang keeps for cached prefixes")
    swa_full_tokens_ratio: float | None = _field(
        "Engine", "SGLang's window pool as a share of its main pool, in place of swa_prefix_tails", gt=0, le=1
    )
    prefill_wait_steps: Count | None = _field("Engine", "Decode steps that a prompt may wait in DeepInfer")

    draft_tokens: Annotated[Count, Field(le=64)] | None = _field("Speculation", "Drafts per step; 0 is off")
    accept_length: float | None = _field("Speculation", "Tokens per step, the model's own included", ge=1)
    shared_acceptance: bool | None = _field(
        "Speculation", "All requests accept alike in a step, as where a benchmark of SGLang forces the length"
    )
    verify: Literal["fixed", "adaptive"] | None = _field("Speculation", "fixed or adaptive")
    routing: str | None = _field("Speculation", "Expert skew: real, uniform or a counts file")
    redundant_experts: Annotated[Count, Field(le=4096)] | None = _field(
        "Speculation", "Extra expert copies per layer"
    )

    workload: str | None = _field(
        "Traffic",
        "chat, coding-agent, browser-agent, long-document, reasoning or a YAML file; "
        "or a mix by share of requests, like chat:0.7,long-document:0.3",
    )
    input_tokens: Positive | None = _field("Traffic", "Prompt tokens per request, cached ones included")
    cached_tokens: Count | None = _field("Traffic", "Prompt tokens per request that hit the prefix cache")
    output_tokens: Positive | None = _field("Traffic", "Generated tokens per request")
    images: Count | None = _field("Traffic", "Images per request; their positions are part of the input")
    lengths: Literal["fixed", "varied"] | None = _field(
        "Traffic", "fixed, as in a benchmark, or varied around the mean; varied with a workload or a rate"
    )
    arrivals: Literal["closed", "burst", "poisson"] | None = _field("Traffic", "closed, burst or poisson")
    concurrency: Annotated[Positive, Field(le=10**9)] | None = _field("Traffic", "Requests in flight, in all")
    users: Annotated[Positive, Field(le=10**9)] | None = _field(
        "Traffic", "People or agents, who pause between turns; for simulate and plan"
    )
    requests: Annotated[Positive, Field(le=5 * 10**6)] | None = _field(
        "Traffic", "Size of a benchmark run; its opening burst and drain then count"
    )
    request_rate: float | None = _field("Traffic", "Requests per second, in all", ge=1e-9, le=1e9)

    @field_validator("*", mode="before")
    @classmethod
    def _tidy(cls, value: Any, info: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if info.field_name == "engine_version" and isinstance(value, float) and f"{value:.1f}" == str(value):
            raise ValueError(
                f"as a number, {value} may be {value}0. Write it in full, like 0.30.0, or quote it."
            )
        if not isinstance(value, str) or info.field_name == "overrides":
            return value
        if info.field_name == "arrivals" and value.strip().lower() == "trace":
            raise ValueError("a trace is replayed by `simulate`. Use closed, burst or poisson here.")
        if info.field_name in ("router", "moe_backend"):
            return plain_key(value)
        return value.strip() if info.field_name in _KEEP_CASE else value.strip().lower()

    @field_validator("calibration", mode="wrap")
    @classmethod
    def _keep_reader(cls, value: Any, validate: Any) -> Any:
        return value if isinstance(value, CalibrationFile) else validate(value)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.cached_tokens and self.input_tokens and self.cached_tokens > self.input_tokens:
            raise ValueError(
                f"cached_tokens ({self.cached_tokens:,}) is above input_tokens, which includes them. "
                f"Use at most {self.input_tokens}."
            )
        if self.concurrency and self.request_rate and not self.arrivals:
            raise ValueError("concurrency and request_rate are both set. Give one, or choose arrivals.")
        if self.users and (self.concurrency or self.request_rate):
            other = "concurrency" if self.concurrency else "request_rate"
            raise ValueError(f"users and {other} both set the load. Give one.")
        return self

    @property
    def gpu_changes(self) -> dict[str, Any]:
        return {key: value for key, value in self.overrides.items() if plain_key(key) in GPU_KEYS}

    @property
    def config_changes(self) -> dict[str, Any]:
        return {key: value for key, value in self.overrides.items() if plain_key(key) not in GPU_KEYS}

    def set_fields(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)

    def save(self, path: PathLike) -> None:
        fields = self.model_dump(mode="json", exclude_defaults=True)
        write_editable(path, {"version": FORMAT_VERSION, "model": self.model, **fields})

    @classmethod
    def load(cls, path: PathLike) -> Self:
        return cls.parse(stored_fields(read_editable(path), FORMAT_VERSION, path), path)
