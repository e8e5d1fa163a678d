"""vLLM's command line."""

from collections.abc import Mapping

from dsv41sim.engines.flags import Settings
from dsv41sim.engines.launch import Dialect, Fields, Stated, Syntax, above_one, shell_line, sizes
from dsv41sim.engines.vllm.log import VllmLog
from dsv41sim.spec.scenario import DEFAULT_MODEL


class VllmDialect(Dialect):
    syntax = Syntax(
        program="vllm serve",
        launchers=r"vllm(\.entrypoints\.cli\.main)? serve|vllm\.entrypoints\.[\w.]*server|dynamo\.vllm",
        images=r"vllm-openai[\w-]*$",
        binary_capitals=True,
        short_flags={
            "-sc": "--speculative-config",
            "-ac": "--attention-config",
            "-cc": "--compilation-config",
            "-q": "--quantization",
            "-O0": "--enforce-eager",
        },
        other_flags=("--cudagraph-capture-sizes",),
    )
    log = VllmLog()

    def prepare(self, stated: Stated) -> None:
        settings = stated.settings
        if settings.get("--max-model-len") in ("auto", -1):
            del settings["--max-model-len"]
            stated.notes.append(
                "--max-model-len auto is taken as the model's whole context; vLLM shortens it to fit."
            )
        if "--attention-backend" in settings:
            settings["--attention-config.backend"] = settings.pop("--attention-backend")
        if settings.get("--compilation-config.cudagraph_mode") == "NONE":
            del settings["--compilation-config.cudagraph_mode"]
            settings["--enforce-eager"] = True
        if settings.get("--speculative-config.method") == "deepseek_mtp":  # its older name
            settings["--speculative-config.method"] = "mtp"
        stated.speculates = any(name.startswith("--speculative-config.") for name in settings)

    def to_scenario(self, fields: Fields, stated: Stated, asked: Mapping[str, int]) -> None:
        expert_parallel = fields.pop("ep", False)
        tp, dp, _, cp = sizes(fields)
        tp, dp = asked.get("tp", tp), asked.get("dp", dp * cp)
        fields |= {"tp": tp, "dp": dp, "ep": tp * dp if expert_parallel else 1, "cp": cp}
        if fields.get("model", DEFAULT_MODEL) == DEFAULT_MODEL:
            _cache_format(fields, stated.settings)

    def to_engine(self, fields: Fields) -> Fields:
        _, dp, ep, cp = sizes(fields)
        return fields | above_one(pp=fields["pp"], dp=dp // cp, cp=cp) | {"ep": ep > 1}

    def command(self, settings: Settings, fields: Fields) -> str:
        line = shell_line(self.syntax.program, settings, fields["nodes"])
        return f"{line}; add --headless where NODE_RANK is above 0" if fields["nodes"] else line


def _cache_format(fields: Fields, settings: Settings) -> None:
    """What `fp8` and `auto` store in V4.1 depends on the attention backend."""
    dtype = fields.get("kv_dtype", "auto")
    if "FLASHINFER" in str(settings.get("--attention-config.backend")).upper():
        del settings["--attention-config.backend"]
        fields["kv_dtype"] = {"fp8": "fp8_e4m3", "auto": "bfloat16"}.get(str(dtype), dtype)
    elif dtype == "fp8":
        fields["kv_dtype"] = "auto"


DIALECT = VllmDialect()
