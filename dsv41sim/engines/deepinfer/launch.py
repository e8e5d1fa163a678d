"""DeepInfer has no server of its own. It is started by a Python call, whose keywords are read as flags."""

import os
import re
from collections.abc import Mapping
from typing import Any

from dsv41sim.engines.flags import Settings
from dsv41sim.engines.launch import Dialect, Fields, Stated, Syntax, above_one, assignments, sizes

_IMPORTS = {
    "os.environ": "import os",
    "snapshot_download(": "from huggingface_hub import snapshot_download",
    "LLM(": "from deepinfer.entrypoints.llm import LLM",
    "EngineType.": "from deepinfer.engine.engine_type import EngineType",
}


class DeepInferDialect(Dialect):
    syntax = Syntax(program="LLM", launchers=r"server\.sh", images="(?!)")
    log = None

    def prepare(self, stated: Stated) -> None:
        """Its table reads every setting as it is written."""

    def to_scenario(self, fields: Fields, stated: Stated, asked: Mapping[str, int]) -> None:
        tp, dp, ep, cp = sizes(fields)
        fields |= {"tp": tp, "dp": max(ep, dp * cp), "ep": ep, "cp": cp}

    def to_engine(self, fields: Fields) -> Fields:
        _, dp, ep, cp = sizes(fields)
        fields = fields | above_one(pp=fields["pp"], dp=dp // cp, cp=cp, ep=ep)
        if fields.get("prefill_wait_steps") == 0:
            fields["prefill_wait_steps"] = 1  # its least, which also admits a prompt at every step
        return fields

    def command(self, settings: Settings, fields: Fields) -> str:
        keywords = [
            f"{name[2:].replace('-', '_')}={_python(name, value)}"
            for name, value in settings.items()
            if name.startswith("-")
        ]
        call = f"llm = LLM({', '.join(keywords)}, engine_rank=rank)"
        address = {"MASTER_ADDR": "$HEAD_HOST" if fields["nodes"] else "127.0.0.1"}
        lines = [
            f"export {' '.join(assignments(address | settings))}",
            f"# Python, in one process for each rank in range({fields['dp'] or 1})",
            *(line for use, line in _IMPORTS.items() if use in call),
            call,
        ]
        return "\n".join(lines)


def _python(name: str, value: Any) -> str:
    """DeepInfer takes a folder of weights, and downloads nothing itself."""
    if name == "--model" and value == "$MODEL":
        return "os.environ['MODEL']"
    if name == "--model" and re.fullmatch(r"\w[\w.-]*/[\w.-]+", value) and not os.path.isdir(value):
        return f"snapshot_download({value!r})"
    return str(value) if name == "--engine-type" else repr(value)


DIALECT = DeepInferDialect()
