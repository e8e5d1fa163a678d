"""Our word on a scenario beside the engine's. Each check gives the disagreements that it finds."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import dsv41sim
from conformance import client, ours
from conformance.scenarios import Fields, typed_command

AMPLE_KV_BYTES = 60 << 30  # for a refused scenario, so that memory is never the engine's reason
# We print these even where they are unset, so only a typed command shows the engine's own defaults.
_LIMITS = ("mem_fraction", "max_context", "max_batched_tokens", "max_requests")
_SETTINGS = (*_LIMITS, "max_graph_tokens", "draft_tokens", "engram", "prefix_caching", "kv_dtype")


class Start:
    def __init__(self, fields: Fields) -> None:
        self.fields = fields
        self.fit: Any = None
        self.refusal = ""
        try:
            self.fit = dsv41sim.fit(**fields)
        except dsv41sim.InputError as error:
            self.refusal = str(error)

    @property
    def starts(self) -> bool:
        return bool(self.fit and self.fit.fits)

    @property
    def command(self) -> str:
        return typed_command(self.fields) if self.refusal else self.fit.command

    @cached_property
    def engine(self) -> dict[str, Any]:
        kv_bytes = self.fit.kv_bytes if self.starts else AMPLE_KV_BYTES
        return client.start(self.fields["engine"], self.fields["gpu"], self.command, kv_bytes)

    @property
    def both_start(self) -> bool:
        return self.starts and "refused" not in self.engine

    def _unlike(self, engine: dict[str, Any], names: tuple[str, ...]) -> Iterator[str]:
        for name in names:
            value = getattr(self.fit.scenario, name, None)
            if name in engine and value != engine[name]:
                yield f"{name}: ours {value}, the engine's {engine[name]}"

    def false_start(self) -> Iterator[str]:
        if self.starts and "refused" in self.engine:
            yield f"we say that it starts; the engine: {self.engine['refused']}"

    def false_refusal(self) -> Iterator[str]:
        if self.refusal and "refused" not in self.engine:
            yield f"the engine starts; we: {self.refusal}"

    def settings(self) -> Iterator[str]:
        if self.both_start:
            yield from self._unlike(self.engine, _SETTINGS)

    def default_limits(self) -> Iterator[str]:
        if not self.both_start:
            return
        unset = tuple(name for name in _LIMITS if name not in self.fields)
        engine = client.limits(self.fields["engine"], self.fields["gpu"], typed_command(self.fields))
        if "refused" in engine:
            yield f"with {', '.join(unset)} unset, the engine: {engine['refused']}"
        yield from self._unlike(engine, unset)

    def decoder_skip(self) -> Iterator[str]:
        if self.both_start and (skips := ours.decoder_skip(self.fit)) != self.engine["decoder_skip"]:
            yield f"decoder skip: ours {skips}, the engine's {not skips}"

    def expert_kernel(self) -> Iterator[str]:
        if self.both_start and (ours.expert_kernel(self.fit) or "auto") not in self.engine["moe_backends"]:
            names = " or ".join(self.engine["moe_backends"])
            yield f"expert kernel: ours {ours.expert_kernel(self.fit)}, the engine's {names}"

    def kv_tokens(self) -> Iterator[str]:
        for name in ("kv_tokens", "logged_kv_tokens"):
            if self.both_start and getattr(self.fit, name) != self.engine[name]:
                sizes = f"ours {getattr(self.fit, name):,}, the engine's {self.engine[name]:,}"
                yield f"{name} in {self.fit.kv_bytes:,} bytes: {sizes}"


CHECKS = (
    Start.false_start,
    Start.false_refusal,
    Start.settings,
    Start.default_limits,
    Start.decoder_skip,
    Start.expert_kernel,
    Start.kv_tokens,
)
