"""What a launch command means only once its GPU is known."""

from bisect import bisect_left

from dsv41sim.engines.base import Deployment
from dsv41sim.errors import InputError
from dsv41sim.memory.budget import memory
from dsv41sim.memory.resolve import resolve
from dsv41sim.readers.launch.interpret import Reading
from dsv41sim.spec.scenario import Scenario

CONTEXT_STEP = 256


def as_launched(scenario: Scenario, reading: Reading) -> tuple[Scenario, list[str]]:
    """The scenario with the context that the engine would settle on, and notes."""
    try:
        deployment = resolve(scenario)
    except InputError:  # the command says so itself, unless it varies the field at fault
        return scenario, []
    _check_pages(deployment, reading.page_tokens)
    _check_variables(deployment, reading.variables)
    if not reading.shortens_context or scenario.max_context:
        return scenario, []
    lengths = range(deployment.scenario.max_context, 0, -CONTEXT_STEP)
    place = bisect_left(
        lengths, True, key=lambda length: memory(resolve(_with_context(scenario, length))).fits
    )
    if place in (0, len(lengths)):
        return scenario, []
    note = f"The engine shortens the context to what its cache holds: about {lengths[place]:,} tokens."
    return _with_context(scenario, lengths[place]), [note]


def _with_context(scenario: Scenario, tokens: int) -> Scenario:
    return scenario.model_copy(update={"max_context": tokens})


def _check_variables(deployment: Deployment, variables: frozenset[str]) -> None:
    engine = deployment.engine
    for name, value in engine.required_settings(deployment).items():
        if not (name.startswith("-") or name in variables or name in engine.launch.syntax.image_variables):
            raise InputError(
                f"{engine.title} does not start {deployment.layout} without {name}={value}. Set that."
            )


def _check_pages(deployment: Deployment, page_tokens: object) -> None:
    """Beside windows, pages of another size waste much of the cache, or are refused by the kernels."""
    usual = deployment.kv_record.page_tokens
    if deployment.model.sliding_window and page_tokens not in (None, usual):
        raise InputError(
            f"Only --block-size {usual} is modelled for {deployment.model.name} on {deployment.gpu.name}. "
            "Other sizes hold fewer tokens or do not start. Leave the flag out."
        )
