"""What DeepSeek-V4.1-Flash costs before you rent a GPU. Each name loads on first use."""

from importlib import import_module
from typing import Any

from dsv41sim.errors import InputError

__all__ = [
    "InputError",
    "Scenario",
    "accuracy",
    "cache",
    "calibrate",
    "check",
    "compare",
    "diagnose",
    "estimate",
    "experts",
    "explain",
    "fit",
    "measure",
    "model",
    "plan",
    "sensitivity",
    "session",
    "simulate",
    "speculate",
    "sweep",
    "training",
    "validate",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("dsv41sim")
    if name not in __all__:
        raise AttributeError(f"module 'dsv41sim' has no attribute {name!r}")
    module = "spec.scenario" if name == "Scenario" else f"api.{name}"
    return getattr(import_module(f"dsv41sim.{module}"), name)


def __dir__() -> list[str]:
    return __all__
