"""A request as the scheduler sees it."""

from dataclasses import dataclass

from dsv41sim.readers.traces.prefixes import Path


@dataclass(slots=True, eq=False)
class Request:
    """A request on its way. Times are seconds on the replay's clock."""

    index: int
    arrival_s: float
    prompt: int  # tokens in KV before decoding (re)starts
    output: int  # tokens still to come, the one that prefill gives included
    steps: int  # decode steps still to come
    path: Path
    known_hit: int
    tail: int = 0  # cacheable tokens after its path, which no other request has
    vision_s: float = 0.0  # to encode its images, while that is still to do
    ready_s: float = 0.0  # reached its rank's queue; once admitted, when its KV is on the GPU
    admitted_s: float = -1.0
    first_token_s: float = -1.0
    rank: int = -1  # that prefilled it
    place: int = -1  # where its router last sent it
    api_server: int = -1  # that chose its rank, where the engine balances by load
    hit: int = 0
    hit_tier: int = 0  # 0 is the GPU
    gpu_hit: int = 0
    replayed: int = 0
    preemptions: int = 0
    memory_share: float = 0.0  # of its rank's pool in use once it was admitted
    received: bool = False  # its KV and first token came from a prefill pool
    todo: int = 0  # prompt tokens still to compute
    held: Path | None = None  # pinned in the rank's cache; None if none of it will stay there
    held_tokens: int = 0  # of that path
    private: float = 0.0  # pool room outside the cache
    added: float = 0.0  # pool room that its admission took, cached or not
    rate: float = 0.0  # tokens per decode step
    start_step: int = 0
    answered_before: int = 0  # tokens, up to its last preemption

    def grown(self, step: int) -> int:
        """Tokens decoded since it last started to."""
        return int(self.rate * (step - self.start_step))

    def answered(self, step: int) -> int:
        return self.answered_before + 1 + self.grown(step)
