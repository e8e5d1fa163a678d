"""A month's bill for one deployment, four ways, and which of them are too close to call."""

from dataclasses import dataclass
from math import ceil, floor
from typing import Literal, NamedTuple

import numpy as np

from dsv41sim.planning.candidates import Candidate
from dsv41sim.planning.demand import HourlyDemand
from dsv41sim.planning.fleet_sizes import Size
from dsv41sim.planning.prices import api_serves
from dsv41sim.readers.hourly import DAY_HOURS, WEEK_HOURS
from dsv41sim.readers.traces.trace import Floats
from dsv41sim.spec.prices import api_prices
from dsv41sim.spec.purchase import HOURS_PER_MONTH, Terms

Way = Literal["reserved", "on_demand_above", "api_above", "api"]

TIME_ZONES = range(-11, 13)


@dataclass(frozen=True)
class Bill:
    way: Way
    usd_per_month: float
    gpu_usd_per_month: float
    api_usd_per_month: float
    reserved_gpus: int
    most_gpus: int  # in the busiest hour
    api_share: float  # of the requests
    capacity: list[float]  # the load that its GPUs hold in each hour


@dataclass(frozen=True)
class Purchase:
    gpu: str
    bills: list[Bill]  # those that can be priced
    cheapest: Way | None
    ties: list[Way]  # dearer than the cheapest by less than our error
    error_factor: float  # on the GPUs that a load takes
    curve: str | None  # where the hourly load came from; None if the load lasts all day
    curve_from_trace: bool
    load_field: str
    load: list[float]  # in each hour
    peak_requests_s: float
    answer_tok_s: float | None  # at which clients are taken to be answered, for the API's bill
    reserved_usd_per_gpu_hour: float | None
    on_demand_usd_per_gpu_hour: float | None
    terms: Terms

    def bill(self, way: Way | None) -> Bill | None:
        return next((bill for bill in self.bills if bill.way == way), None)


class _Priced(NamedTuple):
    bill: Bill
    api_usd: Floats  # for each time zone that the users may be in


def purchase(candidate: Candidate, sizes: list[Size], demand: HourlyDemand, terms: Terms) -> Purchase:
    """`sizes` rise to the whole of `candidate`, which holds the peak."""
    deployment, shares = candidate.decoding.deployment, demand.curve.shares
    on_demand_usd = deployment.usd_per_gpu_hour
    reserved_usd = terms.reserved_usd(on_demand_usd)
    none = Size(0, 0.0)
    has_api = terms.api_prices is not None or api_serves(deployment.model)
    api_usd = _api_usd_by_hour(demand, terms)

    def priced(way: Way, base: Size, running: list[Size]) -> _Priced:
        gpus, held = np.array(running).T
        over = np.maximum(shares - held, 0)
        to_api = HOURS_PER_MONTH * (api_usd * over / np.where(shares, shares, 1)).mean(axis=1)
        hourly_usd = base.gpus * (reserved_usd or 0) + (gpus.mean() - base.gpus) * (on_demand_usd or 0)
        parts = round(float(HOURS_PER_MONTH * hourly_usd), 2), round(float(to_api.mean()), 2)
        api_share, capacity = float(over.sum() / shares.sum()), (held * demand.peak_load).tolist()
        bill = Bill(way, round(sum(parts), 2), *parts, base.gpus, int(gpus.max()), api_share, capacity)
        return _Priced(bill, to_api)

    hours, ways = len(shares), []
    if reserved_usd:
        ways.append([priced("reserved", sizes[-1], [sizes[-1]] * hours)])
    if on_demand_usd:
        needed = [next(size for size in [none, *sizes] if size.share >= share - 1e-9) for share in shares]
        bases = [*sizes[::-1], none]
        ways.append([priced("on_demand_above", base, [max(base, n) for n in needed]) for base in bases])
    if reserved_usd and has_api:
        ways.append([priced("api_above", base, [base] * hours) for base in sizes[::-1]])
    if has_api:
        ways.append([priced("api", none, [none] * hours)])
    found = [min(bases, key=_usd) for bases in ways]
    factor = candidate.evidence.factor("output_tok_s")
    best = min(found, key=_usd) if len(found) > 1 else None
    return Purchase(
        gpu=deployment.gpu.name,
        bills=[each.bill for each in found],
        cheapest=best.bill.way if best else None,
        ties=[each.bill.way for each in _distinct(found) if best and _may_beat(each, best, factor)],
        error_factor=factor,
        curve=demand.curve.source,
        curve_from_trace=demand.curve.from_trace,
        load_field=demand.load_field,
        load=(shares * demand.peak_load).tolist(),
        peak_requests_s=demand.peak_requests_s,
        answer_tok_s=demand.answer_tok_s,
        reserved_usd_per_gpu_hour=reserved_usd,
        on_demand_usd_per_gpu_hour=on_demand_usd,
        terms=terms,
    )


def _usd(priced: _Priced) -> float:
    return priced.bill.usd_per_month


def _distinct(found: list[_Priced]) -> list[_Priced]:
    """Without the mixed ways whose best base is the whole fleet."""
    whole = max((each.bill.most_gpus for each in found), default=0)
    return [each for each in found if each.bill.way == "reserved" or each.bill.reserved_gpus < whole]


def _may_beat(other: _Priced, best: _Priced, factor: float) -> bool:
    """An error in the GPUs' speed moves both bills, and so does the time zone."""
    more_gpu_usd = other.bill.gpu_usd_per_month - best.bill.gpu_usd_per_month
    more_api_usd = float((other.api_usd - best.api_usd).min())
    return other is not best and min(more_gpu_usd * factor, more_gpu_usd / factor) + more_api_usd <= 0


def _api_usd_by_hour(demand: HourlyDemand, terms: Terms) -> Floats:
    """For all the demand, as (time zones, hours). DeepSeek's prices double in some hours of UTC."""
    if terms.api_prices:
        return terms.api_prices.usd(*demand.tokens)[None]
    prices, hours = api_prices(), len(demand.curve.shares)
    if hours not in (DAY_HOURS, WEEK_HOURS):
        return prices.average.usd(*demand.tokens)[None]
    at_peak = np.zeros((7, DAY_HOURS))
    at_peak[np.ix_(prices.peak_days, prices.peak_hours_utc)] = 1
    offset = None if demand.curve.from_trace else terms.utc_offset
    zones = TIME_ZONES if offset is None else (floor(offset), ceil(offset))
    share = np.array([np.roll(at_peak.ravel(), zone).reshape(-1, hours).mean(axis=0) for zone in zones])
    return share * prices.peak.usd(*demand.tokens) + (1 - share) * prices.off_peak.usd(*demand.tokens)
