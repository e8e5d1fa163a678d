"""We read back, from the page that an engine's own collectors write, the work that they were told of."""

import pytest

from conformance import client
from dsv41sim import fit
from dsv41sim.readers.metrics import read_metrics

WORK = {"batch": 12, "waiting": 3, "input_tokens": 2000, "cached_tokens": 512, "kv_tokens": 10**6}
WORK |= {"ttft_s": 0.5, "queue_s": 0.25, "prefill_s": 0.125, "steps": 200, "step_s": 0.015}
WORK |= {"drafts": 5, "accept_length": 3, "kv_usage": 0.25}


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_metrics_read_back(tmp_path, engine):
    command = fit(gpu="b200", engine=engine, tp=4, draft_tokens=WORK["drafts"]).command
    (path := tmp_path / "page.prom").write_text(
        client.ask(engine, "b200", "metrics.page", command, WORK)["page"]
    )
    seen = read_metrics([path]).activity
    assert (seen.requests, seen.input_tokens, seen.cached_tokens, seen.output_tokens) == (12, 2000, 512, 601)
    assert (seen.ttft_ms, seen.queue_ms, seen.prefill_ms, seen.tpot_ms) == pytest.approx((500, 250, 125, 5))
    assert (seen.accept_length, seen.decode_batch) == pytest.approx((3, 12), rel=0.01)
    assert (seen.running, seen.waiting, seen.kv_usage) == ([12], [3], [0.25])
    assert (seen.logged_kv_tokens, seen.settings) == (10**6, {"draft_tokens": 5})
