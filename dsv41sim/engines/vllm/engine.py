"""vLLM's rules."""

from dsv41sim.engines.base import Engine


class Vllm(Engine):
    pass


ENGINE = Vllm
