"""Short turns that skip the prefill pool, as under Dynamo's conditional disaggregation."""

from pathlib import Path

import pytest

from dsv41sim import InputError, simulate

POOLS = [{"role": "prefill", "tp": 4}, {"role": "decode", "tp": 4}]
MANIFEST = (Path(__file__).parent / "data/launch/dynamo.yaml").read_text()


def turns(tmp_path, *requests):
    """Each request is its time in ms, its conversation and its 512-token blocks."""
    lines = [
        f'{{"timestamp": {time_ms}, "input_length": {512 * blocks}, "output_length": 8, '
        f'"hash_ids": {[1000 * conversation + block for block in range(blocks)]}}}'
        for time_ms, conversation, blocks in requests
    ]
    (tmp_path / "trace.jsonl").write_text("\n".join(lines))
    return tmp_path / "trace.jsonl"


@pytest.mark.parametrize("bounded_replay", [True, False])
def test_a_short_turn_passes_the_prefill_pools_queue(tmp_path, bounded_replay):
    trace = turns(tmp_path, (0, 1, 40), (5000, 2, 900), (5500, 1, 42))
    queued, local = (
        simulate(trace, pools=POOLS, local_prefill_tokens=limit, bounded_replay=bounded_replay)
        for limit in (None, 2048)
    )
    assert local.to_frame().ttft_ms[2] < 200 and queued.to_frame().ttft_ms[2] > 2000
    assert list(local.to_frame()["rank"]) == [0, 0, 1]
    assert local.to_frame().hit_tokens[2] == 40 * 512
    assert any("33" in note and "skipped the prefill pool" in note for note in local.notes)


@pytest.mark.parametrize(("before", "after", "skips"), [(40, 43, True), (40, 44, False), (1, 4, False)])
def test_new_tokens_must_be_few_and_a_small_share(tmp_path, before, after, skips):
    run = simulate(
        turns(tmp_path, (0, 1, before), (5000, 1, after)), pools=POOLS, local_prefill_tokens="2048"
    )
    assert (run.to_frame()["rank"][1] == 1) == skips


def test_a_turn_finds_the_decode_rank_with_its_prefix(tmp_path):
    trace = turns(tmp_path, *[(5000 * turn, each, 40 + turn) for turn in range(2) for each in range(1, 7)])
    pools = [POOLS[0], {"role": "decode", "tp": 1, "dp": 4}]
    later = simulate(trace, pools=pools, local_prefill_tokens=2048).to_frame()[6:]
    assert set(later["rank"]) == {1, 2, 3, 4} and set(later.hit_tokens) == {40 * 512}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tp": 4}, "has a prefill pool to skip"),
        ({"pools": POOLS, "engine": "sglang"}, "SGLang cannot prefill"),
        ({"pools": POOLS, "prefix_caching": False}, "prefix_caching off"),
    ],
)
def test_deployments_that_cannot_do_it_are_refused(fields, message):
    with pytest.raises(InputError, match=message):
        simulate(local_prefill_tokens=2048, requests=10, **fields)


def test_a_manifests_front_end_turns_it_on():
    def skips(flags, **fields):
        command = MANIFEST.replace("[--router-mode, kv]", flags)
        run = simulate(command=command, workload="coding-agent", concurrency=4, requests=20, **fields)
        return any("skipped the prefill pool" in note for note in run.notes)

    assert skips("[--router-conditional-disagg]")
    assert not skips("[--no-router-conditional-disagg]  # --router-conditional-disagg")
    configured = "[--router-conditional-disagg, --router-conditional-disagg-config, '{}']"
    with pytest.raises(InputError, match="eff_isl_threshold"):
        skips(configured)
    assert skips(configured, local_prefill_tokens=4096) and not skips(configured, local_prefill_tokens=0)
