from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dsv41sim
from dsv41sim.planning.bills import purchase
from dsv41sim.planning.demand import HourlyCurve, HourlyDemand
from dsv41sim.planning.fleet_sizes import Size
from dsv41sim.readers.config import load_model
from dsv41sim.readers.hourly import read_hourly
from dsv41sim.spec.prices import api_prices
from dsv41sim.spec.purchase import Terms

SMALL = {"gpu": "b200", "engine": "vllm", "pools": "one", "top": 1, "tp": 2, "draft_tokens": 0}
SIZES = [Size(8, 0.25), Size(16, 0.5), Size(24, 0.75), Size(32, 1.0)]
SIX_BUSY_HOURS = [1] * 6 + [0.25] * 18


def bought(shares, millions=100, factor=1.2, **terms):
    """GPUs at $2 an hour, for so many million output tokens in a peak hour."""
    deployment = SimpleNamespace(usd_per_gpu_hour=2.0, model=load_model(), gpu=SimpleNamespace(name="g"))
    evidence = SimpleNamespace(factor=lambda _: factor)
    candidate = SimpleNamespace(decoding=SimpleNamespace(deployment=deployment), evidence=evidence)
    shares = np.array(shares, float)
    tokens = 0 * shares, 0 * shares, 1e6 * millions * shares
    demand = HourlyDemand(HourlyCurve("a curve", shares), "request_rate", 10, 10, None, tokens)
    return purchase(candidate, SIZES, demand, Terms.parse(terms))


def test_the_four_bills_by_hand():
    found = bought(SIX_BUSY_HOURS, reserved_price="50%", api_prices="0,0,1")
    hourly = {bill.way: (bill.usd_per_month / 730, bill.reserved_gpus) for bill in found.bills}
    assert hourly == {
        "reserved": (32, 32),
        "on_demand_above": (8 + 24 * 2 / 4, 8),
        "api_above": (8 + 75 / 4, 8),
        "api": (100 * (6 + 18 / 4) / 24, 0),
    }
    assert (found.cheapest, found.ties) == ("on_demand_above", [])


@pytest.mark.parametrize(
    ("millions", "cheapest", "ties"),
    [(50, "api", []), (60, "api", ["reserved"]), (70, "reserved", ["api"]), (80, "reserved", [])],
)
def test_a_difference_inside_our_error_is_a_tie(millions, cheapest, ties):
    found = bought([1] * 24, millions, api_prices="0,0,1")  # the GPUs cost $64 an hour
    assert found.cheapest == cheapest
    assert [way for way in found.ties if way != "api_above"] == ties


def test_the_apis_peak_hours_follow_the_clock():
    prices, at_three = api_prices(), [hour == 3 for hour in range(24)]

    def usd_per_million(**terms):
        return bought(at_three, **terms).bill("api").usd_per_month / (100 * 730 / 24)

    in_utc = (5 * prices.peak.output + 2 * prices.off_peak.output) / 7
    assert usd_per_million(utc_offset=0) == pytest.approx(in_utc, rel=1e-4)
    assert usd_per_million(utc_offset=-5) == pytest.approx(in_utc, rel=1e-4)  # 08:00 UTC
    assert usd_per_million(utc_offset=5) == pytest.approx(prices.off_peak.output, rel=1e-4)
    assert usd_per_million() == pytest.approx(prices.average.output, rel=1e-4)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.floats(0, 1), min_size=23, max_size=23), st.integers(1, 100), st.floats(1, 500))
def test_every_way_serves_every_hour_and_no_mix_costs_more_than_the_peak(shares, percent, millions):
    found = bought([1, *shares], millions, reserved_price=f"{percent}%")
    whole, on_demand, with_api, api = found.bills
    assert max(on_demand.usd_per_month, with_api.usd_per_month) <= whole.usd_per_month
    assert (np.array(on_demand.capacity) >= np.array(found.load) - 1e-6).all()
    assert with_api.api_usd_per_month <= api.usd_per_month and api.api_share == 1


def test_the_same_users_get_the_same_api_bill_on_any_gpu():
    users = {"engine": "vllm", "pools": "one", "top": 1, "tp": 8, "draft_tokens": 0, "users": 16}
    quick, slow = (dsv41sim.plan(gpu=gpu, **users) for gpu in ("h100", "h20"))
    assert quick.options[0].tpot_ms != slow.options[0].tpot_ms
    assert quick.api.usd_per_hour == slow.api.usd_per_hour
    assert quick.purchase.bill("api") == slow.purchase.bill("api")
    assert quick.purchase.bill("api").usd_per_month == pytest.approx(730 * quick.api.usd_per_hour, abs=0.01)
    assert [bill.way for bill in slow.purchase.bills] == ["api"]  # no price is known, and none is made up
    first, second = (dsv41sim.estimate(gpu=gpu, tp=8, concurrency=16).api for gpu in ("h100", "h20"))
    assert first.usd_per_hour == second.usd_per_hour


