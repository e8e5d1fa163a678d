import json

import pytest

from dsv41sim.errors import InputError
from dsv41sim.readers.benchmarks.runs import read_runs

RESULT = {
    "backend": "openai",
    "request_rate": "inf",
    "max_concurrency": 8,
    "completed": 80,
    "duration": 40.0,
    "total_input_tokens": 80_000,
    "total_output_tokens": 16_000,
    "output_throughput": 400.0,
    "median_ttft_ms": 120.0,
    "mean_ttft_ms": 300.0,
    "median_tpot_ms": 19.0,
    "mean_e2el_ms": 4000.0,
}
FIELDS = {"input_tokens": 1000, "output_tokens": 200, "arrivals": "closed", "concurrency": 8}
MEASURED = {"tpot_ms": 19.0, "ttft_ms": 120.0, "output_tok_s": 400.0, "input_tok_s": 2000.0}
CONSOLE = """\
100%|##########| 80/80
============ Serving Benchmark Result ============
Successful requests:                     80
Maximum request concurrency:             8
Benchmark duration (s):                  40.00
Total input tokens:                      80000
Total generated tokens:                  16000
Output token throughput (tok/s):         400.00
Peak output token throughput (tok/s):    900.00
Mean TTFT (ms):                          300.00
Median TTFT (ms):                        120.00
Median TPOT (ms):                        19.00
==================================================
"""
AIPERF = """\
Metric,avg,p50
Input Sequence Length (tokens),1000.00,1000.00
Output Sequence Length (tokens),200.00,200.00
Inter Token Latency (ms),21.00,19.00
Request Latency (ms),4000.00,3900.00
Time to First Token (ms),300.00,120.00

Metric,Value
Output Token Throughput (tokens/sec),400.00
Request Count,80.00
Request Throughput (requests/sec),2.00
"""
TABLE = """\
Input Tokens;output_tokens;arrivals;concurrency;gpu;tpot_ms;ttft_ms;output_tok_s;input_tok_s;remark
1k;200;closed;8;;19,0;120;400;2000;first try
"""


@pytest.fixture
def read(tmp_path):
    def runs(content):
        path = tmp_path / "result"
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
        return read_runs(path)

    return runs


@pytest.mark.parametrize(
    "content", [RESULT, [RESULT], CONSOLE, AIPERF, AIPERF.replace(",", ";").replace(".", ","), TABLE]
)
def test_every_format_gives_the_same_run(read, content):
    (run,) = read(content)
    assert (run.fields, run.measured) == (FIELDS, MEASURED)


@pytest.mark.parametrize("content", [CONSOLE * 3, (json.dumps(RESULT) + "\n\n") * 3])
def test_a_file_may_hold_several_runs(read, content):
    assert [run.label for run in read(content)] == [f"result, run {i}" for i in (1, 2, 3)]


@pytest.mark.parametrize(
    ("changes", "load"),
    [
        ({"max_concurrency": None}, {"arrivals": "burst", "concurrency": 80}),
        ({"max_concurrency": 128}, {"arrivals": "burst", "concurrency": 80}),
        ({"max_concurrency": None, "request_rate": 2}, {"arrivals": "poisson", "request_rate": 2}),
        ({"max_concurrency": None, "request_rate": 50}, {"arrivals": "burst", "concurrency": 80}),
        ({"request_rate": 3}, {"arrivals": "closed", "concurrency": 8}),
    ],
)
def test_the_load_is_the_one_that_the_server_saw(read, changes, load):
    assert read(RESULT | changes)[0].fields == {"input_tokens": 1000, "output_tokens": 200} | load


def test_metadata_model_and_drafts_become_fields(read):
    extra = {"gpu": "h200", "tp": "4", "model_id": "/models/DeepSeek-R1", "spec_decode_num_drafts": 100}
    extra |= {"spec_decode_draft_tokens": 300, "spec_decode_acceptance_length": 2.5}
    stated = {"gpu": "h200", "tp": 4, "model": "deepseek-v3", "draft_tokens": 3, "accept_length": 2.5}
    assert read(RESULT | extra)[0].fields == FIELDS | stated


def test_sglang_records_its_layout(read):
    info = {"tp_size": 8, "dp_size": 4, "enable_dp_attention": True, "ep_size": 8, "context_length": None}
    info |= {"speculative_algorithm": "DSPARK", "speculative_num_draft_tokens": 4}
    info |= {"speculative_dspark_block_size": 3, "disable_radix_cache": True}
    fields = read(RESULT | {"backend": "sglang", "server_info": info, "concurrency": 7.93})[0].fields
    expected = {"engine": "sglang", "tp": 2, "dp": 4, "ep": 8, "draft_tokens": 3, "concurrency": 8}
    assert expected.items() <= fields.items() and fields["prefix_caching"] is False


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no benchmark result"),
        (json.dumps(RESULT)[:-20], "not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        ({"hidden_size": 5120}, "no result of vllm"),
        (RESULT | {"completed": 0}, "no successful request"),
        (RESULT | {"failed": 20}, "20 of 100 requests failed"),
        (RESULT | {"median_ttft_ms": "fast"}, "median_ttft_ms: 'fast'"),
        (RESULT | {"request_rate": "trace"}, "replays a trace"),
        (AIPERF.split("\n\n")[0], "Give the whole file"),
        ("tp;tpot_ms\n4;6,125", "6125 or 6.125"),
        ("tp,tpot_ms\n4,0", "above 0"),
        ("tp,tpot_ms\nfour,5", "row 1: tp"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_results_are_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("name", "arrivals", "input_tokens", "ttft_ms", "tpot_ms"),
    [
        ("vllm_bench_serve_summary.json", "closed", 1024, 2412.83, 69.73),
        ("vllm_bench_serve_prefill_detailed.json", "closed", 8192, 6697.63, None),
        ("vllm_bench_serve_console.txt", "burst", 2048, 21197.97, 99.25),
        ("sglang_bench_serving_console.txt", "closed", 197, 191.31, 9.25),
        ("sglang_bench_serving_single.jsonl", "burst", 1, 10014.1, 713.4),
        ("sglang_bench_serving_sweep.jsonl", "poisson", 509, 85.75, 14.5),
        ("profile_export_aiperf.csv", "closed", 128, 9539.09, 46.22),
        ("aiperf_console.txt", "closed", 10, 18.26, 11.23),
    ],
)
def test_real_results(shared, name, arrivals, input_tokens, ttft_ms, tpot_ms):
    run = read_runs(shared / "users/samples" / name)[0]
    assert (run.fields["arrivals"], run.fields["input_tokens"]) == (arrivals, input_tokens)
    assert [run.measured["ttft_ms"], run.measured.get("tpot_ms")] == pytest.approx(
        [ttft_ms, tpot_ms], abs=0.01
    )
