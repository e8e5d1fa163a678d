"""vLLM's command line."""

from collections.abc import Mapping

from dsv41sim.engines.flags import Settings
from dsv41sim.engines.launch import (
    Dialect,
    Fields,
    Stated,
    Syntax,
    UnknownValue,
    Unmodelled,
    above_one,
    largest,
    shell_line,
    sizes,
)
from dsv41sim.engines.vllm.log import VllmLog
from dsv41sim.errors import InputError
from dsv41sim.spec.scenario import DEFAULT_MODEL

UNEXTENDED_FRACTION = 0.92  # the default where the cache cannot grow after warm-up
_UNMODELLED = {
    "--decode-context-parallel-size": Unmodelled("shards the KV cache over ranks", default=1),
    "--disable-hybrid-kv-cache-manager": Unmodelled("keeps the windows of every token"),
    "--kv-cache-dtype-skip-layers": Unmodelled("stores layers in different formats"),
    "--offload-group-size": Unmodelled("keeps layers in host memory", "cpu_offload_gb"),
    "--enable-lora": Unmodelled("takes memory for adapters and other kernels", "unexplained_bytes"),
    "--mm-ipc-gpu-memory-gb": Unmodelled("takes GPU memory", "unexplained_bytes"),
    "--max-num-active-seqs": Unmodelled("caps the running requests", "max_requests"),
    "--max-num-scheduled-tokens": Unmodelled("caps a step's tokens", "max_batched_tokens"),
    "--quantization-config": Unmodelled("changes the weights' formats", "model"),
    "--hf-config-path": Unmodelled("takes the model's config from elsewhere", "model"),
}
# Other ways to write a setting of the table: (name, value) -> the same in the table's terms.
_SYNONYMS = {
    ("--compilation-config.cudagraph_mode", "NONE"): ("--enforce-eager", True),
    ("--optimization-level", "0"): ("--enforce-eager", True),
    ("-O", "0"): ("--enforce-eager", True),
    ("--optimization-level", "1"): ("--compilation-config.cudagraph_mode", "PIECEWISE"),
    ("-O", "1"): ("--compilation-config.cudagraph_mode", "PIECEWISE"),
    ("-O1", "TRUE"): ("--compilation-config.cudagraph_mode", "PIECEWISE"),
    ("--limit-mm-per-prompt.image", "0"): ("--language-model-only", True),
    ("--disable-prefix-caching", "TRUE"): ("--enable-prefix-caching", False),
    ("--disable-expert-parallel", "TRUE"): ("--enable-expert-parallel", False),
    ("--disable-chunked-prefill", "TRUE"): ("--enable-chunked-prefill", False),
    ("--disable-extensible-kv-cache", "TRUE"): ("--enable-extensible-kv-cache", False),
    ("--speculative-config.method", "DEEPSEEK_MTP"): ("--speculative-config.method", "mtp"),
}
_RENAMED = {
    "--attention-backend": "--attention-config.backend",
    "--kernel-config.moe_backend": "--moe-backend",
}
_GRAPH_SIZES = ("--cudagraph-capture-sizes", "--compilation-config.cudagraph_capture_sizes")