def test_the_given_load_is_the_peak_and_quiet_hours_take_fewer_gpus():
    plan = dsv41sim.plan(**SMALL, request_rate=80, max_tpot_ms=30, hourly=SIX_BUSY_HOURS)
    found, text = plan.purchase, str(plan)
    assert max(found.load) == 80 and "80 requests/s is the peak" in text
    assert "No reserved price is known" in text
    assert found.bill("reserved").usd_per_month == plan.options[0].usd_per_month
    base = found.bill("on_demand_above").reserved_gpus
    assert base < plan.options[0].n_gpus
    assert dsv41sim.simulate(
        scenario=plan.options[0].pools[0], n_gpus=base, request_rate=20, max_tpot_ms=30
    ).ok


def test_a_workload_brings_its_curve(tmp_path):
    path = tmp_path / "office.yaml"
    path.write_text(f"input_tokens: 500\noutput_tokens: 50\nrequest_rate: 4\nhourly: {SIX_BUSY_HOURS}\n")
    assert dsv41sim.plan(**SMALL, workload=str(path)).purchase.load == [4] * 6 + [1] * 18


def test_a_trace_brings_its_hours_and_is_billed_by_its_own_tokens(tmp_path):
    times = [*np.linspace(0, 3599, 300), *np.linspace(3601, 7200, 100)]
    rows = "".join(f"{time:.1f},1000,{10 if time < 3600 else 90}\n" for time in times)
    (path := tmp_path / "trace.csv").write_text("arrival_s,input_tokens,output_tokens\n" + rows)
    found = dsv41sim.plan(**SMALL, trace=path, api_prices=(0, 100, 1000)).purchase
    assert found.load == pytest.approx([300 / 3600, 100 / 3600])
    two_hours_usd = (400 * 1000 * 100 + (300 * 10 + 100 * 90) * 1000) / 1e6
    assert found.bill("api").usd_per_month == pytest.approx(two_hours_usd * 730 / 2)


@pytest.mark.parametrize("header", ["hour,load", "Hour;Load", "Traffic in May\n\nHOUR\tLOAD"])
def test_a_curve_reads_the_same_however_it_is_saved(tmp_path, header):
    loads, separator = list(range(1, 25)), header[-5]
    rows = "".join(f"{hour:02}:00{separator}{load}\n" for hour, load in enumerate(loads))
    (path := tmp_path / "day.csv").write_text(f"{header}\n{rows}\n")
    assert read_hourly(path)[1] == read_hourly(", ".join(map(str, loads)))[1] == [n / 24 for n in loads]


def test_hours_out_of_order_are_refused(tmp_path):
    (path := tmp_path / "day.csv").write_text(
        "hour,load\n" + "".join(f"{(h + 6) % 24},1\n" for h in range(24))
    )
    with pytest.raises(dsv41sim.InputError, match="where 0 is due"):
        read_hourly(path)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"hourly": "1,2,3"}, "has 3 hours"),
        ({"hourly": "950,1.200," * 12}, "thousands point"),
        ({"hourly": "dayly"}, "no curve or file"),
        ({"hourly": [0] * 24}, "0 in every hour"),
        ({"hourly": [-1] + [1] * 23}, "0 or more"),
        ({"utc_offset": 30}, "utc_offset"),
        ({"reserved_price": "150%"}, "reserved_price"),
        ({"reserved_price": 2, "gpu": "h200,b200"}, "one kind of GPU"),
        ({"reserved_price": 70, "gpu": "b200"}, "above the on-demand price"),
        ({"reserved_price": "70%", "gpu": "h20"}, "no on-demand price"),
        ({"api_prices": "0.3,1.2"}, "cached input, other input and output"),
    ],
)
def test_bad_terms_are_refused(fields, message):
    with pytest.raises(dsv41sim.InputError, match=message):
        dsv41sim.plan(**fields)


def test_estimate_calls_a_close_bill_a_tie():
    load = {"gpu": "b200", "tp": 4, "request_rate": 10}
    even_usd = dsv41sim.estimate(**load).api.usd_per_hour / 4
    for times, verdict in {0.2: "renting is cheaper", 0.95: "a tie", 5: "the API is cheaper"}.items():
        assert verdict in str(dsv41sim.estimate(**load, usd_per_gpu_hour=times * even_usd))


def test_a_shortlisted_gpu_with_no_option_is_named():
    plan = dsv41sim.plan(gpu="h100,b200", engine="vllm", pools="one", max_gpus=2, top=2, concurrency=4)
    assert plan.notes == ["No option held on h100 within 2 GPUs."]
