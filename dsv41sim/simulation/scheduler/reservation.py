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
        self._most_tokens = 0  # that running requests could still need

    def admit(self, request: Request, now_s: float) -> None:
        self.starting[request] = None
        self.admitted_s = now_s
        self._most_tokens += request.output + self.page

    def release(self, request: Request) -> None:
        self.starting.pop(request, None)
        self._most_tokens -= request.output + self.page

    def is_overbooked(self, decoding: Decoding, step: int, free_tokens: float) -> bool:
        """Whether the pool could not hold all running requests at their ends at once."""
        if self._most_tokens < free_tokens:
            return False
        to_come = sum(request.rate * (last_step - step) for last_step, _, request in decoding)
        return to_come + sum(request.output + self.page for request in self.starting) >= free_tokens

    def needed_tokens(
        self, prompt: int, output: int, decoding: Decoding, step: int, free_tokens: float
    ) -> float:
        """A prompt's pages and a spare one, and the peak growth as all answers lengthen and end."""
        page = self.page
        needed: float = prompt + -prompt % page + page
        if (bound := needed + output + self._most_tokens) <= free_tokens:  # which settles it
            return bound
        # The pool's sums take each request's last page to be half full.
        ends: list[tuple[float, float]] = [(output, prompt)]
        for request in self.starting:
            needed += -request.prompt % page - page / 2
            ends.append((request.output, request.added))
        for last_step, _, request in decoding:
            grown = request.rate * (step - request.start_step)
            needed += -(request.prompt + grown) % page - page / 2
            ends.append((request.rate * (last_step - step), request.added + grown))
        peak = freed = 0.0
        for done, (tokens_left, tokens_held) in enumerate(sorted(ends)):
            peak = max(peak, tokens_left * (len(ends) - done) - freed)
            freed += tokens_held
        return needed + peak
