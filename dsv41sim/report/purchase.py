"""A purchase in words, tables and pictures: the bills, the day's load, the machines and their failure."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from dsv41sim.planning.bills import Bill, Purchase, Way
from dsv41sim.planning.fleet import Node
from dsv41sim.planning.headroom import Headroom
from dsv41sim.planning.prices import FIRST_TOKEN_S, PROMPT_TOK_S
from dsv41sim.planning.spares import Failover
from dsv41sim.readers.hourly import DAY_HOURS
from dsv41sim.report.charts import Bars, Chart, Lines, Series
from dsv41sim.report.page import Section
from dsv41sim.report.serving import counted
from dsv41sim.report.view import Block, Table, number, percent, usd
from dsv41sim.spec.prices import api_prices

WAYS: dict[Way, str] = {
    "reserved": "Reserved for the peak",
    "on_demand_above": "Base + on-demand",
    "api_above": "Base + API",
    "api": "API alone",
}
_CAPACITIES = {"on_demand_above": "base + on-demand", "api_above": "base below the API"}
_UNITS = {"users": "users", "concurrency": "requests in flight", "request_rate": "requests/s"}


def monthly(dollars: float) -> str:
    return f"${dollars:,.0f}" if dollars >= 100 else usd(dollars)


def recommendation(purchase: Purchase) -> str:
    """Empty where there is nothing to compare."""
    if (best := purchase.bill(purchase.cheapest)) is None:
        return ""
    ties = [bill for bill in purchase.bills if bill.way in purchase.ties]
    ways = "; or ".join(
        f"{_action(bill, purchase.gpu)}, for {monthly(bill.usd_per_month)} a month" for bill in [best, *ties]
    )
    return f"{'A tie, within our error' if ties else 'Best buy'}: {ways}."


def _action(bill: Bill, gpu: str) -> str:
    base, more = f"{bill.reserved_gpus} x {gpu}", bill.most_gpus - bill.reserved_gpus
    if bill.way == "api":
        return "call the API"
    if bill.api_share:
        return f"reserve {base} and send {percent(bill.api_share)} of requests to the API"
    if not bill.reserved_gpus:
        return f"rent up to {more} x {gpu} on demand"
    return f"reserve {base} and rent up to {more} more on demand" if more else f"reserve {base}"


def brief(purchase: Purchase) -> str:
    """For one screen. Reserving the peak is what the plan itself says, so that is not repeated."""
    terms, api = purchase.terms, purchase.bill("api")
    if purchase.curve or terms.reserved_price:
        shown = purchase.cheapest, *purchase.ties
        rest = [f"{WAYS[b.way]}: {monthly(b.usd_per_month)}." for b in purchase.bills if b.way not in shown]
        return " ".join(
            [recommendation(purchase), *rest, _peak_text(purchase), _missing_price_text(purchase)]
        )
    if api is None or "api" in (purchase.cheapest, *purchase.ties):
        return recommendation(purchase) if api else ""
    prices = "your prices" if terms.api_prices else f"its prices of {api_prices().date}"
    return f"DeepSeek's API would charge {monthly(api.usd_per_month)} a month, at {prices}."


def summary(purchase: Purchase) -> list[Block]:
    """The table is shown only where the ways can differ by more than who serves."""
    terms, api = purchase.terms, purchase.bill("api")
    if purchase.curve or terms.reserved_price:
        notes = [_peak_text(purchase), _missing_price_text(purchase), _api_note(purchase)]
        return [recommendation(purchase), bills_table(purchase), "\n".join(filter(None, notes))]
    text = recommendation(purchase)
    if api and "api" not in (purchase.cheapest, *purchase.ties):
        text += f" The API would charge {monthly(api.usd_per_month)} a month."
    return [f"{text} {_api_note(purchase)}".strip()]


def _api_note(purchase: Purchase) -> str:
    if not purchase.bill("api"):
        return ""
    prices = "your prices" if purchase.terms.api_prices else f"DeepSeek's prices of {api_prices().date}"
    pace = f", answering at {purchase.answer_tok_s:,.4g} tokens/s" if purchase.answer_tok_s else ""
    return f"The API is at {prices}{pace}."


def bills_table(purchase: Purchase) -> Table:
    def row(way: Way) -> list[str]:
        if (bill := purchase.bill(way)) is None:
            return [WAYS[way], "-", "-", "-", "no price"]
        gpus = f"{bill.reserved_gpus} to {bill.most_gpus}"
        is_best = way == purchase.cheapest
        return [
            WAYS[way],
            monthly(bill.usd_per_month),
            gpus if bill.most_gpus > bill.reserved_gpus else str(bill.most_gpus),
            percent(bill.api_share),
            "tie" if way in purchase.ties or (is_best and purchase.ties) else "best" if is_best else "",
        ]

    return Table(["How to buy", "Per month", "GPUs", "To the API", ""], [row(way) for way in WAYS])


def _peak_text(purchase: Purchase) -> str:
    unit, peak, mean = _UNITS[purchase.load_field], max(purchase.load), float(np.mean(purchase.load))
    if purchase.curve is None:
        return "The given load lasts all day; hourly gives it a curve."
    if purchase.curve_from_trace:
        return (
            f"The {len(purchase.load)} hours of {purchase.curve} are taken to repeat: "
            f"{number(mean)} {unit} on average, and {number(peak)} in the busiest."
        )
    return f"{peak:,g} {unit} is the peak of {purchase.curve}, whose mean is {mean / peak:.0%} of that."


def _missing_price_text(purchase: Purchase) -> str:
    if purchase.terms.reserved_price or not purchase.on_demand_usd_per_gpu_hour:
        return ""
    return "No reserved price is known, so reserving saves nothing here: give yours with reserved_price."


def failover_text(failover: Failover) -> str:
    text = (
        f"With {counted(len(failover.nodes), 'node')} failing midway, the limits still held overall: "
        f"{counted(failover.interrupted_requests, 'request')} started again, and the longest wait for a "
        f"first token was {number(failover.worst_ttft_ms / 1e3)} s."
    )
    lapse = f" New requests missed the limits for {number(failover.recovery_s)} s."
    return text + lapse if failover.recovery_s else text


def nodes_table(nodes: Sequence[Node]) -> Table:
    def row(node: Node) -> tuple[str, ...]:
        runs = ", ".join(
            counted(count, "replica" if role == "both" else f"{role} replica")
            for role, count in node.replicas.items()
        )
        ram = f"{node.needed_host_gb:,.0f}" + (f" of {node.host_gb:,.0f}" if node.host_gb else "")
        return f"{node.gpus} x {node.gpu}", runs, str(node.gpus - node.used_gpus), ram

    rows = [[count, *cells] for cells, count in Counter(map(row, nodes)).items()]
    return Table(["Count", "Machine", "Each runs", "Idle GPUs", "RAM needed, GiB"], rows)


def load_chart(purchase: Purchase, headroom: Headroom | None) -> Chart:
    hours = len(purchase.load)
    in_days = hours > 3 * DAY_HOURS
    edges = np.repeat(np.arange(hours + 1), 2)[1:-1] / (DAY_HOURS if in_days else 1)

    def steps(label: str, values: Sequence[float], filled: bool = False) -> Series:
        return Series(label, edges, np.repeat(values, 2), filled=filled)

    series = [steps("load", purchase.load, filled=True)]
    series.append(steps("reserved for the peak", [max(purchase.load)] * hours))
    for bill in purchase.bills:
        if bill.way in _CAPACITIES and min(bill.capacity) < max(purchase.load):
            series.append(steps(_CAPACITIES[bill.way], bill.capacity))
    if headroom and headroom.gives_way:
        most = max(purchase.load) * (1 + headroom.more_load)
        series.append(Series("headroom", [0, edges[-1]], [most, most], guide=True))
    start = "the trace's start" if purchase.curve_from_trace else "Monday" if in_days else "midnight"
    x_label, unit = f"{'Days' if in_days else 'Hours'} from {start}", _UNITS[purchase.load_field]
    return Lines("Load against capacity", x_label, unit.capitalize(), series, height_in=3.4)


def charts(purchase: Purchase, headroom: Headroom | None) -> list[Chart]:
    return [load_chart(purchase, headroom), *_bills_charts(purchase)]


def _bills_charts(purchase: Purchase) -> list[Chart]:
    bills = {WAYS[bill.way]: bill.usd_per_month for bill in purchase.bills}
    return [Bars("The monthly bill", "USD", bills)] if len(bills) > 1 else []


def figures(purchase: Purchase) -> dict[str, str]:
    """For the top of a page."""
    best, api = purchase.bill(purchase.cheapest), purchase.bill("api")
    shown = {"Per month": best, "The API alone": None if api is best else api}
    return {label: monthly(bill.usd_per_month) for label, bill in shown.items() if bill}


def failover_chart(failover: Failover) -> Chart:
    series = [
        Series("requests within all limits", failover.time_s, [100 * s for s in failover.share_within]),
        Series("the failure", [0, 0], [0, 100], guide=True),
    ]
    return Lines("A failure midway", "Seconds from the failure", "% of requests", series, height_in=2.8)


def bill_sections(purchase: Purchase, headroom: Headroom | None, headroom_text: str) -> list[Section]:
    tie = (
        f"The GPUs that a load takes may be {purchase.error_factor:.2f} times more or fewer than predicted "
        "(an 80% interval). Bills that could change places within that are called a tie."
    )
    bills: list[Block] = [bills_table(purchase), _missing_price_text(purchase), tie]
    return [
        Section("Four ways to buy", bills, _bills_charts(purchase)),
        Section("Load and headroom", [_peak_text(purchase), headroom_text], [load_chart(purchase, headroom)]),
    ]


def machine_sections(nodes: Sequence[Node], failover: Failover | None) -> list[Section]:
    if failover is None:
        return [Section("The machines", [nodes_table(nodes), "None is spare: see spare_nodes."])]
    checks = [[check.requirement, percent(check.share)] for check in failover.checks]
    blocks: list[Block] = [failover_text(failover), Table(["Limit", "Met, failure included"], checks)]
    return [
        Section("The machines", [nodes_table(nodes), "Spares are among these, and serve with the rest."]),
        Section("When a node fails", blocks, [failover_chart(failover)]),
    ]


def ram_lines(nodes: Sequence[Node], given_gb: float | None) -> list[str]:
    if given_gb or not nodes[0].host_gb:
        return []
    return ["The machines' RAM is what is usual with this GPU. Check it against the offer, or give host_gb."]


def assumption_lines(purchase: Purchase) -> list[str]:
    terms, lines = purchase.terms, []
    if terms.reserved_price and purchase.reserved_usd_per_gpu_hour:
        price = usd(purchase.reserved_usd_per_gpu_hour)
        lines.append(f"A reserved GPU costs {price} an hour, as was given for this run.")
    if purchase.curve:
        lines.append(
            "The smallest and the whole fleet were replayed, and the capacity of others lies between them. "
            "On-demand machines are taken to be there when wanted, warm, and billed by the hour."
        )
    if purchase.bill("api"):
        lines.append(_api_price_text(purchase))
    if purchase.bill("api") and purchase.answer_tok_s:
        lines.append(
            f"The API's bill is for {number(purchase.peak_requests_s)} requests/s at the peak: what users "
            f"send if it reads {PROMPT_TOK_S:,} new tokens/s after {FIRST_TOKEN_S:g} s and writes "
            f"{purchase.answer_tok_s:,.4g}. That is no measurement; a quicker API gets more requests."
        )
    if terms.spare_nodes:
        lines.append(
            "Spares are paid for whenever GPUs run. The router sees a failure at once, and clients retry. "
            "The limits are judged over the hour from a failure, or over a whole trace, with no margin."
        )
    return lines


def _api_price_text(purchase: Purchase) -> str:
    preset, own = api_prices(), purchase.terms.api_prices
    price = own or preset.peak
    text = (
        f"Per million tokens the API charges ${price.cache_hit:g} for cached input, ${price.cache_miss:g} "
        f"for other input and ${price.output:g} for output"
    )
    cache = "Its cache is taken to keep every prefix, and it has no rate limit."
    if own:
        return f"{text}, as was given for this run. {cache}"
    clock = "The bill is the mean over time zones; utc_offset gives yours."
    if purchase.curve is None or purchase.curve_from_trace:
        clock = "The load is spread evenly over them."
    elif purchase.terms.utc_offset is not None:
        clock = f"The curve's clock is UTC{purchase.terms.utc_offset:+g}."
    return (
        f"{text} in its peak hours, and {preset.off_peak.output / price.output:.0%} of that in the others "
        f"(DeepSeek's prices of {preset.date}, from {preset.source}). {clock} {cache}"
    )
