"""Traces with other names, units and dates, or no times."""

import gzip
import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dsv41sim
from dsv41sim import InputError
from dsv41sim.readers.traces.files import read_trace

DATA = Path(__file__).parent / "data" / "traces"
SERVER = {"gpu": "b200", "tp": 4}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("traces") / "trace"

    def write_and_read(text, **options):
        path.write_text(text, encoding="utf-8")
        return read_trace(path, **options)

    return write_and_read


def table(name, times):
    return f"{name};input;output\n" + "".join(f"{time};100;7\n" for time in times)


def records(name, times):
    return "".join(
        json.dumps({name: time, "prompt_tokens": 100, "completion_tokens": 7}) + "\n" for time in times
    )


@pytest.mark.parametrize(
    ("name", "time_unit"),
    [("trace-ms.csv", "ms"), ("trace-epoch-seconds.jsonl", None), ("trace-epoch-us.csv", None)],
)
def test_two_requests_a_second(name, time_unit):
    result = dsv41sim.cache(DATA / name, time_unit=time_unit)
    assert (result.requests - 1) / result.duration_s == 2


@pytest.mark.parametrize("command", [dsv41sim.cache, dsv41sim.simulate, dsv41sim.plan])
def test_every_command_asks_for_a_unit_and_takes_it(command):
    with pytest.raises(InputError, match="--time-unit"):
        command(trace=DATA / "trace-ms.csv")
    with pytest.raises(InputError, match="Unknown time_unit"):
        command(trace=DATA / "trace-ms.csv", time_unit="fortnights")


@pytest.mark.parametrize("form", [table, records])
@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("Arrival Time (ms)", [0, 1500]),
        ("ts_µs", [0, 1_500_000]),
        ("start_ns", [10**9, 25 * 10**8]),
        ("offset [min]", [0, 0.025]),
        ("inter_arrival_ms", [700, 1500]),
        ("created", [1_790_000_000, 1_790_000_001.5]),
        ("time", [1_790_000_000 * 10**9, 17_900_000_015 * 10**8]),
        ("timestamp", [0, 1.5]),
        ("@timestamp", ["2026-11-16T23:59:59Z", "2026-11-17T01:00:00.5+01:00"]),
        ("date", ["11/16/2026 11:59:59 PM", "11/17/2026 12:00:00.5 AM"]),
        ("time", ["16/11/26 23:59:59", "17/11/26 0:00:00.5"]),
        ("time", ["01.02.2026 23:59:59", "02.02.2026 00:00:00,5"]),
        ("time", ["01/02/2026 10:00:00", "01/02/2026 10:00:01.5"]),
        ("time", ["Nov 30, 2026 @ 23:59:59.000", "Dec 1, 2026 @ 00:00:00.500"]),
        ("time", ["Mon, 16 Nov 2026 23:59:59 GMT", "Tue, 17 Nov 2026 02:00:00.5 GMT+0200"]),
        ("time", ["16/Nov/2026:23:59:59 +0000", "17/Nov/2026:00:00:00.5 +0000"]),
        ("time", ["2026/11/16 9:59:59 UTC", "2026/11/16 10:00:00.5 UTC"]),
        ("time", ["9:59:59", "10:00:00.5"]),
    ],
)
def test_times_in_any_unit_or_spelling(read, form, name, times):
    assert read(form(name, times)).arrival_s.tolist() == pytest.approx([0, 1.5])


