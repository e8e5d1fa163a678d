"""Traffic presets, and how they fill a scenario."""

from typing import Any, Self

from pydantic import Field, PositiveFloat, model_validator

from dsv41sim.spec.presets import load_preset
from dsv41sim.spec.record import Count, Positive, Record
from dsv41sim.spec.scenario import Scenario

DEFAULT_WORKLOAD = "chat"


class Workload(Record):
    """Mean lengths of one request, and a load.

    With `growth_tokens`, `simulate` and `cache` generate conversations: prompts start at
    `first_prompt_tokens` and grow for as many turns as make their mean `input_tokens`.
    """

    name: str
    source: str = ""
    input_tokens: Positive
    cached_tokens: Count = 0
    output_tokens: Positive
    images: Count = 0
    arrivals: str | None = None
    concurrency: Positive | None = None
    request_rate: PositiveFloat | None = None

    first_prompt_tokens: Positive | None = None
    shared_tokens: Count = 0  # the start of it that all conversations share: system prompt and tools
    growth_tokens: Positive | None = None  # per turn, the previous answer included
    tool_s: float = Field(0, ge=0, le=1e6)  # from an answer to the next turn
    spread: float = Field(0.8, ge=0, le=3)  # of the logarithm of each length

    @model_validator(mode="after")
    def _check(self) -> Self:
        for part in ("cached_tokens", "first_prompt_tokens", "shared_tokens"):
            whole = (
                "first_prompt_tokens"
                if part == "shared_tokens" and self.first_prompt_tokens
                else "input_tokens"
            )
            tokens, most = getattr(self, part) or 0, getattr(self, whole)
            if tokens > most:
                raise ValueError(
                    f"{part} ({tokens:,}) is above {whole}, which includes them. Use at most {most}."
                )
        return self


def load_workload(name: str) -> Workload:
    return load_preset(Workload, "workloads", name)


def with_workload(scenario: Scenario) -> Scenario:
    """Fill unset traffic fields from the scenario's workload, if it names one."""
    if scenario.workload is None:
        return scenario
    workload = load_workload(scenario.workload)
    input_tokens = scenario.input_tokens or workload.input_tokens
    fields: dict[str, Any] = {
        "input_tokens": input_tokens,
        "cached_tokens": input_tokens * workload.cached_tokens // workload.input_tokens,
        "output_tokens": workload.output_tokens,
        "images": workload.images,
    }
    if not (scenario.concurrency or scenario.users or scenario.request_rate):
        fields |= workload.model_dump(include={"arrivals", "concurrency", "request_rate"})
    return Scenario.parse(fields | scenario.set_fields(), f"With workload {scenario.workload}")
