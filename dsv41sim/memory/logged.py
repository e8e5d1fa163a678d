"""A start-up log set beside the prediction for the same server."""

import contextlib
from bisect import bisect_left
from dataclasses import dataclass, replace
from itertools import product

from dsv41sim.engines.base import Deployment
from dsv41sim.engines.registry import engine_versions
from dsv41sim.errors import InputError
from dsv41sim.memory.budget import logged_tokens, memory
from dsv41sim.memory.resolve import DEFAULT_GPU, resolve
from dsv41sim.readers.launch.log import StartupLog
from dsv41sim.spec.gpu import GIB, gpu_names
from dsv41sim.spec.scenario import Scenario

_COMMON_GPUS = (DEFAULT_GPU, "h200", "h100", "b300", "mi355x")
_OFFLOAD_GPUS = ("gb300", "gb200", "gh200")  # they read host memory fast enough to serve weights from it
BUDGET_AGREEMENT = 0.01  # a logged budget within this share of its tokens' is the final one
COMMON_GPU_MARGIN = 0.01  # of memory: a rarer GPU must explain the log better by this much
MAX_MISFIT = 0.15  # a GPU that leaves more of its memory unexplained is not the log's
_LABELS = {
    "free_before_load": "free before loading",
    "weights_bytes": "weights",
    "kv_bytes": "KV budget",
    "window pool": "of which window pool",
    "graphs": "graphs",
    "host_bytes": "Engram in host RAM",
    "logged_kv_tokens": "tokens",
    "tokens_given_budget": "tokens, given the logged budget",
}


@dataclass(frozen=True)
class LoggedFigure:
    """A figure of a start-up log, beside the prediction."""

    name: str
    unit: str  # bytes or tokens
    logged: int
    predicted: int


def explain_log(logged: Scenario, log: StartupLog) -> tuple[Scenario, list[str], list[LoggedFigure]]:
    """The log's server, with what the log leaves out and its measured KV budget filled in; and notes."""
    guesses, notes = _best_guesses(logged, log)
    deployment = resolve(logged.model_copy(update=guesses))
    log = _settled(deployment, log)
    predicted = _predicted(deployment, log)
    figures = log.figures | {"tokens_given_budget": log.figures.get("logged_kv_tokens", 0)}
    comparisons = [
        LoggedFigure(
            label, "tokens" if "tokens" in key else "bytes", round(figures[key]), round(predicted[key])
        )
        for key, label in _LABELS.items()
        if figures.get(key) and key in predicted
    ]
    budget = _budget(deployment, log)
    unexplained = 0 if budget is None else predicted["kv_bytes"] - budget
    anchored = logged.model_copy(update=guesses | {"unexplained_bytes": round(unexplained) or None})
    return anchored, log.notes + notes, comparisons


def check_outcome(logged: Scenario, asked: Scenario, log: StartupLog) -> None:
    """Never say that a server starts when its log shows that it did not."""
    if not log.died_starting:
        return
    found = memory(resolve(asked))
    if found.fits and found.breakdown == memory(resolve(logged)).breakdown:
        raise InputError(
            "The log shows that the server ran out of memory as it started, which the prediction does not "
            "explain. Give a change to try, such as --max-graph-tokens or --max-batched-tokens."
        )


def _settled(deployment: Deployment, log: StartupLog) -> StartupLog:
    """An engine may log its budget before warm-up and lower it after. The count of tokens comes last."""
    budget, tokens = log.figures.get("kv_bytes"), log.figures.get("logged_kv_tokens")
    if not (budget and tokens) or _is_capped(deployment.scenario):
        return log
    final = _budget_for(deployment, tokens)
    if abs(final - budget) <= BUDGET_AGREEMENT * budget:
        return log
    note = (
        f"The log's {budget / GIB:.2f} GiB of KV does not give its {tokens:,.0f} tokens, which come later. "
        f"They need {final / GIB:.2f} GiB, so that is taken."
    )
    figures = {name: size for name, size in log.figures.items() if name != "kv_bytes"}
    return replace(log, figures=figures, notes=[*log.notes, note])


def _is_capped(scenario: Scenario) -> bool:
    return bool(scenario.max_kv_tokens or scenario.kv_cache_bytes or scenario.kv_cache_blocks)


def _budget_for(deployment: Deployment, tokens: float) -> float:
    """The KV budget at which the engine would log this many tokens."""
    sizes = range(0, 2 * int(deployment.gpu.memory_bytes), 2**12)
    return sizes.step * bisect_left(sizes, tokens, key=lambda size: logged_tokens(deployment, size))


def _budget(deployment: Deployment, log: StartupLog) -> float | None:
    """The logged KV budget. It is rounded to 0.01 GiB, and the token count says where in that it lies."""
    if _is_capped(deployment.scenario):
        return None
    if "kv_bytes" not in log.figures:
        tokens = log.figures.get("logged_kv_tokens")
        return _budget_for(deployment, tokens) if tokens else None
    rounded = log.figures["kv_bytes"]
    if "logged_kv_tokens" not in log.figures:
        return rounded
    budgets = [rounded + GIB * step / 20_000 for step in sorted(range(-100, 101), key=abs)]
    return min(
        budgets, key=lambda size: abs(logged_tokens(deployment, size) - log.figures["logged_kv_tokens"])
    )


