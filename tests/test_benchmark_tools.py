"""guidellm, evalscope and genai-perf: one run, laid out as each of their writers lays it out."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import dsv41sim
from dsv41sim.errors import InputError
from dsv41sim.readers.benchmarks.runs import read_runs

DATA = Path(__file__).parent / "data" / "benchmarks"
FIELDS = {"input_tokens": 1000, "output_tokens": 200, "arrivals": "closed", "concurrency": 8}
MEASURED = {"tpot_ms": 19, "ttft_ms": 120, "output_tok_s": 400, "input_tok_s": 2000}


def guidellm(strategy, successful=80, incomplete=0):
    means_and_medians = {
        "prompt_token_count": (1000, 900),
        "output_token_count": (200, 180),
        "request_latency": (4, 3.9),
        "request_concurrency": (7.8, 8),
        "time_to_first_token_ms": (300, 120),
        "inter_token_latency_ms": (21, 19),
        "time_per_output_token_ms": (23, 22),
    }
    metrics = {name: {"successful": {"mean": a, "median": b}} for name, (a, b) in means_and_medians.items()}
    metrics["output_tokens_per_second"] = {"successful": {"mean": 380}, "total": {"mean": 400, "median": 9}}
    metrics["request_totals"] = {"successful": successful, "incomplete": incomplete, "errored": 0}
    return {"benchmarks": [{"config": {"strategy": strategy}, "duration": 40, "metrics": metrics}]}


GUIDELLM = guidellm({"type_": "concurrent", "streams": 8})
GUIDELLM_COLUMNS = [
    ("Run Info", "Run Index", "", "0"),
    ("Benchmark", "Strategy", "", "concurrent@8"),
    ("Timings", "Duration", "Sec", "40.0"),
    ("Request Counts", "Successful", "", "80"),
    ("Time to First Token", "Successful ms", "Median", "120.0"),
    ("Time per Output Token", "Successful ms", "Median", "22.0"),
    ("Inter Token Latency", "Successful ms", "Median", "19.0"),
    ("Token Metrics", "Successful Input Tokens", "Mean", "1000.0"),
    ("Token Metrics", "Successful Output Tokens", "Mean", "200.0"),
    ("Token Throughput", "Successful Output Tokens/Sec", "Mean", "380.0"),
    ("Token Throughput", "Incomplete Output Tokens/Sec", "Mean", "20.0"),
]
GUIDELLM_CSV = "".join(",".join(row) + "\n" for row in zip(*GUIDELLM_COLUMNS, strict=True))
GUIDELLM_CONSOLE = """\
|==============|=========|======|=====|==============|===============|
| Benchmark    | Timings | Requests  || Input Tokens | Output Tokens |
| Strategy     | Dur     | Comp | Inc | Comp         | Comp          |
|              | Sec     | Tot  | Tot | Tot          | Tot           |
|--------------|---------|------|-----|--------------|---------------|
| concurrent@8 | 40.0    | 80   | 7   | 80000.0      | 16000.0       |

| Benchmark    | TTFT               || ITL  | TPOT |
| Strategy     | ms                 || ms   | ms   |
|              | Mean        | Mdn   | Mdn  | Mdn  |
| concurrent@8 | 300.0 ± 2.5 | 120.0 | 19.0 | 22.0 |

| Benchmark    | Output Tokens |
| Strategy     | Per Sec       |
|              | Mean          |
| concurrent@8 | 400.0         |
"""
EVALSCOPE = {
    "Test Duration (s)": 40,
    "Concurrency": 8,
    "Request Rate (req/s)": -1,
    "Success Requests": 80,
    "Avg Latency (s)": 4,
    "Avg TTFT (ms)": 300,
    "Avg TPOT (ms)": 21,
    "Avg ITL (ms)": 60,
    "Avg Input Tokens": 1000,
    "Avg Output Tokens": 200,
    "Output Throughput (tok/s)": 400,
}
EVALSCOPE_LOG = "".join(f"│ {label} │ {value:,} │\n" for label, value in EVALSCOPE.items()) + (
    "│ Metric │ 10% │ 50% │\n│ TTFT (ms) │ 90 │ 120 │\n│ ITL (ms) │ 50 │ 57 │\n│ TPOT (ms) │ 18 │ 19 │\n"
)
EVALSCOPE_IN_SECONDS = """\
| Key                               | Value |
| Time taken for tests (s)          |    40 |
| Number of concurrency             |     8 |
| Succeed requests                  |    80 |
| Output token throughput (tok/s)   |   400 |
| Average time to first token (s)   |   0.3 |
| Average input tokens per request  |  1000 |
| Average output tokens per request |   200 |
| Percentiles | TTFT (s) | ITL (s) | TPOT (s) |
|     50%     |   0.12   |  0.057  |  0.019   |
"""
EVALSCOPE_SWEEP = """\
┃Conc. ┃ Rate ┃ Num ┃  RPS ┃  Gen/s ┃ Success┃
│    8 │    - │  80 │ 2.00 │ 400.00 │    100%│
             Per-Request Metrics
