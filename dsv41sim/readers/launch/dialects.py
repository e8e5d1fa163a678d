"""What each engine means by its settings, beyond its table of flags. `report.launch` does the reverse."""

from collections.abc import Mapping
from typing import Any

from dsv41sim.engines.flags import whole_number
from dsv41sim.errors import InputError
from dsv41sim.readers.launch.settings import Stated
from dsv41sim.readers.launch.unknown import described, is_unknown
from dsv41sim.spec.scenario import DEFAULT_MODEL

Fields = dict[str, Any]


class Dialect:
    """One server's reading. `asked` has the layout that the user gives beside the file, which wins."""

    def __init__(self, stated: Stated, asked: Mapping[str, int]) -> None:
        self.stated, self.settings, self.asked = stated, stated.settings, asked
        self.replicas = 1
        self.speculates = False

    def prepare(self, notes: list[str]) -> None:
        """Rewrite the settings into what the table reads."""

    def finish(self, fields: Fields) -> None:
        """Turn what the table has read into the scenario's terms."""
        raise NotImplementedError

    def sizes(self, fields: Fields) -> list[int]:
        return [fields.get(name, 1) for name in ("tp", "dp", "ep", "cp")]


class Vllm(Dialect):
    def prepare(self, notes: list[str]) -> None:
        settings = self.settings
        if settings.get("--max-model-len") in ("auto", -1):
            del settings["--max-model-len"]
            notes.append(
                "--max-model-len auto is taken as the model's whole context; vLLM shortens it to fit."
            )
        if "--attention-backend" in settings:
            settings["--attention-config.backend"] = settings.pop("--attention-backend")
        if settings.get("--compilation-config.cudagraph_mode") == "NONE":
            settings["--enforce-eager"] = settings.pop("--compilation-config.cudagraph_mode") == "NONE"
        if settings.get("--speculative-config.method") == "deepseek_mtp":  # its older name
            settings["--speculative-config.method"] = "mtp"
        self.speculates = any(name.startswith("--speculative-config.") for name in settings)

    def finish(self, fields: Fields) -> None:
        switched = bool(fields.pop("ep", False))
        tp, dp, _, cp = self.sizes(fields)
        tp, dp = self.asked.get("tp", tp), self.asked.get("dp", dp * cp)
        fields |= {"tp": tp, "dp": dp, "ep": tp * dp if switched else 1, "cp": cp}
        if fields.get("model", DEFAULT_MODEL) == DEFAULT_MODEL:
            self._cache_format(fields)

    def _cache_format(self, fields: Fields) -> None:
        """What `fp8` and `auto` store in V4.1 depends on the attention backend."""
        dtype = fields.get("kv_dtype", "auto")
        if "FLASHINFER" in str(self.settings.get("--attention-config.backend")).upper():
            del self.settings["--attention-config.backend"]
            fields["kv_dtype"] = {"fp8": "fp8_e4m3", "auto": "bfloat16"}.get(str(dtype), dtype)
        elif dtype == "fp8":
            fields["kv_dtype"] = "auto"


class Sglang(Dialect):
    def prepare(self, notes: list[str]) -> None:
        settings = self.settings
        if str(settings.get("--speculative-algorithm")).upper() == "NEXTN":  # its older name
            settings["--speculative-algorithm"] = "EAGLE"
        decode_graphs = settings.get("--cuda-graph-config.decode")
        if isinstance(decode_graphs, dict) and decode_graphs.get("max_bs"):
            settings.setdefault("--cuda-graph-max-bs-decode", decode_graphs["max_bs"])
        self._take_replicas()
        tp_size = settings.get("--tp-size")
        self._spans_all_ranks = is_unknown(tp_size) and settings.get("--ep-size") == tp_size
        if self._spans_all_ranks:
            del settings["--ep-size"]
        if is_unknown(tp_size) and ("--dp-size" in settings or "--attn-dp-size" in settings):
            del settings["--tp-size"]
            self.stated.unread["tp"] = (
                f"--tp-size depends on {described(str(tp_size))} (tp is that over the DP size)"
            )

    def _take_replicas(self) -> None:
        """Without DP attention, `--dp-size` counts whole replicas."""
        switch, size = self.settings.pop("--enable-dp-attention", False), self.settings.get("--dp-size", 1)
        if is_unknown(switch):
            self.settings["--dp-size"] = switch
        elif switch is not True or size == 1:
            self.settings.pop("--dp-size", None)
            if is_unknown(size):
                self.stated.unread["n_gpus"] = f"--dp-size depends on {described(size)}"
            else:
                self.replicas = whole_number("--dp-size", size)

    def finish(self, fields: Fields) -> None:
        switched = bool(fields.pop("cp", False))
        tp_size, dp, ep, _ = self.sizes(fields)
        if tp_size % dp and "tp" not in self.asked:
            raise InputError(
                f"SGLang's attention DP size {dp} must divide --tp-size {tp_size}. Use --tp-size {dp}."
            )
        tp, dp = self.asked.get("tp", tp_size // dp), self.asked.get("dp", dp)
        fields |= {
            "tp": tp,
            "dp": dp,
            "ep": tp * dp if self._spans_all_ranks else ep,
            "cp": tp if switched else 1,
        }
        if "drafter" not in fields:
            fields.pop("draft_tokens", None)


class DeepInfer(Dialect):
    def finish(self, fields: Fields) -> None:
        tp, dp, ep, cp = self.sizes(fields)
        fields |= {"tp": tp, "dp": max(ep, dp * cp), "ep": ep, "cp": cp}


DIALECTS: dict[str, type[Dialect]] = {"vllm": Vllm, "sglang": Sglang, "deepinfer": DeepInfer}
