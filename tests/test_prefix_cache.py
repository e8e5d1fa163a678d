from math import inf

from hypothesis import given, settings
from hypothesis import strategies as st

from dsv41sim.readers.traces.prefixes import pack_ids, prompt_paths
from dsv41sim.readers.traces.trace import build_trace
from dsv41sim.simulation.cache.prefix_cache import PrefixCache
from dsv41sim.simulation.cache.reuse import measure_reuse

prompt_lists = st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=7), min_size=1, max_size=40)


def trace_of(prompts):
    """One request a second, in blocks of one token."""
    lengths, count = [len(prompt) for prompt in prompts], len(prompts)
    paths = prompt_paths([pack_ids(prompt) for prompt in prompts], lengths, [1] * count, [0] * count)
    return build_trace("test", range(count), lengths, 1, paths=paths)


def naive_hits(prompts, capacity=inf, lifetime=inf, held_for=0):
    """Token by token. Each prompt is pinned until `held_for` more have come."""
    last_used, hits = {}, []
    blocks = [[tuple(prompt[: n + 1]) for n in range(len(prompt))] for prompt in prompts]
    for now, wanted in enumerate(blocks):
        pinned = {block for running in blocks[max(0, now - held_for) : now] for block in running}
        for block in [block for block in last_used if block not in pinned]:
            if len(last_used) > capacity or now - last_used[block] > lifetime:
                del last_used[block]
        hits.append(sum(block in last_used for block in wanted))
        last_used |= {block: now for block in wanted if block not in last_used}
        for block in reversed(blocks[now - held_for] if now >= held_for else []):
            del last_used[block]
            last_used[block] = now
    return hits


@settings(max_examples=150)
@given(prompt_lists, st.integers(0, 30))
def test_one_pass_agrees_with_a_naive_cache(prompts, size):
    reuse = measure_reuse(trace_of(prompts))
    assert reuse.hits_within(size) == sum(naive_hits(prompts, capacity=size))
    assert reuse.hits_younger(size) == sum(naive_hits(prompts, lifetime=size))


@settings(max_examples=150)
@given(prompt_lists, st.integers(0, 30), st.sampled_from([inf, 2, 5]), st.integers(0, 3))
def test_the_replayed_cache_agrees_with_a_naive_one(prompts, capacity, lifetime, held_for):
    cache, paths, hits = PrefixCache(lifetime), trace_of(prompts).paths, []
    for now, path in enumerate(paths):
        cache.trim(capacity, now)
        assert cache.cached_tokens <= max(capacity, cache.pinned_tokens)
        hits.append(cache.match(path, now)[0])
        tokens, missed = cache.pin(path)
        assert tokens - missed == hits[-1]
        if now >= held_for:
            cache.release(paths[now - held_for], now)
    assert hits == naive_hits(prompts, capacity, lifetime, held_for)


@given(prompt_lists, st.floats(0.01, 1))
def test_the_size_for_a_target_is_the_least_that_meets_it(prompts, share):
    reuse = measure_reuse(trace_of(prompts))
    target = share * reuse.hit_tokens
    capacity, lifetime = reuse.capacity_for(target), reuse.lifetime_for(target)
    assert reuse.hits_within(capacity) >= target and reuse.hits_younger(lifetime) >= target
    if target:
        assert reuse.hits_within(capacity - 1) < target and reuse.hits_younger(lifetime - 1) < target


def test_windows_run_out_and_expire_apart_from_banks():
    cache = PrefixCache(windows=2, window_lifetime_s=10)
    for branch in range(3):
        cache.pin(((branch, 100),))
        cache.release(((branch, 100),), 0)
    assert [cache.match(((branch, 100),), 1)[:2] for branch in range(3)] == [(100, 0), (100, 100), (100, 100)]
    assert cache.match(((2, 100),), 11)[:2] == (100, 0)


def test_a_growing_conversation_stays_on_few_branches():
    prompts = [[*range(turn), 1000 + turn] for turn in range(1, 200)]
    assert max(map(len, trace_of(prompts).paths)) == 2
