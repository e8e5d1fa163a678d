"""What a deployment costs, and what DeepSeek's API would charge for the same traffic."""

from dataclasses import dataclass
from typing import Any

from dsv41sim.engines.base import Deployment
from dsv41sim.spec.prices import api_prices

HIT_RATES = (0.0, 0.5, 0.9, 0.99)


@dataclass(frozen=True)
class ApiBill:
    """`usd_per_hour` is for traffic spread evenly over the week."""

    usd_per_hour: float
    peak_usd_per_hour: float
    off_peak_usd_per_hour: float
    break_even_requests_s: float | None  # the rate at which the API costs what the GPUs do
    usd_per_hour_by_hit_rate: dict[str, float]
    price_date: str


def usd_per_million(usd_per_hour: Any, time_share: Any, tokens_s: Any) -> Any:
    """The price of tokens that take this share of the GPUs' busy time."""
    return 1e6 * usd_per_hour * time_share / (3600 * tokens_s)


def api_bill(deployment: Deployment, requests_s: float, usd_per_hour: float | None) -> ApiBill | None:
    """None for a model that the API does not serve."""
    prices, scenario = api_prices(), deployment.scenario
    if deployment.model.architecture != "v4.1":
        return None

    def hourly(band: Any, cached_tokens: float = scenario.cached_tokens) -> float:
        return 3600 * requests_s * band.usd(scenario.input_tokens, cached_tokens, scenario.output_tokens)

    average = hourly(prices.average)
    return ApiBill(
        average,
        hourly(prices.peak),
        hourly(prices.off_peak),
        usd_per_hour and requests_s * usd_per_hour / average,
        {f"{rate:.0%}": hourly(prices.average, rate * scenario.input_tokens) for rate in HIT_RATES},
        prices.date,
    )