def _predicted(deployment: Deployment, log: StartupLog) -> dict[str, float]:
    found = memory(deployment)
    figures: dict[str, float] = {
        "free_before_load": deployment.usable_bytes,
        "weights_bytes": found.weights_bytes,
        "kv_bytes": found.kv_bytes,
        "window pool": found.breakdown.get("window pool", 0),
        "graphs": found.breakdown.get("graphs", 0),
        "host_bytes": found.host_bytes / deployment.replicas,
        "logged_kv_tokens": found.logged_kv_tokens,
    }
    if "kv_bytes" in log.figures and not _is_capped(deployment.scenario):
        figures["tokens_given_budget"] = logged_tokens(deployment, log.figures["kv_bytes"])
    return figures


def _likely_gpus(scenario: Scenario) -> tuple[str, ...]:
    return _OFFLOAD_GPUS if scenario.cpu_offload_gb else _COMMON_GPUS


def _best_guesses(logged: Scenario, log: StartupLog) -> tuple[dict[str, str], list[str]]:
    """A log rarely names its GPU or release, so the values that explain it best are taken."""
    choices = {
        "gpu": _possible_gpus(logged, log) if logged.gpu is None else (),
        "engine_version": engine_versions(str(logged.engine)),
        **log.unlogged,
    }
    open_fields = [name for name in choices if getattr(logged, name) is None]
    trials = []
    for values in product(*(choices[name] for name in open_fields)):
        guesses = dict(zip(open_fields, values, strict=True))
        with contextlib.suppress(InputError):
            trials.append((_misfit(resolve(logged.model_copy(update=guesses)), log), guesses))
    if not (trials and open_fields):
        return {}, []
    trials.sort(key=lambda trial: trial[0])
    best = trials[0][1]
    listed = ", ".join(f"{name} {value}" for name, value in best.items())
    notes = [f"The log does not say, so this takes what explains it best: {listed}."]
    if "gpu" in best and (rivals := _rival_gpus(trials, logged, log)):
        notes.append(f"It could as well be from {' or '.join(rivals)}; set gpu if it is.")
    return best, notes


def _possible_gpus(logged: Scenario, log: StartupLog) -> list[str]:
    telling = (
        {"free_before_load"} if _is_capped(logged) else {"free_before_load", "kv_bytes", "logged_kv_tokens"}
    )
    if not (telling & log.figures.keys() or log.gpus):
        raise InputError("The log neither names its GPU nor has figures that tell its memory. Give --gpu.")
    ordered = dict.fromkeys((*_likely_gpus(logged), *gpu_names()))
    return [name for name in ordered if name in log.gpus or not log.gpus]


def _rival_gpus(trials: list[tuple[float, dict[str, str]]], logged: Scenario, log: StartupLog) -> list[str]:
    """Rarer GPUs that explain the log as well as the best. Refuse if a likely one does, or if none fits."""
    (least, best), *others = trials
    close = [guesses["gpu"] for misfit, guesses in others if misfit < least + 2 * COMMON_GPU_MARGIN]
    rivals = [name for name in dict.fromkeys(close) if name != best["gpu"]]
    if least > MAX_MISFIT and len(log.gpus) != 1:
        raise InputError("The log does not name its GPU, and no preset explains its figures. Give --gpu.")
    if set(rivals) & set(_likely_gpus(logged)):
        raise InputError(f"The log could be from {' or '.join([best['gpu'], *rivals])}. Give --gpu.")
    return rivals


def _misfit(deployment: Deployment, log: StartupLog) -> float:
    """Errors in size as shares of the GPU's memory, plus the relative error of the token count."""
    predicted, figures, budget = _predicted(deployment, log), log.figures, _budget(deployment, log)
    sizes = [
        key for key in ("free_before_load", "weights_bytes", "kv_bytes", "window pool") if key in figures
    ]
    if _is_capped(deployment.scenario):
        sizes = [key for key in sizes if key != "kv_bytes"]
    # An offloader's own buffers are not modelled, so its token count says little of the GPU.
    elif budget is not None and "kv_bytes" not in figures and not deployment.scenario.cpu_offload_gb:
        figures, sizes = figures | {"kv_bytes": budget}, [*sizes, "kv_bytes"]
    error = sum(abs(predicted[key] - figures[key]) for key in sizes) / deployment.gpu.memory_bytes
    if figures.get("logged_kv_tokens") and "tokens_given_budget" in predicted:
        error += abs(predicted["tokens_given_budget"] / figures["logged_kv_tokens"] - 1)
    if "logged_kv_tokens" in figures:  # the server got as far as its cache
        unexplained = predicted["kv_bytes"] - budget if budget and "kv_bytes" in log.figures else 0
        if not memory(deployment, unexplained).fits:
            error += 1
    return error if deployment.gpu.name in _likely_gpus(deployment.scenario) else error + COMMON_GPU_MARGIN
