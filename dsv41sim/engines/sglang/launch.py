"""SGLang's command line. Its `--tp-size` is a whole stage: the scenario's `tp` times `dp`."""

from collections.abc import Mapping

from dsv41sim.engines.flags import Settings, whole_number
from dsv41sim.engines.launch import (
    Dialect,
    Fields,
    Lifetime,
    Stated,
    Syntax,
    UnknownValue,
    Unmodelled,
    above_one,
    largest,
    shell_line,
    sizes,
)
from dsv41sim.engines.sglang.log import SglangLog
from dsv41sim.errors import InputError
from dsv41sim.spec.scenario import DEFAULT_MODEL

_EP_OVER_ALL = "ep over all ranks"  # stands among the settings where both sizes are the same variable
_UNMODELLED = {
    "--dcp-size": Unmodelled("shards the KV cache over ranks", default=1),
    "--attn-cp-size": Unmodelled("splits attention by tokens, without --enable-prefill-cp", default=1),
    "--moe-dp-size": Unmodelled("replicates the experts", default=1),
    "--dwdp-size": Unmodelled("fetches experts from other GPUs", default=1),
    "--enable-kv-cache-sharding": Unmodelled("shards the KV cache over ranks"),
    "--enable-dsa-cache-layer-split": Unmodelled("shards the KV cache over ranks"),
    "--enable-hisparse": Unmodelled("keeps KV in host memory"),
    "--disable-hybrid-swa-memory": Unmodelled("keeps the windows of every token"),
    "--enable-encoder-swa-bounded-replay": Unmodelled("shrinks the window pool", "swa_prefix_tails"),
    "--offload-group-size": Unmodelled("keeps layers in host memory", "cpu_offload_gb", default=-1),
    "--kt-weight-path": Unmodelled("runs experts on the CPU"),
    "--enable-paged-experts": Unmodelled("keeps experts in host memory", "cpu_offload_gb"),
    "--enable-hi-engram": Unmodelled("moves Engram to a storage backend", "engram"),
    "--enable-lora": Unmodelled("takes memory for adapters", "unexplained_bytes"),
    "--lora-paths": Unmodelled("takes memory for adapters", "unexplained_bytes"),
    "--max-running-requests-cap": Unmodelled("caps the running requests", "max_requests"),
    "--modelopt-quant": Unmodelled("changes the weights' formats", "model"),
}
_LIFETIMES = {
    "--cuda-graph-max-bs": Lifetime("--cuda-graph-max-bs-decode", before="0.5.20"),
    "--cuda-graph-bs": Lifetime("--cuda-graph-bs-decode", before="0.5.20"),
    "--disable-cuda-graph": Lifetime("--disable-decode-cuda-graph", before="1.0.0"),
    "--enable-dp-attention": Lifetime("--attn-dp-size in place of it and --dp-size", before="1.0.0"),
    "--enable-flashinfer-allreduce-fusion": Lifetime(
        "--flashinfer-allreduce-fusion-backend auto", before="1.0.0"
    ),
    "--show-time-cost": Lifetime("no flag", before="1.0.0"),
    "SGLANG_ENABLE_DSV41_ENGRAM_HOST_TABLE": Lifetime("--engram-config", before="1.0.0"),
    "SGLANG_DSV41_ENGRAM_HOST_TABLE_LAYOUT": Lifetime("--engram-config", before="1.0.0"),
    "--attn-dp-size": Lifetime("--dp-size with --enable-dp-attention", since="0.5.22"),
    "--engram-config": Lifetime("SGLANG_ENABLE_DSV41_ENGRAM_HOST_TABLE", since="1.0.0"),
}
_REFUSED_FOR_V41 = (
    "--enable-two-batch-overlap",
    "--enable-unified-memory",
    "--language-only",
    "--encoder-only",
)
_KV_LAYOUTS = {"flashmla": "v4", "flashmla_mega": "v41"}  # of each attention backend


