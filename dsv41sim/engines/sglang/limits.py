"""SGLang's default limits and memory fraction (arg_groups/memory_hook.py)."""

from math import ceil

from dsv41sim.engines.defaults import Setup, given_or
from dsv41sim.engines.release import DefaultLimits

UNWINDOWED_REQUESTS = 2048
TAILS_PER_REQUEST = 4


def step_limits(setup: Setup, usual: DefaultLimits) -> tuple[int, int]:
    """The chunk and the running requests of one rank. Its own two limits are totals over a replica."""
    given, dp = setup.given, setup.layout.dp
    requests = usual.max_requests if setup.model.sliding_window else UNWINDOWED_REQUESTS
    return (
        given.max_batched_tokens or max(1, usual.max_batched_tokens // dp),
        given.max_requests or max(1, requests // dp, setup.fixed_batch),
    )


def graph_tokens(setup: Setup, requests: int) -> int:
    usual = setup.rows * (requests if setup.model.sliding_window else min(requests, 512))
    return setup.rows * ceil(given_or(setup.given.max_graph_tokens, usual) / setup.rows)


def prefix_tails(setup: Setup, requests: int) -> int:
    if setup.model.architecture != "v4.1":
        return 0
    keeps_prefixes = setup.prefix_caching and setup.role != "decode"
    return given_or(setup.given.swa_prefix_tails, TAILS_PER_REQUEST * requests if keeps_prefixes else 0)


def static_fraction(setup: Setup, chunk: int, requests: int, graph_tokens: int) -> float:
    """What is left once so many MiB are kept back for activations and graphs."""
    model, gpu, layout, rows, role = setup.model, setup.gpu, setup.layout, setup.rows, setup.role
    tokens = layout.dp * (requests * rows if role == "decode" else chunk)
    reserve_mib = 512 + 1.5 * max(tokens, 2048) + 128 * layout.gpus
    if role != "prefill":
        graph_requests = graph_tokens // rows
        padding = (layout.dp > 1) * layout.dp * (4.5 if graph_requests > 300 else 3)
        reserve_mib += graph_requests * (2 + padding)
    reserve_mib += 1536 * (role != "decode")
    if gpu.memory_mib > 60 * 1024:
        reserve_mib = max(reserve_mib, 10 * 1024)
    fraction = 1 - reserve_mib / gpu.memory_mib
    if setup.vision and role != "decode":
        size = model.vision_num_hidden_layers * model.vision_hidden_size**2 / (24 * 1024**2)
        fraction *= 0.95 * max(0.8, min(1.05, 1.1 - 0.1 * size))
    return max(0.01, round(fraction, 3))