@pytest.mark.parametrize("form", [table, records])
@pytest.mark.parametrize(
    ("name", "times", "message", "options", "gap_s"),
    [
        ("timestamp", [0, 500], "--time-unit", {"time_unit": "MS"}, 0.5),
        ("arrival", [0.25, 500.25], "--time-unit", {"time_unit": "seconds"}, 500),
        ("time", [46_342.76184, 46_342.88684], "--time-unit", {"time_unit": "days"}, 10_800),
        ("time", [5e13, 5e13 + 1e9], "--time-unit", {"time_unit": "ns"}, 1),
        ("time", ["01/02/2026 10:00", "02/02/2026 10:00"], "--date-order", {"date_order": "dmy"}, 86_400),
        ("time", ["01/02/2026 10:00", "01/03/2026 10:00"], "--date-order", {"date_order": "mdy"}, 86_400),
    ],
)
def test_what_cannot_be_told_is_asked_for(read, form, name, times, message, options, gap_s):
    with pytest.raises(InputError, match=message):
        read(form(name, times))
    assert read(form(name, times), **options).duration_s == pytest.approx(gap_s)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table("time", ["13/01/2026 10:00", "01/14/2026 10:00"]), "line 3: .* one order"),
        (table("time", ["23:59:59", "00:00:01"]), "line 3: .*next day"),
        (table("time", ["17:03.9", "17:04.4"]), "line 2: a time"),
        (table("time", ["2026-11-16", "2026-11-16"]), "no time of day"),
        (table("time", ["1 Nov 2026 1:59:00 PDT", "1 Nov 2026 1:01:00 PST"]), "PDT and PST"),
        (table("time", ["1.79E+12", "1.79E+12"]), "rounded"),
        (table("time", [0, 1_790_000_000]), "no real time"),
        (table("time_ms", ["1,500", "2,000"]), "line 2: a time"),
        (table("time", ["about 0", 1, 2]), "line 2: a time"),
        ("time,input,output,input\n0,1,2,3\n", "two columns named 'input'"),
        ("time,input,output,cached\n0,9,2,9\n1,9,2,10\n", "line 3: 10 cached tokens are more"),
        ('{"input": 9, "output": 2, "cached_tokens": 10}', "line 1: 10 cached tokens are more"),
        (records("time", [0]) + records("other", [1]), "request 2: its time is missing"),
        (records("timestamp", [0, 0.5]).replace("prompt_tokens", "input_length"), "--time-unit"),
        ("when,input,answer\n0,1,2\n", "Its columns are when, input, answer"),
    ],
)
def test_doubtful_traces_are_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_spreadsheets_minutes_are_not_bursts(read):
    trace = read(table("time", ["11/16/2026 18:17"] * 3 + ["11/16/2026 18:18"] * 2))
    assert trace.arrival_s.tolist() == [0, 20, 40, 60, 90]


def test_a_date_beside_a_time_and_a_row_of_totals(read):
    text = "Date,Time,ISL,OSL\n2026-11-16,23:59:59,100,7\n2026-11-17,00:00:01,200,8\nTotal,,300,15\n"
    assert read(text).arrival_s.tolist() == [0, 2]


@pytest.mark.parametrize("indent", [None, 1])
def test_an_apis_usage_records(read, indent):
    def call(created, details):
        usage = {"prompt_tokens": 100, "completion_tokens": 7, "prompt_tokens_details": details}
        return {"id": "x", "created": created, "prompt": "hello", "usage": usage}

    calls = [call(1_790_000_000, None), call(1_790_000_002, {"cached_tokens": 64})]
    trace = read(json.dumps({"data": calls}, indent=indent))
    assert (trace.arrival_s.tolist(), trace.cached_tokens.tolist()) == ([0, 2], [0, 64])
    assert "Ignored in the trace: id, prompt." in trace.notes


def test_a_cached_column_gives_hits():
    path = DATA / "trace-cached-column.csv"
    result = dsv41sim.cache(path)
    assert result.hit_rate == pytest.approx(0.9, abs=0.001)
    assert "90" in str(result)
    assert dsv41sim.simulate(path, **SERVER).hit_rate == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("command", [dsv41sim.cache, dsv41sim.simulate])
def test_answers_name_ignored_columns(read, command):
    trace = read("time,input,output,kv_reused\n0,100,7,90\n")
    assert "kv_reused" in str(command(trace, **SERVER))


