"""`experts`: how evenly tokens fall on experts and GPUs, and a placement that evens them."""

from typing import Any

from dsv41sim.api.inputs import merged
from dsv41sim.errors import InputError
from dsv41sim.files import PathLike
from dsv41sim.moe.balance import balance
from dsv41sim.moe.popularity import is_law, popularity
from dsv41sim.readers.config import load_model
from dsv41sim.readers.counts import read_counts
from dsv41sim.report.results.experts import ExpertsResult

DEFAULT_EP = 8
MAX_EXPERTS = 4096


def experts(
    counts: PathLike | None = None,
    ep: int | str | None = None,
    redundant_experts: int | str | None = None,
    *,
    routing: PathLike | None = None,
    later: PathLike | None = None,
    bias: bool = False,
    image_share: float = 0.1,
    model: PathLike | None = None,
    overrides: Any = None,
) -> ExpertsResult:
    """Expert load and placement for a counts file, or for `routing`: real, uniform or zipf:EXPONENT.

    `later` is a second counts file to score the placement on. `bias` also simulates the balancer
    that training uses, with `image_share` of the tokens from images.
    """
    if counts and routing:
        raise InputError("Both a counts file and routing are given. Give one.")
    fields = {"routing": counts or routing, "ep": ep, "redundant_experts": redundant_experts}
    given = merged(None, fields | {"model": model, "overrides": overrides})
    spec = load_model(given.model, given.overrides)
    if not spec.n_routed_experts:
        raise InputError(f"{spec.name} has no routed experts. Choose a mixture-of-experts model.")
    source, redundant = given.routing or "real", given.redundant_experts or 0
    loads = popularity(source, spec.n_routed_experts, any_model=model is None)
    count = loads.shape[1]
    if count > MAX_EXPERTS:
        raise InputError(f"{count:,} experts a layer is over the limit of {MAX_EXPERTS:,}. Use fewer.")
    gpus, top_k = given.ep or min(DEFAULT_EP, count), min(spec.num_experts_per_tok, count)
    later_loads = read_counts(later, count) if later else None
    if later_loads is not None and (is_law(source) or later_loads.shape != loads.shape):
        raise InputError(f"{later} must follow a first counts file with the same {len(later_loads)} layers.")
    if bias and not 0 < image_share < 1:
        raise InputError(f"image_share is {image_share:g}. Give a share between 0 and 1, such as 0.1.")
    found = balance(source, loads, top_k, gpus, redundant, later_loads, image_share if bias else None)
    return ExpertsResult(
        **vars(found), _model_layers=spec.num_hidden_layers, _has_later=bool(later), _image_share=image_share
    )
