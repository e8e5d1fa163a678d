"""SGLang's default limits and memory fraction (arg_groups/memory_hook.py)."""

from math import ceil

from dsv41sim.engines.defaults import DefaultRefused, Setup, given_or
from dsv41sim.engines.kv_pool import round_up
from dsv41sim.engines.layout import Layout
from dsv41sim.engines.release import DefaultLimits
from dsv41sim.errors import InputError

UNWINDOWED_REQUESTS = 2048
TAILS_PER_REQUEST = 4
WINDOWED_PAGE_TOKENS = 256
PREFILL_GRAPHS_MIB = 1536


def step_limits(setup: Setup, usual: DefaultLimits) -> tuple[int, int]:
    """The chunk and the running requests of one rank. Its own two limits are totals over a replica."""
    given, dp = setup.given, setup.layout.dp
    requests = usual.max_requests if setup.model.sliding_window else UNWINDOWED_REQUESTS
    chunk = given.max_batched_tokens or max(1, usual.max_batched_tokens // dp)
    if setup.model.sliding_window and setup.role != "decode" and chunk % WINDOWED_PAGE_TOKENS:
        whole = max(1, chunk // WINDOWED_PAGE_TOKENS) * WINDOWED_PAGE_TOKENS
        message = (
            f"SGLang refuses a chunk of {chunk:,} tokens a rank, which is not a multiple of "
            f"{WINDOWED_PAGE_TOKENS}. Use max_batched_tokens {whole}."
        )
        if given.max_batched_tokens:
            raise InputError(message)
        raise DefaultRefused(message, {"max_batched_tokens": whole})
    return chunk, given.max_requests or max(1, requests // dp, setup.fixed_batch)


def graph_alignment(layout: Layout, fuses_experts: bool) -> int:
    """Where a step's tokens are scattered over the TP group, a graph holds a multiple of its size."""
    return layout.tp if layout.dp > 1 or layout.cp > 1 or fuses_experts else 1


def graph_tokens(setup: Setup, requests: int, fuses_experts: bool) -> int:
    """The largest graph that `get_batch_sizes_to_capture` keeps, or the one asked for if it keeps none."""
    rows, alignment = setup.rows, graph_alignment(setup.layout, fuses_experts)
    usual = requests if setup.model.sliding_window else min(requests, 512)
    asked = ceil(given_or(setup.given.max_graph_tokens, rows * usual) / rows)
    largest = min(asked, round_up(requests, alignment))
    if largest * rows % alignment:
        sizes = _graph_sizes(largest, drafts=rows > 1)
        largest = max(
            (size for size in sizes if size <= largest and size * rows % alignment == 0), default=largest
        )
    return rows * largest


def _graph_sizes(largest: int, drafts: bool) -> list[int]:
    """Request counts, as in `generate_decode_cuda_graph_batch_sizes`."""
    if drafts:
        return [
            *range(1, 9),
            *range(10, 33, 2),
            *range(40, 65, 4),
            *range(72, 257, 8),
            *range(272, largest, 16),
        ]
    return [1, 2, 4, 8, 12, *range(16, 257, 8), *range(272, 512, 16), *range(512, largest, 32)]


def prefix_tails(setup: Setup, requests: int) -> int:
    if setup.model.architecture != "v4.1":
        return 0
    keeps_prefixes = setup.prefix_caching and setup.role != "decode"
    return given_or(setup.given.swa_prefix_tails, TAILS_PER_REQUEST * requests if keeps_prefixes else 0)


def static_fraction(setup: Setup, chunk: int, requests: int) -> float:
    """What is left once so many MiB are kept back for activations and graphs."""
    given, gpu, layout, role = setup.given, setup.gpu, setup.layout, setup.role
    # It sets the fraction before it caps the running requests, so unset, they count as its usual graph size.
    usual = requests if given.max_requests or setup.fixed_batch else _usual_graph_requests(setup)
    graph_requests = ceil(given.max_graph_tokens / setup.rows) if given.max_graph_tokens else usual
    tokens = layout.dp * chunk
    if role == "decode":
        rows = setup.rows if setup.model.drafter == "mtp" else 1  # DSpark's are counted only later
        tokens = rows * (layout.dp * requests if given.max_requests or setup.fixed_batch else graph_requests)
    reserve_mib = 512 + 1.5 * max(tokens, 2048) + 128 * layout.gpus
    if role != "prefill" and given.max_graph_tokens != 0:
        reserve_mib += 2 * graph_requests
    if role != "prefill" and layout.dp > 1:
        reserve_mib += graph_requests * layout.dp * (4.5 if graph_requests > 300 else 3)
    if role != "decode":
        reserve_mib += _prefill_graphs_mib(setup, chunk)
    if gpu.memory_mib > 60 * 1024:
        reserve_mib = max(reserve_mib, 10 * 1024)
    return max(0.01, round((gpu.memory_mib - reserve_mib) / gpu.memory_mib, 3))


def _prefill_graphs_mib(setup: Setup, chunk: int) -> int:
    """Windowed models get prefill graphs only with cp and without vision (arg_groups/cuda_graph_hook.py)."""
    given, layout = setup.given, setup.layout
    if not setup.model.sliding_window:
        return PREFILL_GRAPHS_MIB
    if (
        layout.cp == 1
        or layout.pp > 1
        or setup.gpu.is_amd
        or setup.vision
        or given.bounded_replay
        or given.max_graph_tokens == 0
    ):
        return 0
    # Each run of sizes as (first, last, step). A size takes 8 MiB.
    runs = ((4, 32, 4), (48, 256, 16), (288, 512, 32), (576, 1024, 64), (1280, 4096, 256), (4608, chunk, 512))
    return 8 * sum(len(range(first, min(last, chunk) + 1, step)) for first, last, step in runs)


def _usual_graph_requests(setup: Setup) -> int:
    small_group = setup.layout.stage_gpus < 4
    if setup.gpu.memory_mib < 60 * 1024:
        return 128 if small_group else 160
    return 256 if small_group and setup.gpu.memory_mib < 160 * 1024 else 512
