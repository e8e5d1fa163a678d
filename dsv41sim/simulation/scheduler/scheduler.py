"""One attention rank: its queue, its running requests and its share of KV memory."""

from collections import deque
from heapq import heapify, heappush
from math import ceil, inf

from dsv41sim.readers.traces.prefixes import Path
from dsv41sim.simulation.cache.prefix_cache import NO_BRANCH, PrefixCache
from dsv41sim.simulation.cache.tiers import OffloadTier
from dsv41sim.simulation.cache.window_tails import TailPool, TailsInKvPool
from dsv41sim.simulation.scheduler.config import SchedulerConfig
from dsv41sim.simulation.scheduler.request import Request
from dsv41sim.simulation.scheduler.reservation import OutputReservation

SLACK_TOKENS = 1e-6  # running sums of fractional tokens round


class Scheduler:
    """Admits requests in order while they fit, and preempts the newest when they outgrow the pool.

    Every decoding request gains its own constant `rate` of tokens a step, so sums over them are
    a base plus `rate * step`, and no step has to visit them.
    """

    def __init__(self, number: int, config: SchedulerConfig, tiers: list[OffloadTier]) -> None:
        self.number = number
        self.config = config
        self.tiers = tiers
        self.cache = PrefixCache(config.prefix_lifetime_s)
        self.tails: TailPool | TailsInKvPool | None = None
        if config.keeps_prefixes and config.window_tails:
            self.tails = TailPool(config.page_tokens, config.window_tokens)
        elif config.keeps_prefixes and config.snapshot_tokens:
            self.tails = TailsInKvPool(config.page_tokens, config.snapshot_tokens, self.cache)
        self.waiting: deque[Request] = deque()
        self.prefilling: deque[Request] = deque()
        self.decoding: list[tuple[int, int, Request]] = []  # heap by last step
        self.running = 0
        self.blocked = False  # the head of the queue does not fit until something leaves
        # Room left were every running request at its end and sharing nothing, and one prompt at its peak.
        most_windows = 2 * config.prefill_tokens_ratio * config.max_batched_tokens
        self.spare_tokens = int(config.kv_tokens - most_windows)
        self.chunk_tokens = 0  # of the prefill step that ends at `chunk_end_s`
        self.chunk_end_s = -1.0
        self.rate = 0.0
        self.context_base = 0.0
        self.private_base = 0.0
        self.peak_tokens = 0.0
        self.prefilled_tokens = 0
        self._fixed_tokens = config.request_tokens  # of each running request
        self._overhead_tokens = ceil(self._fixed_tokens) + 2 * config.page_tokens  # at the most
        self._reservation = OutputReservation(config.page_tokens) if config.reserves_output else None
        self._freed_s = -1.0  # when requests last ended, how many, and their room
        self._freed_requests = 0
        self._freed_tokens = 0.0

    def free_tokens(self, step: int) -> float:
        """Pool room that no running request needs. Cached prefixes give way."""
        used = self.cache.pinned_tokens + self.private_base + self.rate * step
        return self.config.kv_tokens - used + SLACK_TOKENS

    def admit(self, request: Request, step: int, now_s: float, in_flight: int, overlapped: bool) -> bool:
        """Start the head of the queue, if its whole prompt fits.

        `in_flight` counts the prompt tokens of the step before and of this one so far. An `overlapped` step
        was scheduled while the one before ran, and so cannot use what that one freed.
        """
        config = self.config
        running, passing = self.running, config.prefill_tokens_ratio * in_flight
        if running >= config.max_requests:
            self.blocked = True
            return False
        private = self.private_base + self.rate * step
        room = config.kv_tokens - private - passing  # for the cache
        if overlapped and self._freed_s == now_s:
            running += self._freed_requests
            passing += self._freed_tokens
            if running >= config.max_requests:
                return False
        if reservation := self._reservation:  # each prompt has a spare page until it is done
            passing += config.page_tokens * len(reservation.starting)
        spare_tokens = self.spare_tokens - (request.prompt + request.output + self._overhead_tokens)
        if spare_tokens < passing and running:  # a lone request always starts
            free = self.free_tokens(step + 1)
            if (
                reservation
                and reservation.admitted_s == now_s
                and reservation.is_overbooked(self.decoding, step, free)
            ):
                return False  # it then admits one request a step
            left = free - self._needed_tokens(request, step, now_s, free - passing)
            if left < passing:
                self.blocked = left < 0 and self.running > 0
                return False
        self.waiting.popleft()
        self.spare_tokens = spare_tokens

        cache = self.cache
        shared = cached = 0
        pinned = cache.pinned_tokens
        if config.keeps_prefixes and (request.path or request.tail):
            if cache.cached_tokens > room or config.prefix_lifetime_s < inf:
                cache.trim(room, now_s)
            if config.snapshot_tokens:  # pages that lack a window are computed again, into new ones
                cached = cache.match(request.path, now_s)[0]
                cache.abandon(request.path, self._resumable_tokens(request.path, cached))
            shared, missed = cache.pin(request.path)
            cached = max(cached, shared - missed)
            request.held = request.path
        own = request.private = self._fixed_tokens + (
            request.prompt - shared if request.prompt > shared else 0
        )
        self.private_base += own
        self.running += 1
        if reservation:
            request.added = own - self._fixed_tokens + cache.pinned_tokens - pinned
            reservation.admit(request, now_s)
        if request.received:
            request.received, request.todo = False, 0
            return True

        self._reuse(request, cached, now_s)
        if not request.preemptions:
            request.admitted_s = now_s
            request.memory_share = (private + own + cache.pinned_tokens) / config.kv_tokens
        return True

    def hold_windows(self, in_flight: int, chunks: int, step: int, now_s: float) -> None:
        """Make room for the windows of all prompt tokens in flight, by evicting tails or cached pages."""
        config = self.config
        if isinstance(self.tails, TailPool) and (pool := config.window_tails):
            slots = pool.slots + pool.slots_per_kv_token * config.kv_tokens
            slots -= in_flight + len(self.decoding) * pool.request_slots
            # The newest tails lie in the chunks' own slots, and the oldest works with only its last page.
            self.tails.trim(slots + (2 * chunks + 1) * config.page_tokens)
            return
        private = self.private_base + self.rate * step
        room = config.kv_tokens - private - config.prefill_tokens_ratio * in_flight
        if self.cache.cached_tokens > room:
            self.cache.trim(room, now_s)

    def _needed_tokens(self, request: Request, step: int, now_s: float, free: float) -> float:
        """The free room without which the engine does not admit a request."""
        config = self.config
        prompt = max(request.prompt, sum(tokens for _, tokens in request.path))
        cached, _, pinned = self.cache.match(request.path, now_s)
        needed = self._fixed_tokens + prompt - pinned
        if self._reservation:
            reserved = self._reservation.needed_tokens(
                prompt - pinned, request.output, self.decoding, step, free
            )
            return max(reserved, needed + config.rows_per_decode)
        if not request.received:
            # Its last window is part of its fixed room already.
            computed = max(prompt - max(cached, request.known_hit, config.window_tokens), 0)
            needed += config.prefill_tokens_ratio * min(computed, 2 * config.max_batched_tokens)
        return needed + config.rows_per_decode

    def _resumable_tokens(self, path: Path, cached: int) -> int:
        """How many of a prompt's cached tokens are a hit: whole pages, up to a window that was kept."""
        cached -= cached % self.config.page_tokens
        return self.tails.match(path, cached) if self.tails else cached

    def _reuse(self, request: Request, cached: int, now_s: float) -> None:
        """Settle what a request must load and compute, given its match on the GPU."""
        config, known = self.config, request.known_hit
        kept, replay = config.replay_tokens is None, config.replay_tokens or 0
        hit = self._resumable_tokens(request.path, cached)
        if self.tails:
            self.tails.save(request.path, hit, now_s)
            if cached - hit >= config.page_tokens:  # prompts part here, so the next such one will hit
                self.tails.save(request.path, cached - cached % config.page_tokens, now_s)
        with_window = hit if kept else 0
        if known > hit and config.keeps_prefixes:
            hit, with_window = known, known if kept else 0
        gpu_hit, source = hit, 0
        for tier in self.tiers:
            found, found_window = tier.match(request.path, now_s)
            found -= found % config.page_tokens
            if known > found:
                found, found_window = known, known if tier.cache.windows else 0
            with_window = max(with_window, found_window)
            if found > hit:
                request.ready_s = max(request.ready_s, tier.load(found - hit, now_s))
                hit, source = found, tier.number
        replayed = 0 if with_window >= hit else replay if replay < hit else hit
        if hit > request.prompt:
            hit, gpu_hit = request.prompt, min(gpu_hit, request.prompt)
        request.todo = request.prompt - hit + replayed or 1  # the last token gives the logits
        if not request.preemptions:
            request.hit, request.gpu_hit, request.hit_tier = hit, gpu_hit, source
            request.replayed = replayed

    def start_decoding(self, request: Request, step: int) -> None:
        request.rate = rate = (request.output - 1) / request.steps
        request.start_step = step
        if self._reservation:
            del self._reservation.starting[request]
        self.rate += rate
        self.context_base += request.prompt - rate * step
        self.private_base -= rate * step
        heappush(self.decoding, (step + request.steps, request.index, request))

    def make_room(self, step: int, now_s: float) -> None:
        """Preempt until the next step fits."""
        while self.decoding and self.running > 1 and self.free_tokens(step + 1) < 0:
            self._preempt(step, now_s)

    def _preempt(self, step: int, now_s: float) -> None:
        """Send the newest decoding request back to the queue; it will compute its KV again."""
        entry = max(self.decoding, key=lambda entry: (entry[2].start_step, entry[1]))
        self.decoding.remove(entry)
        heapify(self.decoding)
        request = entry[2]
        steps_done = step - request.start_step
        produced = 1 + int(request.rate * steps_done)
        if self.config.keeps_prefixes:
            kept = request.prompt + produced if self.config.resumes_first else request.prompt
            self._cache_own_tokens(request, kept, now_s)
        self.release(request, step, now_s, answer_tokens=0)
        request.prompt += produced
        request.output -= produced
        request.steps = min(request.steps - steps_done, request.output - 1)
        request.preemptions += 1
        if self.config.resumes_first:
            self.waiting.appendleft(request)
        else:
            self.waiting.append(request)
        self.blocked = True

    def _cache_own_tokens(self, request: Request, tokens: int, now_s: float) -> None:
        """Give a request's first `tokens` a path in the cache, so that it can find them when it resumes."""
        cache, own_branch = self.cache, NO_BRANCH - 1 - request.index
        path = tuple(span for span in request.path if span[0] != own_branch)
        if (own_tokens := tokens - 1 - sum(length for _, length in path)) > 0:
            path += ((own_branch, own_tokens),)
        pinned = cache.pinned_tokens
        cache.pin(path)
        cache.release(request.held or (), now_s)
        self.private_base -= cache.pinned_tokens - pinned
        request.private -= cache.pinned_tokens - pinned
        request.path = request.held = path
        request.tail = 0

    def release(self, request: Request, step: int, now_s: float, answer_tokens: int) -> None:
        """Free a request's memory. Its prompt and answer stay cached until the room is needed."""
        cache, rate = self.cache, request.rate
        private = self.private_base + self.rate * step
        pinned = cache.pinned_tokens
        if pinned + private > self.peak_tokens:
            self.peak_tokens = pinned + private
        if cache.cached_tokens + private > self.config.kv_tokens:  # what decoding has pushed out
            cache.trim(self.config.kv_tokens - private, now_s)
        if request.held is not None:
            cache.release(request.held, now_s, request.tail + answer_tokens)
            request.held = None
        if answer_tokens and isinstance(self.tails, TailPool):
            self.tails.finish(request.path, request.prompt, answer_tokens, now_s)
        if self._freed_s != now_s:
            self._freed_s, self._freed_requests, self._freed_tokens = now_s, 0, 0.0
        self._freed_requests += 1
        self._freed_tokens += pinned - cache.pinned_tokens + request.private + answer_tokens
        self.running -= 1
        self.spare_tokens += request.prompt + request.output + self._overhead_tokens
        self.blocked = False
        self.private_base += rate * request.start_step - request.private
        if rate:
            self.rate -= rate
            self.context_base -= request.prompt - rate * request.start_step
            request.rate = 0.0
        if self._reservation:
            self._reservation.release(request)
        if not self.running:  # start afresh, so that rounding never adds up
            self.rate = self.context_base = self.private_base = 0.0