class SglangDialect(Dialect):
    syntax = Syntax(
        program="sglang serve",
        launchers=r"sglang serve|sglang(_router)?\.launch_server|dynamo\.sglang",
        images=r"(^|/)sglang$",
        short_flags={
            "--decode-context-parallel-size": "--dcp-size",
            "--attention-context-parallel-size": "--attn-cp-size",
            "--moe-data-parallel-size": "--moe-dp-size",
        },
        other_flags=(
            "--hi-engram-config",
            "--disable-prefill-cuda-graph",
            "--language-only",
        ),
        list_flags=("--cuda-graph-bs", "--cuda-graph-bs-decode"),
        unmodelled=_UNMODELLED,
        lifetimes=_LIFETIMES,
    )
    log = SglangLog()

    def prepare(self, stated: Stated) -> None:
        settings = stated.settings
        if str(settings.get("--speculative-algorithm")).upper() == "NEXTN":  # its older name
            settings["--speculative-algorithm"] = "EAGLE"
        if settings.get("--enable-prefill-cp") is True:  # which then sets this size itself
            settings.pop("--attn-cp-size", None)
        if settings.get("--chunked-prefill-size") == -1:
            del settings["--chunked-prefill-size"]
            stated.unread["max_batched_tokens"] = "--chunked-prefill-size -1 runs each prompt in one step"
        if (backend := str(stated.take("--dsv4-attn-backend"))) in _KV_LAYOUTS:
            settings.setdefault("SGLANG_DSV4_KV_LAYOUT", _KV_LAYOUTS[backend])
        elif backend == "trtllm":
            stated.unread["kv_dtype"] = "--dsv4-attn-backend trtllm has a KV format that is not modelled"
        _take_graphs(stated)
        _take_replicas(stated)
        tp_size = settings.get("--tp-size")
        if not isinstance(tp_size, UnknownValue):
            return
        if settings.get("--ep-size") == tp_size:
            del settings["--ep-size"]
            settings[_EP_OVER_ALL] = True
        if "--dp-size" in settings or "--attn-dp-size" in settings:
            del settings["--tp-size"]
            stated.unread["tp"] = f"--tp-size depends on {tp_size.cause} (tp is that over the DP size)"

    def to_scenario(self, fields: Fields, stated: Stated, asked: Mapping[str, int]) -> None:
        context_parallel = fields.pop("cp", False)
        tp_size, dp, ep, _ = sizes(fields)
        if tp_size % dp and "tp" not in asked:
            raise InputError(
                f"SGLang's attention DP size {dp} must divide --tp-size {tp_size}. Use --tp-size {dp}."
            )
        tp, dp = asked.get("tp", tp_size // dp), asked.get("dp", dp)
        if stated.settings.pop(_EP_OVER_ALL, False):
            ep = tp * dp
        fields |= {"tp": tp, "dp": dp, "ep": ep, "cp": tp if context_parallel else 1}
        if "drafter" not in fields:
            fields.pop("draft_tokens", None)
        is_v41 = fields.get("model", DEFAULT_MODEL) == DEFAULT_MODEL
        if is_v41:
            _check_v41(fields, stated.settings)

    def to_engine(self, fields: Fields) -> Fields:
        tp, dp, ep, cp = sizes(fields)
        return fields | above_one(pp=fields["pp"], dp=dp, ep=ep) | {"tp": tp * dp, "cp": cp > 1}

    def command(self, settings: Settings, fields: Fields) -> str:
        return shell_line(self.syntax.program, settings, fields["nodes"])


def _check_v41(fields: Fields, settings: Settings) -> None:
    for flag in _REFUSED_FOR_V41:
        if settings.get(flag) is True:
            raise InputError(f"SGLang refuses {flag} for DeepSeek-V4.1. Leave it out.")
    if isinstance(settings.get("--moe-a2a-backend"), str) and fields.get("vision", True):
        raise InputError(
            "With V4.1's vision tower, SGLang takes no --moe-a2a-backend but megamoe. "
            "Use that, or add --language-model-only."
        )


def _take_graphs(stated: Stated) -> None:
    """The JSON argument overrules the single flags."""
    settings = stated.settings
    decode = stated.take("--cuda-graph-config.decode")
    decode = decode if isinstance(decode, dict) else {}
    listed = settings.pop("--cuda-graph-bs-decode", None) or settings.pop("--cuda-graph-bs", None)
    if size := decode.get("max_bs") or largest(decode.get("bs") or listed):
        settings["--cuda-graph-max-bs-decode"] = size
    backend = stated.take("--cuda-graph-backend-decode")
    if decode.get("backend", backend) == "disabled":
        settings["--disable-decode-cuda-graph"] = True


def _take_replicas(stated: Stated) -> None:
    """Without DP attention, `--dp-size` counts whole replicas."""
    settings = stated.settings
    switch, size = settings.pop("--enable-dp-attention", False), settings.get("--dp-size", 1)
    if isinstance(switch, UnknownValue):
        settings["--dp-size"] = switch
    elif switch is not True or size == 1:
        settings.pop("--dp-size", None)
        if isinstance(size, UnknownValue):
            stated.unread["n_gpus"] = f"--dp-size depends on {size.cause}"
        else:
            stated.replicas = whole_number("--dp-size", size)


DIALECT = SglangDialect()
