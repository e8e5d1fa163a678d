"""One attention rank: its queue, its running requests and its share of KV memory."""

from collections import deque
from heapq import heapify, heappush
from math import ceil, inf

from dsv41sim.simulation.cache.prefix_cache import NO_BRANCH, PrefixCache
from dsv41sim.simulation.cache.tiers import OffloadTier
from dsv41sim.simulation.scheduler.config import SchedulerConfig
from dsv41sim.simulation.scheduler.request import Request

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
        self.cache = PrefixCache(config.prefix_lifetime_s, config.windows)
        self.waiting: deque[Request] = deque()
        self.prefilling: deque[Request] = deque()
        self.decoding: list[tuple[int, int, Request]] = []  # heap by last step
        self.running = 0
        self.blocked = False  # the head of the queue does not fit until something leaves
        self.spare_tokens = int(
            config.kv_tokens
        )  # were every running request at its end, and sharing nothing
        self.rate = 0.0
        self.context_base = 0.0
        self.private_base = 0.0
        self.peak_tokens = 0.0
        self.prefilled_tokens = 0
        self._fixed_tokens = config.request_tokens + config.snapshot_tokens  # of each running request
        self._overhead_tokens = ceil(self._fixed_tokens)

    def free_tokens(self, step: int) -> float:
        """WorkerPool room that no running request needs. Cached prefixes give way."""
        used = self.cache.pinned_tokens + self.private_base + self.rate * step
        return self.config.kv_tokens - used + SLACK_TOKENS

    def admit(self, request: Request, step: int, now_s: float) -> bool:
        """Start the head of the queue, if its whole prompt fits."""
        config = self.config
        spare_tokens = self.spare_tokens - (request.prompt + request.output + self._overhead_tokens)
        if self.running >= config.max_requests or (spare_tokens < 0 and not self._fits(request, step, now_s)):
            self.blocked = True
            return False
        self.waiting.popleft()
        self.spare_tokens = spare_tokens

        cache, private = self.cache, self.private_base + self.rate * step
        room = config.kv_tokens - private  # for the cache
        shared = missed = with_window = 0
        if caches := config.keeps_prefixes and (request.path or request.tail):
            if cache.cached_tokens > room or config.prefix_lifetime_s < inf:
                cache.trim(room, now_s)
            if config.windows:
                cache.windows = config.windows - self.running * config.windows_per_request
                with_window = cache.match(request.path, now_s)[1]
            shared, missed = cache.pin(request.path)
            request.held = request.path
        own = request.private = self._fixed_tokens + (
            request.prompt - shared if request.prompt > shared else 0
        )
        self.private_base += own
        self.running += 1
        if request.received:
            request.received, request.todo = False, 0
            return True

        self._reuse(request, shared - missed, with_window, now_s)
        if not request.preemptions:
            request.admitted_s = now_s
            request.memory_share = (private + own + cache.pinned_tokens) / config.kv_tokens
        if caches and config.prefill_tokens_ratio:
            batches = 2 * config.max_batched_tokens  # are in flight
            room -= own + config.prefill_tokens_ratio * (request.todo if request.todo < batches else batches)
            if cache.cached_tokens > room:
                cache.trim(room, now_s)
        return True

    def _fits(self, request: Request, step: int, now_s: float) -> bool:
        """Whether there is room for its prompt and for everyone's next step. A lone request always starts."""
        prompt = max(request.prompt, sum(tokens for _, tokens in request.path))
        needed = self._fixed_tokens + prompt - self.cache.match(request.path, now_s)[2]
        return not self.running or needed + self.config.rows_per_decode <= self.free_tokens(step + 1)

    def _reuse(self, request: Request, hit: int, with_window: int, now_s: float) -> None:
        """Settle what a request must load and compute, given its match on the GPU."""
        config, known = self.config, request.known_hit
        replay = config.replay_tokens
        if replay is None:
            hit, replay = with_window, 0
        if known > hit and config.keeps_prefixes:
            hit, with_window = known, known if config.windows else 0
        gpu_hit, source = hit, 0
        for tier in self.tiers:
            found, found_window = tier.match(request.path, now_s)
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
        steps_done, rate = step - request.start_step, request.rate
        if request.tail and request.held is not None:  # it will be back for its tail, so that needs a name
            span = (NO_BRANCH - 1 - request.index, request.tail)
            self.cache.pin((span,))
            self.private_base -= request.tail
            request.private -= request.tail
            request.path = request.held = (*request.held, span)
            request.tail = 0
        self.release(request, step, now_s)
        produced = 1 + int(rate * steps_done)
        request.prompt += produced
        request.output -= produced
        request.steps = min(request.steps - steps_done, request.output - 1)
        request.preemptions += 1
        self.waiting.appendleft(request)
        self.blocked = True

    def release(self, request: Request, step: int, now_s: float) -> None:
        """Free a request's memory. Its prompt stays cached until the room is needed."""
        cache, rate = self.cache, request.rate
        private = self.private_base + self.rate * step
        if cache.pinned_tokens + private > self.peak_tokens:
            self.peak_tokens = cache.pinned_tokens + private
        if request.held is not None:
            if cache.cached_tokens + private > self.config.kv_tokens:  # what decoding has pushed out
                cache.trim(self.config.kv_tokens - private, now_s)
            cache.release(request.held, now_s, request.tail + self.config.snapshot_tokens)
            request.held = None
        self.running -= 1
        self.spare_tokens += request.prompt + request.output + self._overhead_tokens
        self.blocked = False
        self.private_base += rate * request.start_step - request.private
        if rate:
            self.rate -= rate
            self.context_base -= request.prompt - rate * request.start_step
            request.rate = 0.0
        if not self.running:  # start afresh, so that rounding never adds up
            self.rate = self.context_base = self.private_base = 0.0
