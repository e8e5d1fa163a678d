"""Latency limits, and how many requests must meet them. `plan` and `simulate` judge by this one record."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from dsv41sim.errors import InputError
from dsv41sim.spec.workload import named_numbers, workload_parts

DEFAULT_MIN_SHARE = 0.9

# Milliseconds; or for a mix, each workload's as `chat:2000,long-document:20000` or as a mapping.
Limit = float | str | Mapping[str, float] | None


@dataclass(frozen=True)
class Requirement:
    """At least `min_share` of requests must be served within all of these limits at once."""

    min_share: float
    max_ttft_ms: float | None = None
    max_tpot_ms: float | None = None
    workload: str | None = None  # the part of a mix that it is for; None for all requests

    def __str__(self) -> str:
        limits = {"TTFT": self.max_ttft_ms, "TPOT": self.max_tpot_ms}
        stated = " and ".join(f"{name} within {ms:,g} ms" for name, ms in limits.items() if ms)
        requests = f"{self.workload} requests" if self.workload else "requests"
        return f"{stated or 'an answer'} for {100 * self.min_share:g}% of {requests}"


@dataclass(frozen=True)
class Slo:
    """A limit with a percentile of its own is judged alone. The others hold together for `min_share`."""

    max_ttft_ms: float | None = None
    max_tpot_ms: float | None = None
    min_share: float = DEFAULT_MIN_SHARE
    keep_hits: bool = False  # a load passes if, instead, the prefix cache has not collapsed
    ttft_percentile: float | None = None
    tpot_percentile: float | None = None
    # Where any part of a mix has limits of its own, each part is judged alone, by these.
    by_workload: dict[str, dict[str, float | None]] = field(default_factory=dict)

    @classmethod
    def parse(cls, workload: str | None, max_ttft_ms: Limit, max_tpot_ms: Limit, **fields: Any) -> Self:
        """From limits as users give them, for the traffic of `workload`."""
        stated = {
            "max_ttft_ms": _by_name("max_ttft_ms", max_ttft_ms),
            "max_tpot_ms": _by_name("max_tpot_ms", max_tpot_ms),
        }
        parts = workload_parts(workload)
        named = [name for limits in stated.values() for name in limits if name]
        if strays := [name for name in named if len(parts) < 2 or name not in parts]:
            raise InputError(
                f"A limit names {strays[0]}, which is no part of a mix in workload. "
                "Give one number, or a mix such as chat:0.7,long-document:0.3."
            )
        own = {
            part: {name: limits.get(part, limits.get(None)) for name, limits in stated.items()}
            for part in (parts if named else ())
        }
        common_ttft_ms, common_tpot_ms = (limits.get(None) for limits in stated.values())
        return cls(common_ttft_ms, common_tpot_ms, **fields, by_workload=own)

    def __post_init__(self) -> None:
        for metric in ("ttft", "tpot"):
            name, percentile = f"max_{metric}_ms", getattr(self, f"{metric}_percentile")
            limit = getattr(self, name)
            if limit is not None and not limit > 0:
                raise InputError(f"{name} is {limit:g}. Use a positive number of milliseconds.")
            if percentile is not None and not 1 < percentile <= 100:
                raise InputError(f"{metric}_percentile is {percentile:g}. Use over 1 and up to 100, like 99.")
            if percentile is not None and not (limit or any(own[name] for own in self.by_workload.values())):
                raise InputError(f"{metric}_percentile needs a limit to apply to. Set {name}.")
        if not 0 < self.min_share <= 1:
            raise InputError(f"min_share is {self.min_share:g}. Use a share above 0 and up to 1, like 0.9.")

    @property
    def limited(self) -> bool:
        return bool(self.max_ttft_ms or self.max_tpot_ms or self.by_workload)

    def requirements(self) -> list[Requirement]:
        """All that must hold. That of `min_share` has no limits if none is left for it."""
        if not self.by_workload:
            return self._requirements(self.max_ttft_ms, self.max_tpot_ms)
        return [
            replace(each, workload=name)
            for name, own in self.by_workload.items()
            for each in self._requirements(**own)
        ]

    def _requirements(self, max_ttft_ms: float | None, max_tpot_ms: float | None) -> list[Requirement]:
        found = []
        if self.ttft_percentile and max_ttft_ms:
            found.append(Requirement(self.ttft_percentile / 100, max_ttft_ms=max_ttft_ms))
            max_ttft_ms = None
        if self.tpot_percentile and max_tpot_ms:
            found.append(Requirement(self.tpot_percentile / 100, max_tpot_ms=max_tpot_ms))
            max_tpot_ms = None
        return [*found, Requirement(self.min_share, max_ttft_ms, max_tpot_ms)]

    def __str__(self) -> str:
        return "; ".join(str(each) for each in self.requirements() if each.max_ttft_ms or each.max_tpot_ms)


def _by_name(name: str, limit: Limit) -> dict[str | None, float]:
    if isinstance(limit, Mapping):
        limit = ",".join(f"{part}:{ms}" for part, ms in limit.items())
    if not isinstance(limit, str):
        return {} if limit is None else {None: float(limit)}
    return named_numbers(name, limit, "2000, or for a mix chat:2000,long-document:20000")
