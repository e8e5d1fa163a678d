"""What a deployment costs, and what DeepSeek's API would charge for the same traffic."""

from dataclasses import dataclass
from math import inf
from typing import Any

from dsv41sim.spec.model import Model
from dsv41sim.spec.prices import ApiPrice, api_prices
from dsv41sim.spec.scenario import Scenario

HIT_RATES = (0.0, 0.5, 0.9, 0.99)
# How quickly the API is taken to answer. These are round figures, and no measurement.
FIRST_TOKEN_S, PROMPT_TOK_S, ANSWER_TOK_S = 0.5, 20_000, 50.0


@dataclass(frozen=True)
class ApiBill:
    """`usd_per_hour` is for traffic spread evenly over the week."""

    usd_per_hour: float
    peak_usd_per_hour: float
    off_peak_usd_per_hour: float
    break_even_requests_s: float | None  # the rate at which the API costs what the GPUs do
    usd_per_hour_by_hit_rate: dict[str, float]
    price_date: str
    requests_s: float  # that are billed
    answer_tok_s: float | None  # taken for clients, who wait for each answer


def usd_per_million(usd_per_hour: Any, time_share: Any, tokens_s: Any) -> Any:
    """The price of tokens that take this share of the GPUs' busy time."""
    return 1e6 * usd_per_hour * time_share / (3600 * tokens_s)


def api_serves(model: Model) -> bool:
    return model.architecture == "v4.1"


def answer_tok_s(stated: float | None = None, max_tpot_ms: float = inf) -> float:
    """The speed at which the API is taken to answer a client: no slower than the client demands."""
    return stated or max(ANSWER_TOK_S, 1e3 / max_tpot_ms)


def demanded_requests_s(traffic: Scenario, tok_s: float, pause_s: float = 0) -> float:
    """Clients wait for each answer, so their rate needs a speed. It is never that of the GPUs on offer."""
    if not (clients := traffic.users or traffic.concurrency):
        return traffic.request_rate or 0
    new_tokens = (traffic.input_tokens or 0) - (traffic.cached_tokens or 0)
    answer_s = FIRST_TOKEN_S + new_tokens / PROMPT_TOK_S + (traffic.output_tokens or 0) / tok_s
    return clients / (pause_s + answer_s)


def api_bill(
    model: Model,
    traffic: Scenario,
    usd_per_hour: float | None,
    tok_s: float = ANSWER_TOK_S,
    pause_s: float = 0,
) -> ApiBill | None:
    """None for a model that the API does not serve."""
    if not api_serves(model):
        return None
    prices, requests_s = api_prices(), demanded_requests_s(traffic, tok_s, pause_s)
    input_tokens = traffic.input_tokens or 0

    def hourly(band: ApiPrice, cached_tokens: float = traffic.cached_tokens or 0) -> float:
        return 3600 * requests_s * band.usd(input_tokens, cached_tokens, traffic.output_tokens)

    average = hourly(prices.average)
    return ApiBill(
        average,
        hourly(prices.peak),
        hourly(prices.off_peak),
        usd_per_hour and requests_s * usd_per_hour / average,
        {f"{rate:.0%}": hourly(prices.average, rate * input_tokens) for rate in HIT_RATES},
        prices.date,
        requests_s,
        tok_s if traffic.users or traffic.concurrency else None,
    )
