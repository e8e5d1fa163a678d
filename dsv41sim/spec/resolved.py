"""The type of a scenario once an engine has filled in its defaults."""

from typing import TYPE_CHECKING, Any, Literal

from dsv41sim.spec.scenario import Scenario

if TYPE_CHECKING:

    class ResolvedScenario(Scenario):
        """These fields are always set. The class exists for the type checker alone."""

        gpu: str
        n_gpus: int
        engine: str
        engine_version: str
        tp: int
        pp: int
        dp: int
        ep: int
        cp: int
        role: Literal["both", "prefill", "decode", "vision"]
        moe_backend: str
        kv_dtype: str
        index_dtype: str
        engram: Literal["gpu", "host", "disk"]
        vision: bool
        bounded_replay: bool
        prefix_caching: bool
        mem_fraction: float
        max_context: int
        max_batched_tokens: int
        max_requests: int
        max_graph_tokens: int
        swa_prefix_tails: int
        prefill_wait_steps: int
        draft_tokens: int
        verify: Literal["fixed", "adaptive"]
        routing: str
        redundant_experts: int

        # These are set only where a command has resolved the traffic too.
        input_tokens: Any
        cached_tokens: Any
        output_tokens: Any
        images: Any
        arrivals: Any
        concurrency: Any
        request_rate: Any

else:
    ResolvedScenario = Scenario