class VllmDialect(Dialect):
    syntax = Syntax(
        program="vllm serve",
        launchers=r"vllm(\.entrypoints\.cli\.main)? serve|vllm\.entrypoints\.[\w.]*server|dynamo\.vllm",
        images=r"vllm-openai[\w-]*$",
        image_variables=("VLLM_ROCM_USE_AITER",),
        binary_capitals=True,
        short_flags={
            "-sc": "--speculative-config",
            "-ac": "--attention-config",
            "-cc": "--compilation-config",
            "-q": "--quantization",
            "-dcp": "--decode-context-parallel-size",
            "-O0": "--enforce-eager",
        },
        other_flags=("--disable-prefix-caching", "--disable-expert-parallel", "--data-parallel-size-local"),
        list_flags=("--cudagraph-capture-sizes",),
        unmodelled=_UNMODELLED,
    )
    log = VllmLog()

    def prepare(self, stated: Stated) -> None:
        settings = stated.settings
        for (name, value), (other, meant) in _SYNONYMS.items():
            if str(settings.get(name, "")).upper() == value:
                del settings[name]
                settings.setdefault(other, meant)
        for name in _RENAMED.keys() & settings.keys():
            settings[_RENAMED[name]] = settings.pop(name)
        for name in (name for name in _GRAPH_SIZES if name in settings):
            settings.setdefault("--max-cudagraph-capture-size", largest(settings.pop(name)))
        if settings.get("--max-model-len") in ("auto", -1):
            del settings["--max-model-len"]
            stated.shortens_context = True
        stated.page_tokens = settings.pop("--block-size", None)
        if isinstance(backend := settings.get("--attention-config.backend"), UnknownValue):
            stated.unread["kv_dtype"] = f"the attention backend depends on {backend.cause}"
        _limits_by_other_flags(stated)
        stated.speculates = any(name.startswith("--speculative-config.") for name in settings)

    def to_scenario(self, fields: Fields, stated: Stated, asked: Mapping[str, int]) -> None:
        expert_parallel = fields.pop("ep", False)
        tp, dp, _, cp = sizes(fields)
        tp, dp = asked.get("tp", tp), asked.get("dp", dp * cp)
        fields |= {"tp": tp, "dp": dp, "ep": tp * dp if expert_parallel else 1, "cp": cp}
        if fields.get("model", DEFAULT_MODEL) == DEFAULT_MODEL:
            _cache_format(fields, stated.settings)
            if stated.settings.get("--enable-dbo") is True:
                raise InputError("vLLM refuses --enable-dbo for DeepSeek-V4.1's Engram. Leave it out.")

    def to_engine(self, fields: Fields) -> Fields:
        _, dp, ep, cp = sizes(fields)
        return fields | above_one(pp=fields["pp"], dp=dp // cp, cp=cp) | {"ep": ep > 1}

    def command(self, settings: Settings, fields: Fields) -> str:
        line = shell_line(self.syntax.program, settings, fields["nodes"])
        return f"{line}; add --headless where NODE_RANK is above 0" if fields["nodes"] else line


def _limits_by_other_flags(stated: Stated) -> None:
    """These flags change the defaults of limits that the command leaves unset."""
    settings = stated.settings
    transfer = [settings.get(f"--kv-transfer-config.{key}") for key in ("kv_connector", "kv_role")]
    is_lone_nixl = (
        transfer == ["NixlConnector", "kv_both"] and not stated.role
    )  # a pool has this default anyway
    extensible = stated.take("--enable-extensible-kv-cache")
    if extensible is False or (is_lone_nixl and not extensible):
        settings.setdefault("--gpu-memory-utilization", UNEXTENDED_FRACTION)
    if settings.get("--enable-chunked-prefill") is False and "--max-num-batched-tokens" not in settings:
        stated.unread["max_batched_tokens"] = "without chunked prefill, a step must hold the whole context"
    if stated.take("--performance-mode") == "throughput":
        for field, flag in (
            ("max_batched_tokens", "--max-num-batched-tokens"),
            ("max_requests", "--max-num-seqs"),
        ):
            if flag not in settings:
                stated.unread[field] = "--performance-mode throughput doubles the default limits"


def _cache_format(fields: Fields, settings: Settings) -> None:
    """What `fp8` and `auto` store in V4.1 depends on the attention backend."""
    dtype = fields.get("kv_dtype", "auto")
    backend = str(settings.get("--attention-config.backend")).upper()
    if "FLASHINFER" in backend:
        formats = {"fp8": "fp8_e4m3", "auto": "bfloat16"}
    elif "FLASHMLA_SPARSE" in backend:
        formats = {"fp8": "fp8_ds_mla", "auto": "fp8_ds_mla"}
    else:
        if dtype == "fp8":
            fields["kv_dtype"] = "auto"
        return
    del settings["--attention-config.backend"]
    fields["kv_dtype"] = formats.get(str(dtype), dtype)


DIALECT = VllmDialect()
