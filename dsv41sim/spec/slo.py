"""Latency limits, and how many requests must meet them. `plan` and `simulate` judge by this one record."""

from dataclasses import dataclass

from dsv41sim.errors import InputError

DEFAULT_MIN_SHARE = 0.9


@dataclass(frozen=True)
class Requirement:
    """At least `min_share` of requests must be served within all of these limits at once."""

    min_share: float
    max_ttft_ms: float | None = None
    max_tpot_ms: float | None = None

    def __str__(self) -> str:
        limits = {"TTFT": self.max_ttft_ms, "TPOT": self.max_tpot_ms}
        stated = " and ".join(f"{name} within {ms:,g} ms" for name, ms in limits.items() if ms)
        return f"{stated or 'an answer'} for {100 * self.min_share:g}% of requests"


@dataclass(frozen=True)
class Slo:
    """A limit with a percentile of its own is judged alone. The others hold together for `min_share`."""

    max_ttft_ms: float | None = None
    max_tpot_ms: float | None = None
    min_share: float = DEFAULT_MIN_SHARE
    keep_hits: bool = False  # a load passes if, instead, the prefix cache has not collapsed
    ttft_percentile: float | None = None
    tpot_percentile: float | None = None

    def __post_init__(self) -> None:
        for metric in ("ttft", "tpot"):
            limit, percentile = getattr(self, f"max_{metric}_ms"), getattr(self, f"{metric}_percentile")
            if limit is not None and not limit > 0:
                raise InputError(f"max_{metric}_ms is {limit:g}. Use a positive number of milliseconds.")
            if percentile is not None and not 1 < percentile <= 100:
                raise InputError(f"{metric}_percentile is {percentile:g}. Use over 1 and up to 100, like 99.")
            if percentile is not None and limit is None:
                raise InputError(f"{metric}_percentile needs a limit to apply to. Set max_{metric}_ms.")
        if not 0 < self.min_share <= 1:
            raise InputError(f"min_share is {self.min_share:g}. Use a share above 0 and up to 1, like 0.9.")

    @property
    def limited(self) -> bool:
        return bool(self.max_ttft_ms or self.max_tpot_ms)

    def requirements(self) -> list[Requirement]:
        """All that must hold. The last is that of `min_share`, which has no limits if none is left for it."""
        found = []
        ttft_ms, tpot_ms = self.max_ttft_ms, self.max_tpot_ms
        if self.ttft_percentile:
            found.append(Requirement(self.ttft_percentile / 100, max_ttft_ms=ttft_ms))
            ttft_ms = None
        if self.tpot_percentile:
            found.append(Requirement(self.tpot_percentile / 100, max_tpot_ms=tpot_ms))
            tpot_ms = None
        return [*found, Requirement(self.min_share, ttft_ms, tpot_ms)]

    def __str__(self) -> str:
        return "; ".join(str(each) for each in self.requirements() if each.max_ttft_ms or each.max_tpot_ms)
