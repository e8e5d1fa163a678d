"""Traffic presets, and how they fill a scenario."""

import re
from math import ceil, inf, nan
from typing import Any, Self

from pydantic import Field, PositiveFloat, model_validator

from dsv41sim.errors import InputError
from dsv41sim.spec.presets import load_preset
from dsv41sim.spec.record import Count, Positive, Record
from dsv41sim.spec.scenario import Scenario

DEFAULT_WORKLOAD = "chat"
MEAN_LENGTHS = ("input_tokens", "cached_tokens", "output_tokens")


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
    hourly: str | tuple[float, ...] | None = None  # the load over a day or week, whose peak is the one given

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


def workload_parts(name: str | None) -> dict[str, float]:
    """Shares of the requests, scaled to sum to 1, from a mix such as `chat:0.7,long-document:0.3`."""
    if name is None:
        return {}
    if not re.search(r"[:,]", name) or (name.lower().endswith((".yaml", ".yml")) and "," not in name):
        return {name: 1.0}
    shares = named_numbers("workload", name, "chat:0.7,long-document:0.3")
    if None in shares:
        raise InputError(f"workload {name!r} has a share without a name. Write chat:0.7,long-document:0.3.")
    return {str(part): share / sum(shares.values()) for part, share in shares.items()}


def named_numbers(field: str, text: str, example: str) -> dict[str | None, float]:
    """Positive numbers as `name:number`, joined by commas. One without a name is kept under None."""
    found: dict[str | None, float] = {}
    for part in text.split(","):
        name, _, number = (each.strip() for each in part.rpartition(":"))
        try:
            value = float(number[:-1]) / 100 if number.endswith("%") else float(number)
        except ValueError:
            value = nan
        if not 0 < value < inf:
            raise InputError(f"{field}: {part.strip()!r} has no positive number. Write it like {example}.")
        key = load_workload(name).name if name else None
        if key in found:
            raise InputError(f"{field} gives {key or 'a value for all'} twice. Write it like {example}.")
        found[key] = value
    return found


def load_workload(name: str) -> Workload:
    """A preset or a file. A mix gives its mean request."""
    parts = workload_parts(name)
    if len(parts) == 1:
        return load_preset(Workload, "workloads", next(iter(parts)))
    weighed = [(share, load_workload(part)) for part, share in parts.items()]

    def mean(field: str) -> float:
        return sum(share * getattr(workload, field) for share, workload in weighed)

    lengths = {field: round(mean(field)) for field in MEAN_LENGTHS}
    load = {"tool_s": mean("tool_s"), "concurrency": load_workload(DEFAULT_WORKLOAD).concurrency}
    return Workload.parse({"name": name, "images": ceil(mean("images")), **lengths, **load})


def with_workload(scenario: Scenario) -> Scenario:
    """Fill unset traffic fields from the scenario's workload, if it names one."""
    if scenario.workload is None:
        return scenario
    workload = load_workload(scenario.workload)
    if len(workload_parts(scenario.workload)) > 1:
        for name in (*MEAN_LENGTHS, "images"):
            if getattr(scenario, name) not in (None, getattr(workload, name)):
                raise InputError(
                    f"A mix takes {name} from its workloads. Leave it out, or set it in their files."
                )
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
