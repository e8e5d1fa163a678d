"""DeepInfer's rules."""

from dsv41sim.engines.base import Engine


class DeepInfer(Engine):
    pass


ENGINE = DeepInfer