@pytest.mark.parametrize("name", ["trace-no-times.jsonl", "trace-lengths-only.csv"])
def test_a_trace_without_times_plays_in_order_at_the_given_load(name):
    lengths = read_trace(DATA / name).input_tokens.tolist()
    for load in ({"concurrency": 1}, {"request_rate": 2}):
        assert dsv41sim.simulate(DATA / name, **SERVER, **load).to_frame()["input_tokens"].tolist() == lengths
    assert dsv41sim.cache(DATA / name, request_rate=2).duration_s == pytest.approx(len(lengths) / 2)
    for command in (dsv41sim.simulate, dsv41sim.plan):
        with pytest.raises(InputError, match="--request-rate or --concurrency"):
            command(trace=DATA / name)
    with pytest.raises(InputError, match="no times to scale"):
        dsv41sim.simulate(DATA / name, rate_scale=2)


def test_cache_gives_no_lifetimes_without_times():
    result = dsv41sim.cache(DATA / "trace-no-times.jsonl")
    assert (result.hit_tokens, result.duration_s, result.lifetime_curve) == (1024, None, [])
    assert "--request-rate" in str(result)
    assert len(result.charts()) == 1


@pytest.mark.parametrize("start", [b"", b"time,input,output\n0,1,1\n", b"[\n"])
@pytest.mark.parametrize(("mebibytes", "message"), [(8, "blank lines"), (1000, "250 times its size")])
def test_a_gzip_of_blank_lines_is_refused(tmp_path, start, mebibytes, message):
    (tmp_path / "t.gz").write_bytes(gzip.compress(start) + gzip.compress(b"\n" * 2**20) * mebibytes)
    with pytest.raises(InputError, match=message):
        read_trace(tmp_path / "t.gz")


DATE_FORMS = {
    "%Y-%m-%dT%H:%M:%S.%f%z": None,
    "%d %B %Y %H:%M:%S.%f": None,
    "%a %b %d %I:%M:%S.%f %p %Y": None,
    "%d.%m.%Y %H:%M:%S,%f": None,
    "%m/%d/%y %I:%M:%S.%f %p": "mdy",
    "%d/%m/%Y %H:%M:%S.%f": "dmy",
}
STARTS = st.datetimes(datetime(2020, 1, 1), datetime(2035, 1, 1), timezones=st.just(UTC))
OFFSETS_MS = st.lists(st.integers(0, 4 * 10**8), min_size=1, max_size=8).map(sorted)


@given(STARTS, OFFSETS_MS, st.sampled_from(list(DATE_FORMS)), st.sampled_from([table, records]))
def test_dates_read_back_or_their_order_is_asked_for(read, start, offsets_ms, spelling, form):
    text = form("time", [(start + timedelta(milliseconds=ms)).strftime(spelling) for ms in offsets_ms])
    expected = pytest.approx([(ms - offsets_ms[0]) / 1e3 for ms in offsets_ms], abs=1e-5)
    assert read(text, date_order=DATE_FORMS[spelling]).arrival_s.tolist() == expected
    with suppress(InputError):
        assert read(text).arrival_s.tolist() == expected


@given(STARTS, OFFSETS_MS, st.sampled_from([1, 10**3, 10**6, 10**9]), st.sampled_from([table, records]))
def test_epoch_times_show_their_unit(read, start, offsets_ms, per_second, form):
    text = form("timestamp", [(start.timestamp() + ms / 1e3) * per_second for ms in offsets_ms])
    assert read(text).duration_s == pytest.approx((offsets_ms[-1] - offsets_ms[0]) / 1e3, abs=1e-5)


SAMPLES = [path.read_text()[:300].rpartition("\n")[0] for path in sorted(DATA.iterdir())]
SAMPLES += [
    form("time", ["11/16/2026 6:17:03 PM", "17 Nov 2026 1:02:03 +01:00"]) for form in (table, records)
]
JUNK = st.sampled_from(["", "null", "[]", "{}", "-", "1e999", "9" * 30, "\0", "\n", *'",;:/.{}[]'])


