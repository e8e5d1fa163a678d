"""Host RAM as a limit for each node, and replicas packed onto machines."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dsv41sim
from dsv41sim import InputError, Scenario
from dsv41sim.memory.host import host_need
from dsv41sim.memory.resolve import resolve
from dsv41sim.planning.fleet import pack
from dsv41sim.spec.gpu import GIB


def pool(**fields):
    return resolve(Scenario(**fields))


def sizes(*pools, **options):
    return [node.gpus for node in pack(pools, **options).nodes]


@pytest.mark.parametrize("ep", [1, 4])
def test_the_host_that_died_while_loading(ep):
    """vllm-project/vllm#57469. Its report does not give ep."""
    server = {"gpu": "h20", "tp": 4, "ep": ep, "engine_version": "0.29.1", "max_context": 65536}
    died = dsv41sim.fit(host_gb=587, **server)
    assert (died.fits, died.cause) == (False, "host") and "while loading" in died.reason
    assert dsv41sim.fit(**server).fits
    with pytest.raises(InputError, match="host RAM"):
        pack([pool(host_gb=587, **server)])


def test_pinned_tables_round_up_unless_ranks_share_them():
    private, shared = host_need(pool(tp=4)), host_need(pool(tp=1, dp=4))
    assert private.engram_bytes / GIB == pytest.approx(4 * 2 * (32 + 1), abs=0.01)
    assert shared.engram_bytes / GIB == pytest.approx(188.83, abs=0.01)
    assert private.shm_bytes < 10 * GIB < shared.engram_bytes < shared.shm_bytes
    assert host_need(pool(tp=1, dp=6)).engram_bytes == shared.engram_bytes
    assert host_need(pool(engine="sglang", tp=4)).engram_bytes == 0


def test_fit_counts_every_replica_on_a_node_and_its_tier():
    assert dsv41sim.fit(tp=2, host_gb=1024).fits and dsv41sim.fit(tp=2, n_gpus=8).fits
    crowded = dsv41sim.fit(tp=2, n_gpus=8, host_gb=1024)
    assert crowded.cause == "host" and "at most 3" in crowded.reason
    assert dsv41sim.fit(tp=2, n_gpus=8, host_gb=1024, gpus_per_node=4).fits
    assert "KV tier" in dsv41sim.fit(tp=2, n_gpus=8, host_gb=2048, host_cache_gb=400).reason


@pytest.mark.parametrize(
    "fields",
    [
        {"gpu": "gb300", "tp": 2, "n_gpus": 4, "engine_version": "0.32.0"},
        {"gpu": "gb300", "tp": 1, "gpus_per_node": 1, "cpu_offload_gb": 100},
        {"gpu": "b200", "tp": 2, "n_gpus": 8, "host_cache_gb": 400},
    ],
)
def test_a_presets_ram_warns_and_only_the_users_refuses(fields):
    result = dsv41sim.fit(**fields)
    assert result.fits and any("a usual one has" in text for text in result.warnings)
    server = pool(**{name: value for name, value in fields.items() if name != "host_cache_gb"})
    assert pack([server], host_cache_gb=fields.get("host_cache_gb", 0)).idle_gpus == 0
    assert dsv41sim.fit(host_gb=server.gpu.usual_host_gb, **fields).cause == "host"


def test_a_small_host_is_told_to_keep_engram_on_the_gpu():
    result = dsv41sim.fit(tp=4, host_gb=200)
    assert not result.fits and [fix.changes for fix in result.fixes] == [{"engram": "gpu"}]


def test_replicas_that_fit_only_if_they_load_in_turn_draw_a_warning():
    result = dsv41sim.fit(tp=2, n_gpus=8, host_gb=2048, engine_version="0.32.0", max_batched_tokens=4096)
    assert result.fits and any("one at a time" in text for text in result.warnings)


def test_machines_are_parts_of_a_node_or_whole_nodes():
    assert sizes(pool(tp=2, n_gpus=42)) == [8] * 5 + [2]
    assert sizes(pool(tp=2, n_gpus=6)) == [8] and pack([pool(tp=2, n_gpus=6)]).more_replicas == [1]
    assert sizes(pool(tp=2, n_gpus=10, gpus_per_node=8)) == [8, 8]
    assert sizes(pool(gpu="gb200", tp=2, n_gpus=6)) == [4, 2]
    assert sizes(pool(tp=1, dp=12)) == [8, 8] and pack([pool(tp=1, dp=12)]).more_replicas == [0]


def test_ram_can_call_for_more_gpus_than_the_replicas_use():
    assert sizes(pool(tp=2, host_gb=1024)) == [4]
    fleet = pack([pool(tp=2, n_gpus=8, host_gb=700)])
    assert (fleet.billed_gpus, fleet.idle_gpus, fleet.more_replicas) == (16, 8, [0])
    assert fleet.usd_per_hour == 2 * pool(tp=2, n_gpus=8).usd_per_hour


def test_pools_share_a_node_and_a_failed_one_takes_its_replicas():
    fleet = pack([pool(tp=2, n_gpus=4, role="prefill"), pool(tp=4, n_gpus=12, role="decode")])
    assert [node.replicas for node in fleet.nodes] == [{"decode": 2}, {"decode": 1, "prefill": 2}]
    assert fleet.lost_replicas(1) == [2, 2]
    assert pack([pool(tp=1, dp=16, n_gpus=48)]).lost_replicas(2) == [2]


def test_a_smaller_node_also_shortens_the_fast_links():
    small = pool(tp=8, gpus_per_node=4)
    assert (small.nodes, small.gpu.scale_up_domain, small.gpu.usual_host_gb) == (2, 4, 1024)
    assert pool(gpu="gb200", tp=4, gpus_per_node=2).gpu.scale_up_domain == 72


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    shapes=st.lists(st.tuples(st.sampled_from([2, 4, 6, 8, 16]), st.integers(1, 9)), min_size=1, max_size=2),
    host_gb=st.sampled_from([2048, 700, 900]),
    gpus_per_node=st.sampled_from([None, 8]),
)
def test_no_node_is_overfilled_and_what_is_left_over_is_free(shapes, host_gb, gpus_per_node):
    pools = [
        pool(tp=1, dp=dp, n_gpus=dp * n, host_gb=host_gb, gpus_per_node=gpus_per_node) for dp, n in shapes
    ]
    fleet = pack(pools)
    assert fleet.billed_gpus - fleet.idle_gpus == sum(each.scenario.n_gpus for each in pools)
    for node, slots in zip(fleet.nodes, fleet.slots, strict=True):
        gpu_ids = [each for slot in slots for each in slot.gpu_ids]
        assert gpu_ids == list(range(node.used_gpus)) and node.used_gpus <= node.gpus
        assert node.needed_host_gb <= node.host_gb and node.gpus in ((8,) if gpus_per_node else (1, 2, 4, 8))
    if len(pools) == 1:
        filled = pools[0].replicas + fleet.more_replicas[0]
        assert pack(pools, [filled]).billed_gpus == fleet.billed_gpus < pack(pools, [filled + 1]).billed_gpus
