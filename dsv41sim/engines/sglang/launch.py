"""SGLang's command line. Its `--tp-size` is a whole stage: the scenario's `tp` times `dp`."""

from collections.abc import Mapping

from dsv41sim.engines.flags import Settings, whole_number
from dsv41sim.engines.launch import Dialect, Fields, Stated, Syntax, Unknown, above_one, shell_line, sizes
from dsv41sim.engines.sglang.log import SglangLog
from dsv41sim.errors import InputError

_EP_OVER_ALL = "ep over all ranks"  # stands among the settings where both sizes are the same variable


class SglangDialect(Dialect):
    syntax = Syntax(
        program="sglang serve",
        launchers=r"sglang serve|sglang(_router)?\.launch_server|dynamo\.sglang",
        images=r"(^|/)sglang$",
        other_flags=(
            "--attn-cp-size",
            "--cuda-graph-bs",
            "--cuda-graph-bs-decode",
            "--dcp-size",
            "--dwdp-size",
            "--hi-engram-config",
            "--enable-encoder-swa-bounded-replay",
            "--max-running-requests-cap",
            "--moe-data-parallel-size",
        ),
    )
    log = SglangLog()

    def prepare(self, stated: Stated) -> None:
        settings = stated.settings
        if str(settings.get("--speculative-algorithm")).upper() == "NEXTN":  # its older name
            settings["--speculative-algorithm"] = "EAGLE"
        decode_graphs = settings.get("--cuda-graph-config.decode")
        if isinstance(decode_graphs, dict) and decode_graphs.get("max_bs"):
            settings.setdefault("--cuda-graph-max-bs-decode", decode_graphs["max_bs"])
        _take_replicas(stated)
        tp_size = settings.get("--tp-size")
        if not isinstance(tp_size, Unknown):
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

    def to_engine(self, fields: Fields) -> Fields:
        tp, dp, ep, cp = sizes(fields)
        return fields | above_one(pp=fields["pp"], dp=dp, ep=ep) | {"tp": tp * dp, "cp": cp > 1}

    def command(self, settings: Settings, fields: Fields) -> str:
        return shell_line(self.syntax.program, settings, fields["nodes"])


def _take_replicas(stated: Stated) -> None:
    """Without DP attention, `--dp-size` counts whole replicas."""
    settings = stated.settings
    switch, size = settings.pop("--enable-dp-attention", False), settings.get("--dp-size", 1)
    if isinstance(switch, Unknown):
        settings["--dp-size"] = switch
    elif switch is not True or size == 1:
        settings.pop("--dp-size", None)
        if isinstance(size, Unknown):
            stated.unread["n_gpus"] = f"--dp-size depends on {size.cause}"
        else:
            stated.replicas = whole_number("--dp-size", size)


DIALECT = SglangDialect()
