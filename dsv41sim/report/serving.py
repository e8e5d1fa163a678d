"""Sentences that `estimate` and `plan` share."""

from dsv41sim.engines.base import Deployment
from dsv41sim.planning.prices import ApiBill
from dsv41sim.report.view import number, usd
from dsv41sim.spec.scenario import Scenario
from dsv41sim.timing.trust import Evidence, NearestRun

CACHED_NOTE = "Cached tokens are taken as hits; `simulate` shows whether the cache keeps them."
METRIC_LABELS = {
    "ttft_ms": "TTFT ms",
    "tpot_ms": "TPOT ms",
    "ttft_mean_ms": "Mean TTFT ms",
    "tpot_mean_ms": "Mean TPOT ms",
    "step_ms": "Step ms",
    "output_tok_s": "Output tokens/s",
    "input_tok_s": "Input tokens/s",
}


def span(interval: tuple[float, float] | None) -> str:
    return f"{number(interval[0])} to {number(interval[1])}" if interval else "-"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def traffic_text(scenario: Scenario) -> str:
    load = (
        f"{scenario.request_rate:g} requests/s"
        if scenario.request_rate
        else f"{scenario.concurrency:,} at once"
    )
    cached = f" ({scenario.cached_tokens:,} cached)" if scenario.cached_tokens else ""
    if scenario.cached_tokens and scenario.prefix_caching is False:
        cached = " (no hits: prefix caching is off)"
    images = f", {counted(scenario.images, 'image')} each" if scenario.images else ""
    burst = " in one burst" if scenario.arrivals == "burst" else ""
    lengths = f"{scenario.input_tokens:,} tokens in{cached} and {scenario.output_tokens:,} out"
    run = f", {scenario.requests:,} requests in all" if scenario.requests and not burst else ""
    return f"{load}{burst}, {lengths}{images}{run}"


def rank_router_text(deployment: Deployment) -> str:
    command = deployment.engine.scheduling(deployment).router.command
    text = "Its hits need a router in front that names attention ranks by prefix"
    return f"{text}: `{command}`." if command else f"{text}."


def api_text(bill: ApiBill | None, usd_per_hour: float | None, error_factor: float) -> str:
    if bill is None:
        return ""
    pace = f", if it answers at {bill.answer_tok_s:g} tokens/s" if bill.answer_tok_s else ""
    text = (
        f"DeepSeek's API would charge {usd(bill.usd_per_hour)}/hour for this traffic{pace} "
        f"({usd(bill.off_peak_usd_per_hour)} off-peak, {usd(bill.peak_usd_per_hour)} peak; "
        f"prices of {bill.price_date})"
    )
    if usd_per_hour:
        verdict = "the API is cheaper" if bill.usd_per_hour < usd_per_hour else "renting is cheaper"
        if usd_per_hour / error_factor <= bill.usd_per_hour <= usd_per_hour * error_factor:
            verdict = "a tie, within our error"
        text += f": {verdict}. The two bills meet at {number(bill.break_even_requests_s)} requests/s"
    rates = ", ".join(f"{rate} {usd(dollars)}" for rate, dollars in bill.usd_per_hour_by_hit_rate.items())
    return f"{text}.\nThe API's bill by cache hit rate: {rates}."


def evidence_text(evidence: Evidence, run: NearestRun) -> str:
    width = "" if evidence.level == "measured" else " The intervals are wider for it."
    figures = ", ".join(f"{METRIC_LABELS[metric]} {value:,g}" for metric, value in run.measured.items())
    stated = {"concurrency": "concurrency {}, ", "input_tokens": "{} in, ", "output_tokens": "{} out, "}
    load = "".join(text.format(run.scenario[name]) for name, text in stated.items() if name in run.scenario)
    return (
        f"Evidence: {evidence.level}; {evidence.why}.{width}\n"
        f"Nearest published run: {run.series} ({load}{figures}), from {run.source}"
    )
