"""`validate`: the ledger against a real torch model."""

from importlib.util import find_spec

from dsv41sim.errors import InputError
from dsv41sim.readers.config import load_model
from dsv41sim.report.results.validate import ValidateResult

MOST_RANDOM_SHAPES = 1000


def require_torch(command: str) -> None:
    if find_spec("torch") is None:
        raise InputError(f"{command} runs a torch model. Install it with: pip install 'dsv41sim[torch]'")


def validate(random_shapes: int = 2, seed: int = 0, details: bool = False) -> ValidateResult:
    """Compare the ledger with a torch model, at fixed shapes and at some random ones from `seed` on."""
    if not 0 <= random_shapes <= MOST_RANDOM_SHAPES:
        raise InputError(f"random_shapes must be from 0 to {MOST_RANDOM_SHAPES}, not {random_shapes}.")
    require_torch("validate")
    from dsv41sim.evidence.validation.comparisons import compare_everything

    return ValidateResult(compare_everything(load_model(), seed, random_shapes), details)
