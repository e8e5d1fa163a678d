"""DeepSeek's API prices."""

from functools import cache, cached_property
from typing import Any

from pydantic import Field

from dsv41sim.files import DATA, read_yaml
from dsv41sim.spec.record import Record


class ApiPrice(Record):
    """One price band, in USD per million tokens."""

    cache_hit: float = Field(ge=0, le=1e6)
    cache_miss: float = Field(ge=0, le=1e6)
    output: float = Field(gt=0, le=1e6)

    def usd(self, input_tokens: Any, cached_tokens: Any, output_tokens: Any) -> Any:
        """The bill for these tokens; input includes cached."""
        missed_tokens = input_tokens - cached_tokens
        return (
            cached_tokens * self.cache_hit + missed_tokens * self.cache_miss + output_tokens * self.output
        ) / 1e6


class ApiPrices(Record):
    model: str
    date: str
    source: str
    peak_days: list[int]  # Monday is 0
    peak_hours_utc: list[int]  # of those days
    peak: ApiPrice
    off_peak: ApiPrice

    @cached_property
    def average(self) -> ApiPrice:
        """The price of traffic spread evenly over a week."""
        share = len(self.peak_days) * len(self.peak_hours_utc) / (7 * 24)
        off_peak = dict(self.off_peak)
        return ApiPrice(**{key: share * usd + (1 - share) * off_peak[key] for key, usd in self.peak})


@cache
def api_prices() -> ApiPrices:
    return ApiPrices.parse(read_yaml(DATA / "hardware/api_prices.yaml"))
