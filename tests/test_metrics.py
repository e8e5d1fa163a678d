"""Saved /metrics pages, as each engine serves them and as people save them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsv41sim import InputError
from dsv41sim.readers.metrics import read_metrics


def vllm_page(requests=100, ranks=1, queue_s=0.01, hit_rate=0.0, running=16, started_s=1.8e9, **changes):
    """Requests of 2,000 tokens in and 501 out, in 200 steps of 15 ms each, 16 at a time on each rank."""
    values = {
        "num_requests_running": running,
        "num_requests_waiting": 0,
        "kv_cache_usage_perc": 0.02,
        "prompt_tokens_total": 2000 * requests,
        "prompt_tokens_cached_total": 2000 * requests * hit_rate,
        "generation_tokens_total": 501 * requests,
        "spec_decode_num_drafts_total": 200 * requests,
        "spec_decode_num_draft_tokens_total": 600 * requests,
        "spec_decode_num_accepted_tokens_total": 300 * requests,
        "iteration_tokens_total_count": 200 * requests / 16,
        "inter_token_latency_seconds_count": 200 * requests,
        "inter_token_latency_seconds_sum": 3 * requests,
    }
    means = {"request_prompt_tokens": 2000, "request_generation_tokens": 501}
    means |= {"request_queue_time_seconds": queue_s, "request_prefill_time_seconds": 0.06}
    for name, mean in (means | {"time_to_first_token_seconds": queue_s + 0.08}).items():
        values |= {f"{name}_count": requests, f"{name}_sum": mean * requests}
    lines = ["# TYPE process_start_time_seconds gauge", f"process_start_time_seconds {started_s}"]
    for name, value in (values | changes).items():
        lines += [f'vllm:{name}{{engine="{rank}",model_name="m"}} {float(value)}' for rank in range(ranks)]
    return "\n".join(lines) + "\n"


def saved(folder, *pages):
    paths = [folder / f"{number}.prom" for number in range(len(pages))]
    for path, page in zip(paths, pages, strict=True):
        path.write_bytes(page.encode())
    return paths


@pytest.mark.parametrize("ranks", [1, 4])
def test_vllm_means_are_per_request_and_batches_per_rank(tmp_path, ranks):
    metrics = read_metrics(saved(tmp_path, vllm_page(ranks=ranks, hit_rate=0.25)))
    seen = metrics.activity
    assert (metrics.engine, metrics.ranks, seen.requests) == ("vllm", ranks, 100 * ranks)
    assert (seen.input_tokens, seen.cached_tokens, seen.output_tokens) == (2000, 500, 501)
    assert (seen.ttft_ms, seen.tpot_ms, seen.accept_length) == pytest.approx((90, 6, 2.5))
    assert (seen.decode_batch, seen.settings) == (16, {"draft_tokens": 3})


def test_each_api_server_counts_a_step_of_its_own(tmp_path):
    """vLLM starts one for each rank, and its page then has no figures of the process."""
    steps = 200 * 100 / 16 * 4 * (1 - 0.75**16)
    pages = (vllm_page(ranks=ranks, iteration_tokens_total_count=steps) for ranks in (4, 1))
    four, one = saved(tmp_path, *(page.replace("process_start", "# ") for page in pages))
    assert read_metrics([four]).activity.decode_batch == pytest.approx(16, rel=0.01)
    assert read_metrics([one]).activity.decode_batch is None
    (lone_server,) = saved(tmp_path, vllm_page(ranks=4).replace("process_start", "# "))
    assert read_metrics([lone_server]).activity.decode_batch == 16


def test_a_filtered_page_gives_lengths_from_its_totals(tmp_path):
    page = vllm_page(request_success_total=100).replace("vllm:request_prompt", "# ")
    seen = read_metrics(saved(tmp_path, page.replace("vllm:request_generation", "# "))).activity
    assert (seen.requests, seen.input_tokens, seen.output_tokens) == (100, 2000, 501)


def test_sglang_copies_of_a_rank_and_priorities_count_once(tmp_path):
    lines = [
        'sglang:num_requests_total{is_streaming="true"} 6',
        'sglang:num_requests_total{is_streaming="false"} 4',
        'sglang:prompt_tokens_total{is_streaming="true"} 10000',
        'sglang:generation_tokens_total{is_streaming="true"} 1010',
        'sglang:cached_tokens_total{cache_source="device"} 3000',
        'sglang:cached_tokens_total{cache_source="host"} 1000',
        "sglang:inter_token_latency_seconds_count 1000",
        'sglang:time_to_first_token_seconds_count{is_streaming="true"} 6',
        'sglang:time_to_first_token_seconds_sum{is_streaming="true"} 0.6',
        'sglang:time_to_first_token_seconds_count{is_streaming="false"} 4',
        'sglang:time_to_first_token_seconds_sum{is_streaming="false"} 9',
    ]
    for tp_rank in range(4):
        rank = f'dp_rank="{tp_rank // 2}",tp_rank="{tp_rank}"'
        lines += [
            f'sglang:cuda_graph_passes_total{{{rank},mode="decode_cuda_graph"}} 100',
            f'sglang:cuda_graph_passes_total{{{rank},mode="prefill_none"}} 7',
            f'sglang:num_running_reqs{{{rank},priority=""}} 5',
            f'sglang:num_running_reqs{{{rank},priority="1"}} 2',
        ]
    metrics = read_metrics(saved(tmp_path, "\n".join(lines)))
    seen = metrics.activity
    assert (metrics.ranks, seen.decode_batch, seen.running) == (2, 5, [5, 5])
    assert (seen.hit_rate, seen.ttft_ms) == pytest.approx((0.4, 100))


@given(st.integers(0, 10**6), st.integers(1, 10**6), st.booleans())
def test_two_scrapes_give_the_window_in_either_order(tmp_path_factory, before, more, backwards):
    paths = saved(tmp_path_factory.mktemp("scrapes"), vllm_page(before), vllm_page(before + more))
    seen = read_metrics(paths[::-1] if backwards else paths).activity
    assert (seen.requests, seen.tpot_ms) == (more, pytest.approx(6))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("requests", [30, 5000])
def test_after_a_restart_only_the_later_scrape_counts(tmp_path, order, requests):
    paths = saved(tmp_path, vllm_page(1000), vllm_page(requests, started_s=1.9e9))
    metrics = read_metrics(paths[::order])
    assert metrics.activity.requests == requests
    assert "reset" in metrics.notes[0]


def test_a_reset_shows_in_the_counters_alone(tmp_path):
    metrics = read_metrics(saved(tmp_path, vllm_page(100, queue_s=5), vllm_page(200)))
    assert (metrics.activity.requests, metrics.activity.queue_ms) == (200, pytest.approx(10))


@pytest.mark.parametrize(
    "resaved",
    [
        lambda page: "\ufeff" + page.replace("\n", "\r\n"),
        lambda page: f"$ curl localhost:8000/metrics\n  % Total  % Received\n{page}$ \n",
        lambda page: "".join(f"    {line}  \n\n" for line in page.splitlines()),
        lambda page: page.replace("\n", " 1800000000000\n"),
        lambda page: page + 'vllm:some_gauge{engine="0"} NaN\n# EOF\n',
    ],
)
def test_pages_as_people_save_them(tmp_path, resaved):
    clean, other = saved(tmp_path, vllm_page(), resaved(vllm_page()))
    assert read_metrics([other]) == read_metrics([clean])


@pytest.mark.parametrize(
    ("pages", "message"),
    [
        (["<html>404</html>"], "has no metric"),
        ([vllm_page() + 'vllm:num_preemptions_total{engine="0'], "line 25, is cut short"),
        ([vllm_page() + vllm_page(200)], "Save each scrape in its own file"),
        ([vllm_page(prompt_tokens_total=-1)], "no server counts -1"),
        ([vllm_page(prompt_tokens_total="inf")], "no server counts inf"),
        ([vllm_page() + vllm_page().replace('"m"', '"n"')], "several servers"),
        ([vllm_page(), "sglang:num_requests_total 3"], "different servers"),
        ([vllm_page(), vllm_page(200, ranks=2)], "different servers"),
        ([vllm_page()] * 3, "one scrape of /metrics or two"),
    ],
)
def test_refusals_name_the_cause(tmp_path, pages, message):
    with pytest.raises(InputError, match=message):
        read_metrics(saved(tmp_path, *pages))


def test_an_address_is_not_fetched():
    with pytest.raises(InputError, match="from files"):
        read_metrics(["http://server.invalid/metrics"])
