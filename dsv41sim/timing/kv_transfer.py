"""The time to move KV cache to a GPU: from a prefill pool, or from a store of prefixes."""

from typing import Any

from dsv41sim.engines.base import Deployment
from dsv41sim.ledger.caches import sequence_bytes
from dsv41sim.spec.gpu import Gpu

LINK_EFFICIENCY = 0.7  # of a link's datasheet rate; not fitted
HANDOVER_S = 0.01  # routing a request on to its decode rank, which keeps no link busy; not fitted
TWO_NODES_GPUS = 16  # pools lie on different nodes, which only a rack joins by its scale-up link


def send_s(prefill: Deployment, tokens: Any) -> Any:
    """How long one GPU's link is busy with a prompt's banks and windows. `tokens` may be an array."""
    size_bytes = sequence_bytes(prefill.model, tokens, prefill.formats)
    return size_bytes / (LINK_EFFICIENCY * prefill.gpu.link_bytes_s(TWO_NODES_GPUS))


def store_bytes_s(gpu: Gpu) -> float:
    """The rate at which one GPU reads prefixes from a store on the network."""
    return LINK_EFFICIENCY * 1e9 * gpu.scale_out_gb_s


def host_bytes_s(gpu: Gpu) -> float:
    """The rate at which one GPU reads prefixes from its host's memory."""
    return LINK_EFFICIENCY * 1e9 * gpu.host_link_gb_s
