"""SGLang's admission, which reserves room for answers (srt/mem_cache/prefill_budget.py).

Answers' lengths are taken as known, as they are in a benchmark. Where they are not, SGLang reserves a
share of each request's `max_tokens`.
"""

from collections.abc import Sequence

from dsv41sim.simulation.scheduler.request import Request

Decoding = Sequence[tuple[int, int, Request]]  # each with its last step


class OutputReservation:
    def __init__(self, page_tokens: int) -> None:
        self.page = page_tokens
        self.starting: dict[Request, None] = {}  # admitted, and not yet decoding
        self.admitted_s = -1.0
        self.most_tokens = 0  # that running requests could still need

    def admit(self, request: Request, now_s: float) -> None:
        self.starting[request] = None
        self.admitted_s = now_s
        self.most_tokens += request.output + self.page

    def release(self, request: Request) -> None:
        self.starting.pop(request, None)
        self.most_tokens -= request.output + self.page

    def starting_tokens(self) -> float:
        """What starting prompts hold beyond the half page that the pool counts: the rest, and a spare one."""
        return sum(-request.prompt % self.page + self.page / 2 for request in self.starting)

    def all_answers_tokens(self, decoding: Decoding, step: int) -> float:
        """The growth if all running requests were at their ends at once."""
        to_come = sum(request.rate * (last_step - step) + 1 for last_step, _, request in decoding)
        return to_come + sum(request.output for request in self.starting)

    def peak_tokens(self, prompt: int, output: int, decoding: Decoding, step: int, freed: float) -> float:
        """The peak growth as all answers lengthen and end, a new one included. `freed` is about to be."""
        ends: list[tuple[float, float]] = [(output, prompt)]
        ends += [(request.output, request.added) for request in self.starting]
        for last_step, _, request in decoding:
            held = request.added + request.rate * (step - request.start_step)
            ends.append((request.rate * (last_step - step) + 1, held))
        peak = 0.0
        for done, (tokens_left, tokens_held) in enumerate(sorted(ends)):
            peak = max(peak, (tokens_left + 1) * (len(ends) - done) - freed)
            freed += tokens_held
        return peak
