"""SGLang's rules."""

from dsv41sim.engines.base import Engine


class Sglang(Engine):
    pass


ENGINE = Sglang
