"""DeepSeek's API prices."""

from functools import cache

from dsv41sim.files import DATA, read_yaml
from dsv41sim.spec.record import Record


class ApiPrice(Record):
    """One price band, in USD per million tokens."""

    cache_hit: float
    cache_miss: float
    output: float

    def usd(self, input_tokens: float, cached_tokens: float, output_tokens: float) -> float:
        """The bill for these tokens; input includes cached."""
        missed_tokens = input_tokens - cached_tokens
        return (
            cached_tokens * self.cache_hit + missed_tokens * self.cache_miss + output_tokens * self.output
        ) / 1e6


class ApiPrices(Record):
    model: str
    date: str
    source: str
    peak_hours_per_week: float
    peak: ApiPrice
    off_peak: ApiPrice

    @property
    def average(self) -> ApiPrice:
        """The price of traffic spread evenly over a week."""
        share = self.peak_hours_per_week / (7 * 24)
        off_peak = dict(self.off_peak)
        return ApiPrice(**{key: share * usd + (1 - share) * off_peak[key] for key, usd in self.peak})


@cache
def api_prices() -> ApiPrices:
    return ApiPrices.parse(read_yaml(DATA / "hardware/api_prices.yaml"))