┃Conc. ┃ Rate ┃ Metric        ┃  avg ┃  p50┃
│    8 │    - │ TTFT (ms)     │  300 │  120│
│      │      │ TPOT (ms)     │   21 │   19│
│      │      │ Input Tokens  │ 1000 │  900│
│      │      │ Output Tokens │  200 │  180│
"""
GENAI_PERF = {
    "request_throughput": {"unit": "requests/sec", "avg": 2},
    "request_count": {"unit": "count", "avg": 80},
    "request_latency": {"unit": "ms", "avg": 4000},
    "time_to_first_token": {"unit": "ns", "avg": 3e8, "p50": 1.2e8},
    "inter_token_latency": {"unit": "ms", "avg": 21, "p50": 19},
    "output_token_throughput": {"unit": "tokens/sec", "avg": 400},
    "input_sequence_length": {"unit": "tokens", "avg": 1000},
    "output_sequence_length": {"unit": "tokens", "avg": 200},
    "input_config": {"perf_analyzer": {"stimulus": {"concurrency": 8}}},
}
GENAI_PERF_CONSOLE = """\
┃                 Statistic ┃      avg ┃      p99 ┃
│  Time To First Token (ms) │   120.00 │   500.00 │
│      Request Latency (ms) │ 4,000.00 │ 5,000.00 │
│  Inter Token Latency (ms) │    19.00 │    30.00 │
│   Output Token Throughput │    52.00 │    60.00 │
│      Per User (tokens/se… │          │          │
│    Output Sequence Length │   200.00 │   200.00 │
│                  (tokens) │          │          │
│     Input Sequence Length │ 1,000.00 │ 1,000.00 │
│                  (tokens) │          │          │
│   Output Token Throughput │   400.00 │      N/A │
│              (tokens/sec) │          │          │
│ Request Throughput (per … │     2.00 │      N/A │
│     Request Count (count) │    80.00 │      N/A │
"""
FORMATS = {
    "guidellm JSON": json.dumps(GUIDELLM),
    "guidellm YAML": yaml.safe_dump(GUIDELLM),
    "guidellm CSV": GUIDELLM_CSV,
    "guidellm console": GUIDELLM_CONSOLE,
    "evalscope log": EVALSCOPE_LOG,
    "evalscope in seconds": EVALSCOPE_IN_SECONDS,
    "evalscope sweep": EVALSCOPE_SWEEP,
    "genai-perf JSON": json.dumps(GENAI_PERF),
    "genai-perf console": GENAI_PERF_CONSOLE,
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("results") / "result"

    def runs(content, **options):
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
        return read_runs(path, **options)

    return runs


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_run(read, name):
    (run,) = read(FORMATS[name])
    assert (run.fields, run.measured) == (FIELDS, pytest.approx(MEASURED))


@pytest.mark.parametrize("name", [name for name in FORMATS if "YAML" not in name])
def test_joined_results_are_several_runs(read, name):
    runs = read(FORMATS[name] + "\n" + FORMATS[name].replace("19", "38"))
    assert [run.measured["tpot_ms"] for run in runs] == pytest.approx([19, 38])


@pytest.mark.parametrize("name", ["guidellm.json", "evalscope.txt"])
def test_users_files_calibrate(name):
    (run,) = read_runs(DATA / name)
    assert run.fields == FIELDS | {"input_tokens": 1024, "output_tokens": 256}
    assert (run.measured["ttft_ms"], run.measured["tpot_ms"]) == (400, 13.1)
    assert dsv41sim.calibrate(DATA / name, gpu="h200", engine="vllm", tp=8).calibration.runs == 1


@pytest.mark.parametrize(
    ("result", "load"),
    [
        (guidellm({"type_": "synchronous"}), ("closed", 1)),
        (guidellm({"type_": "throughput", "max_concurrency": None}), ("closed", 8)),
        (guidellm({"type_": "throughput", "max_concurrency": 512}, 80, 512), ("closed", 512)),
        (guidellm({"type_": "constant", "rate": 2, "max_concurrency": 512}), ("poisson", 2)),
        (EVALSCOPE | {"Concurrency": -1, "Request Rate (req/s)": 2}, ("poisson", 2)),
        (GENAI_PERF | {"input_config": {"perf_analyzer": {"stimulus": {"request_rate": 2}}}}, ("poisson", 2)),
    ],
)
def test_loads(read, result, load):
    fields = read(result)[0].fields
    assert (fields["arrivals"], fields.get("concurrency") or fields["request_rate"]) == load


def test_evalscopes_medians_are_in_the_file_beside(tmp_path):
    (tmp_path / "benchmark_summary.json").write_text(json.dumps(EVALSCOPE | {"KV Cache Hit Rate (%)": 90}))
    percentiles = [{"Percentiles": "50%", "TTFT (ms)": 120, "TPOT (ms)": 19}]
    (tmp_path / "benchmark_percentile.json").write_text(json.dumps(percentiles))
    (run,) = read_runs(tmp_path / "benchmark_summary.json")
    assert (run.fields, run.measured) == (FIELDS | {"cached_tokens": 900}, MEASURED)


def test_answers_that_were_not_streamed_have_no_ttft(read):
    (run,) = read(EVALSCOPE | {"Avg TTFT (ms)": 4000, "Avg TPOT (ms)": 0})
    assert run.measured.keys() == {"output_tok_s", "input_tok_s"}


def test_an_unknown_build_needs_its_model(read):
    result = GENAI_PERF | {"input_config": {"model_names": ["someone/DeepSeek-V4.1-Flash-Shrunk"]}}
    with pytest.raises(InputError, match="--model"):
        read(result)
    assert read(result, model="deepseek-v4.1-flash")[0].fields["model"] == "deepseek-v4.1-flash"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (guidellm({"type_": "trace"}), "no one load"),
        (guidellm({"type_": "synchronous"}, successful=0), "no successful request"),
        (EVALSCOPE | {"Failed Requests": 20}, "20 of 100 requests failed"),
        (GENAI_PERF_CONSOLE.replace("4,000.00", "4,000.…"), "cut .* short"),
    ],
)
def test_refusals(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


JUNK = st.sampled_from(["", "null", "[]", "{}", "-1", "0", "1e999", "inf", "\n", *'",|│@'])


@given(st.sampled_from(list(FORMATS.values())), st.integers(0, 1000), st.integers(0, 30), JUNK)
def test_a_damaged_result_is_read_or_refused(read, text, place, length, junk):
    place %= len(text)
    with suppress(InputError):
        for run in read(text[:place] + junk + text[place + length :]):
            assert all(0 < value < float("inf") for value in run.measured.values())


def test_no_break_spaces_units_in_cells_and_a_row_of_totals(read):
    assert read(GENAI_PERF_CONSOLE.replace(" ", "\xa0"))[0].measured == MEASURED
    (run,) = read("id,tp,tpot_ms\nlow,4,13.1 ms\nTotal,4,13.1\n")
    assert run.measured == {"tpot_ms": 13.1}


@pytest.mark.parametrize("tool", ["genai_perf", "aiperf"])
def test_the_load_of_a_csv_is_found_around_it(tmp_path, tool):
    path = tmp_path / "deepseek-openai-chat-request_rate2.5" / f"profile_export_{tool}.csv"
    path.parent.mkdir()
    path.write_text(
        "Metric,avg,p50\nRequest Latency (ms),4000,3900\n\nMetric,Value\nRequest Count (count),80\n"
        "Request Throughput (per sec),2\nOutput Token Throughput (tokens/sec),400\n"
    )
    assert read_runs(path)[0].fields == {"arrivals": "poisson", "request_rate": 2.5}
    path.with_suffix(".json").write_text(json.dumps({"input_config": {"loadgen": {"concurrency": 10}}}))
    (run,) = read_runs(path)
    assert (run.fields, run.notes) == ({"arrivals": "closed", "concurrency": 10}, ())