@given(st.sampled_from(SAMPLES), st.integers(0, 300), st.integers(0, 12), JUNK)
def test_a_damaged_trace_is_read_or_refused(read, text, place, length, junk):
    place %= len(text)
    with suppress(InputError):
        trace = read(text[:place] + junk + text[place + length :])
        assert trace.duration_s >= 0
        assert (trace.cached_tokens <= trace.input_tokens).all()


def test_of_two_time_columns_the_arrival_is_read(read):
    assert read("time,input,output,created\n0,9,2,5\n2,9,2,99\n").duration_s == 2
    assert read("arrival_s,input,output,time\n0,9,2,5\n2,9,2,99\n").duration_s == 2


@pytest.mark.parametrize("form", [table, records])
@pytest.mark.parametrize("name", ["time_s", "Time (s)", "arrival_s", "TIMESTAMP_S", "arrivalTimeS"])
def test_a_name_that_ends_in_seconds_is_no_plural(read, form, name):
    trace = read(form(name, range(0, 20_000, 500)))
    assert (trace.duration_s, trace.notes) == (19_500, ())


@pytest.mark.parametrize(
    "text",
    [
        table("timestamps", [0, 500]),
        table("time", range(0, 20_000, 500)),
        table("timestamp", [2.5 * i for i in range(5000)]),
        records("timestamp", range(40)).replace("prompt_tokens", "input_length"),
    ],
    ids=["plural", "slow seconds", "busy milliseconds", "fast milliseconds"],
)
def test_a_unit_is_asked_for_where_the_other_is_as_likely(read, text):
    with pytest.raises(InputError, match="--time-unit"):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        table("request_time", [3.2, 1.5, 2.9, 0.7]),
        "time_ms,created,input,output\n" + "".join(f"{900 - i},{1_790_000_000 + i},9,9\n" for i in range(4)),
    ],
)
def test_latencies_are_not_taken_for_arrivals(read, text):
    with pytest.raises(InputError, match="how long each request took"):
        read(text)


def as_table(row):
    return f"{';'.join(row)}\n{';'.join(map(str, row.values()))}\n"


CACHE_USE = {"cache_creation_input_tokens": 500, "cache_read_input_tokens": 3000}


@pytest.mark.parametrize("form", [as_table, json.dumps])
@pytest.mark.parametrize(
    ("row", "lengths"),
    [
        ({"input_tokens": 4, "output_tokens": 7, **CACHE_USE}, (3504, 3000, 7)),
        ({"prompt_tokens": 3504, "completion_tokens": 7, **CACHE_USE}, (3504, 3000, 7)),
        ({"promptTokenCount": 9, "candidatesTokenCount": 7, "thoughtsTokenCount": 100}, (9, 0, 107)),
        ({"metrics.input_sequence_length.value": 9, "metrics.output_sequence_length.value": 7}, (9, 0, 7)),
    ],
)
def test_lengths_as_each_api_counts_them(read, form, row, lengths):
    trace = read(form(row))
    assert (trace.input_tokens[0], trace.cached_tokens[0], trace.output_tokens[0]) == lengths


@pytest.mark.parametrize("form", [as_table, json.dumps])
def test_a_bills_sums_are_not_requests(read, form):
    with pytest.raises(InputError, match="sum of requests"):
        read(form({"num_model_requests": 50, "input_tokens": 100_000, "output_tokens": 9000}))


def test_block_ids_in_a_table(read):
    text = 'time,input,output,hash_ids\n0,1024,9,"[1, 2]"\n1,1536,9,1 2 3\n2,9,9,\n'
    assert dsv41sim.cache(read(text)).hit_tokens == 1024
    assert dsv41sim.cache(read(text, block_size=16)).hit_tokens == 32
    with pytest.raises(InputError, match="line 3: hash_ids must be"):
        read(text.replace("1 2 3", "1 b 3"))


def test_chinese_dates(read):
    assert read(table("time", ["2026年1月2日 23:59:59", "2026年1月3日 0:00:01"])).duration_s == 2
