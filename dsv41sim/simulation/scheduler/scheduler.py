"""One attention rank: its queue, its running requests and its share of KV memory."""

from bisect import bisect_left
from collections import deque
from heapq import heapify, heappush
from itertools import count, islice
from math import ceil, inf

from dsv41sim.engines.scheduling import PrefixRefresh
from dsv41sim.simulation.cache.prefix_cache import NO_BRANCH, PrefixCache
from dsv41sim.simulation.cache.tiers import OffloadTier
from dsv41sim.simulation.cache.window_tails import TailPool, Tails, TailsInKvPool
from dsv41sim.simulation.scheduler.config import SchedulerConfig
from dsv41sim.simulation.scheduler.hits import settle_hit
from dsv41sim.simulation.scheduler.request import Request
from dsv41sim.simulation.scheduler.reservation import OutputReservation

SLACK_TOKENS = 1e-6  # running sums of fractional tokens round


class Scheduler:
    """Admits requests in order while they fit, and preempts one when they outgrow the pool.

    Every decoding request gains its own constant `rate` of tokens a step, so sums over them are
    a base plus `rate * step`, and no step has to visit them.
    """

    def __init__(self, number: int, config: SchedulerConfig, tiers: list[OffloadTier]) -> None:
        self.number = number
        self.config = config
        self.tiers = tiers
        self.cache = PrefixCache(config.prefix_lifetime_s)
        self.tails: Tails | None = None
        if config.keeps_prefixes and config.window_tails:
            self.tails = TailPool(config.page_tokens, config.window_tokens)
        elif config.keeps_prefixes and config.snapshot_tokens:
            self.tails = TailsInKvPool(config.page_tokens, config.snapshot_tokens, self.cache)
        self.waiting: deque[Request] = deque()
        self.prefilling: deque[Request] = deque()
        self.decoding: list[tuple[int, int, Request]] = []  # heap by last step, then order of start
        self._starts = count()
        self._steps_with_queue = count()
        self.running = 0
        self.retry_step: float = 0  # the head of the queue does not fit before it, unless something leaves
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
        self._overhead_tokens = ceil(config.request_tokens) + 3 * config.page_tokens  # at the most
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
        running, windows, freed = self.running, config.prefill_tokens_ratio * in_flight, 0.0
        if running >= config.max_requests:
            self.retry_step = inf
            return False
        if overlapped and self._freed_s == now_s:
            running, freed = running + self._freed_requests, self._freed_tokens
            if running >= config.max_requests:
                return False
        spare_tokens = self.spare_tokens - (request.prompt + request.output + self._overhead_tokens)
        if spare_tokens < windows + freed and running:  # a lone request always starts
            if self._reservation:
                if not self._fits_with_answers(request, self._reservation, step, now_s, freed):
                    return False
            elif not self._fits(request, step, now_s, windows + freed):
                return False
        private = self.private_base + self.rate * step
        room = config.kv_tokens - private - windows  # for the cache
        self.waiting.popleft()
        self.spare_tokens = spare_tokens

        cache = self.cache
        shared = cached = 0
        pinned = cache.pinned_tokens
        if config.keeps_prefixes and (request.path or request.tail):
            if cache.cached_tokens > room or config.prefix_lifetime_s < inf:
                cache.trim(room, now_s)
            if config.snapshot_tokens and self.tails:
                # Pages that lack a window are computed again, into new ones.
                cached = cache.match(request.path, now_s)[0]
                kept = self.tails.match(request.path, cached - cached % config.page_tokens)
                cache.abandon(request.path, kept)
            shared, missed = cache.pin(request.path)
            cached = max(cached, shared - missed)
            request.held, request.held_tokens = request.path, shared
        unshared = request.prompt - shared if request.prompt > shared else 0
        own = request.private = config.request_tokens + unshared
        self.private_base += own
        self.running += 1
        if reservation := self._reservation:
            request.added = unshared + cache.pinned_tokens - pinned
            reservation.admit(request, now_s)
        if request.received:
            request.received, request.todo = False, 0
            return True

        settle_hit(request, cached, config, self.tails, self.tiers, now_s)
        if not request.preemptions:
            request.admitted_s = now_s
            request.memory_share = (private + own + cache.pinned_tokens) / config.kv_tokens
        return True

    def refresh_waiting(self, refresh: PrefixRefresh, step: int, now_s: float, scheduled_s: float) -> None:
        """If it is due, make the waiting requests' hits the last to be evicted, in their order."""
        leaving = self._freed_requests if scheduled_s < now_s == self._freed_s else 0
        is_full = self.running + leaving >= self.config.max_requests or self.retry_step > step
        if self.waiting[0].ready_s > scheduled_s or (is_full and not self.prefilling):
            return
        if next(self._steps_with_queue) % refresh.every_steps:
            return
        self.cache.trim(self.config.kv_tokens - self.private_base - self.rate * step, now_s)
        for request in reversed(list(islice(self.waiting, refresh.requests))):
            hit = self.cache.match(request.path, now_s)[0]
            hit -= hit % self.config.page_tokens
            if hit and self.tails:
                hit = self.tails.match(request.path, hit)
                self.tails.save(request.path, hit, now_s)
            self.cache.touch(request.path, hit, now_s)

    def save_tail(self, request: Request, now_s: float) -> int:
        """Keep the window at the end of a prompt or, in a pool of tails, of every chunk.

        Gives the slots that this adds to such a pool, which are some of the chunk's own.
        """
        if isinstance(tails := self.tails, TailPool):
            used_slots, decodes_next = tails.used_slots, not request.todo and request.steps > 0
            tails.save(request.path, request.prompt - request.todo, now_s, locked=decodes_next)
            return tails.used_slots - used_slots
        if tails and not request.todo:
            tails.save(request.path, request.prompt, now_s)
        return 0

    def hold_windows(self, in_flight: int, step: int, now_s: float) -> None:
        """Make room for the windows of all prompt tokens in flight, by evicting tails or cached pages."""
        config = self.config
        if isinstance(self.tails, TailPool) and (pool := config.window_tails):
            slots = pool.slots + pool.slots_per_kv_token * config.kv_tokens
            locked_slots = config.page_tokens  # the last page of a decoding request's prompt
            slots -= in_flight + len(self.decoding) * (pool.request_slots + locked_slots)
            self.tails.trim(slots + config.page_tokens)  # the oldest works with only its last page
            return
        if isinstance(self.tails, TailsInKvPool):
            self.tails.let_go(step, now_s)
        private = self.private_base + self.rate * step
        room = config.kv_tokens - private - config.prefill_tokens_ratio * in_flight
        if self.prefilling:  # a prompt is counted whole, but takes its pages chunk by chunk
            room += self.prefilling[0].todo
        if self.cache.cached_tokens > room:
            self.cache.trim(room, now_s)

    def _fits(self, request: Request, step: int, now_s: float, passing: float) -> bool:
        """Whether a whole prompt and its windows fit. `passing` is room that is about to be free."""
        config = self.config
        cached, _, pinned = self.cache.match(request.path, now_s)
        prompt = max(request.prompt, sum(tokens for _, tokens in request.path))
        needed = config.request_tokens + prompt - pinned + self._rounding_tokens(request.prompt)
        if not request.received:
            hit = max(cached - cached % config.page_tokens, request.known_hit)
            held = request.prompt - max(hit - config.window_tokens, 0)  # tokens with a window
            held = min(held, config.window_tokens + 2 * config.max_batched_tokens)
            page = config.window_page_tokens  # one window and one of these are part of its fixed room
            needed += config.prefill_tokens_ratio * max(held + -held % page - config.window_tokens - page, 0)
        left = self._left_tokens(step + 1, needed + passing) + passing
        if left < 0 and self.running:
            self.retry_step = inf
        return left >= passing

    def _fits_with_answers(
        self, request: Request, reservation: OutputReservation, step: int, now_s: float, freed: float
    ) -> bool:
        """Whether a prompt's pages, a spare one and the growth of all answers fit."""
        page = self.config.page_tokens
        prompt = request.prompt - self.cache.match(request.path, now_s)[2]
        pages = prompt + -request.prompt % page + page
        needed = pages + reservation.starting_tokens() + freed
        if self._left_tokens(step, needed + request.output + reservation.most_tokens) > 0:
            return True
        left = self._left_tokens(step, needed, exact=True)
        follows_another = reservation.admitted_s == now_s
        if follows_another and left + pages <= reservation.all_answers_tokens(self.decoding, step):
            return False  # an overbooked pool admits one request a step
        left -= reservation.peak_tokens(prompt, request.output, self.decoding, step, freed)
        if left <= 0 and self.running and not (freed or reservation.starting):
            # As answers fill their pages, less is to come while no more is used.
            self.retry_step = step + 1 + int(-left / self.rate) if self.decoding else inf
        return left > 0

    def _rounding_tokens(self, tokens: float) -> float:
        """The pool's sums take each request's last page to be half full. This is what one takes beyond."""
        page = self.config.page_tokens
        return -tokens % page - page / 2 if page > 1 else 0

    def _left_tokens(self, step: int, needed: float = 0, exact: bool = False) -> float:
        """Free room less `needed`. Pages are counted one by one where that could change its sign."""
        left = self.free_tokens(step) - needed
        if exact or 2 * abs(left) < len(self.decoding) * self.config.page_tokens:
            for _, _, each in self.decoding:
                left -= self._rounding_tokens(each.prompt + each.grown(step))
        return left

    def steps_that_fit(self, step: int, steps: int) -> int:
        """How many of these decode steps the pool has pages for; at least one."""
        if self._left_tokens(step + steps) >= 0:
            return steps
        return bisect_left(range(1, steps), True, key=lambda ahead: self._left_tokens(step + ahead) < 0) or 1

    def start_decoding(self, request: Request, step: int) -> None:
        request.rate = rate = (request.output - 1) / request.steps
        request.start_step = step
        if self._reservation:
            del self._reservation.starting[request]
        elif isinstance(self.tails, TailsInKvPool):  # until the window has left the tail's first page
            tokens = self.config.window_page_tokens - request.prompt % self.config.page_tokens
            self.tails.hold(request.path, request.prompt, step + min(max(tokens / rate, 0), request.steps))
        self.rate += rate
        self.context_base += request.prompt - rate * step
        self.private_base -= rate * step
        heappush(self.decoding, (step + request.steps, next(self._starts), request))

    def make_room(self, step: int, now_s: float) -> None:
        """Preempt until the next step fits."""
        while self.decoding and self.running > 1 and self._left_tokens(step + 1) < 0:
            self._preempt(step, now_s)

    def _preempt(self, step: int, now_s: float) -> None:
        """Send a decoding request back to the queue; it will compute its KV again."""
        if self.config.resumes_first:  # the newest
            entry = max(self.decoding, key=lambda entry: entry[1])
        else:
            entry = min(self.decoding, key=lambda entry: (entry[2].answered(step), -entry[2].prompt))
        self.decoding.remove(entry)
        heapify(self.decoding)
        request = entry[2]
        steps_done = step - request.start_step
        produced = 1 + request.grown(step)
        if self.config.keeps_prefixes:
            kept = request.prompt + produced if self.config.resumes_first else request.prompt
            self._cache_own_tokens(request, kept, now_s)
        self.release(request, step, now_s, answer_tokens=0)
        request.prompt += produced
        request.answered_before += produced
        request.output -= produced
        request.steps = min(request.steps - steps_done, request.output - 1)
        request.preemptions += 1
        if self.config.resumes_first:
            self.waiting.appendleft(request)
        else:
            self.waiting.append(request)
        self.retry_step = step + 1

    def _cache_own_tokens(self, request: Request, tokens: int, now_s: float) -> None:
        """Give a request's first `tokens` a path in the cache, so that it can find them when it resumes."""
        cache, own_branch = self.cache, NO_BRANCH - 1 - request.index
        path = tuple(span for span in request.path if span[0] != own_branch)
        if (own_tokens := tokens - 1 - sum(length for _, length in path)) > 0:
            path += ((own_branch, own_tokens),)
        pinned = cache.pinned_tokens
        request.held_tokens = cache.pin(path)[0]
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
            ended = request.prompt + answer_tokens  # a last page that is not full is not kept
            beyond_path = ended - ended % self.config.page_tokens - request.held_tokens
            cache.release(request.held, now_s, beyond_path if beyond_path > 0 else 0)
            request.held = None
        if answer_tokens and isinstance(self.tails, TailPool):
            self.tails.finish(request.path, request.prompt, answer_tokens)
        if self._freed_s != now_s:
            self._freed_s, self._freed_requests, self._freed_tokens = now_s, 0, 0.0
        self._freed_requests += 1
        self._freed_tokens += pinned - cache.pinned_tokens + request.private + answer_tokens
        self.running -= 1
        self.spare_tokens += request.prompt + request.output + self._overhead_tokens
        self.retry_step = 0
        self.private_base += rate * request.start_step - request.private
        if rate:
            self.rate -= rate
            self.context_base -= request.prompt - rate * request.start_step
            request.rate = 0.0
        if self._reservation:
            self._reservation.release(request)
        if not self.running:  # start afresh, so that rounding never adds up
            self.rate = self.context_base = self.private_base = 0.0
