"""DeepInfer has no server of its own. It is started by a Python call, whose keywords are read as flags."""

from collections.abc import Mapping

from dsv41sim.engines.flags import Settings
from dsv41sim.engines.launch import Dialect, Fields, Stated, Syntax, above_one, assignments, sizes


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
            f"{name[2:].replace('-', '_')}={value if name == '--engine-type' else repr(value)}"
            for name, value in settings.items()
            if name.startswith("-")
        ]
        lines = [f"export {' '.join(variables)}"] if (variables := assignments(settings)) else []
        lines += [f"# Python, in one process for each rank in range({fields['dp'] or 1})"]
        lines += ["from deepinfer.entrypoints.llm import LLM"]
        if "--engine-type" in settings:
            lines += ["from deepinfer.engine.engine_type import EngineType"]
        return "\n".join([*lines, f"llm = LLM({', '.join(keywords)}, engine_rank=rank)"])


DIALECT = DeepInferDialect()
