"""Which column of a table, or key of a JSON record, holds which fact of a request."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from dsv41sim.errors import InputError
from dsv41sim.readers.traces.times import UNIT_NAMES

_COUNTED = ("{}tokens", "{}tokencount", "{}length", "{}len", "{}tok", "{}toks", "{}sequencelength",
            "{}seqlen", "num{}tokens", "n{}tokens", "tokens{}", "{}tokensnum", "total{}tokens")  # fmt: skip


def _counts_of(*things: str) -> list[str]:
    return [pattern.format(thing) for thing in things for pattern in _COUNTED]


# In lower case, without spaces, punctuation or a unit. Of two columns for one fact, the earlier name wins.
_NAMES = {
    "time": ["arrival", "arrivaltime", "arrivaltimestamp", "arrivedat", "arrivalts", "receivedat", "sentat",
             "sendtime", "requeststart", "requeststarttime", "starttime", "starttimestamp", "startedat",
             "startts", "start", "timestamp", "requesttimestamp", "requestedat", "createdat", "created",
             "createtime", "datetime", "ts", "eventtime", "timegenerated", "unixtime", "epoch", "time",
             "requesttime", "t", "offset", "timeoffset"],
    "gap": ["interarrival", "interarrivaltime", "iat", "gap"],
    "date": ["date", "day"],
    "input_tokens": [*_counts_of("input", "prompt", "context", "request", "prefill", "in"),
                     "isl", "promptevalcount", "input", "in", "prompt"],
    "output_tokens": [*_counts_of("output", "completion", "generated", "generation", "gen", "response",
                                  "decode", "out", "candidates"),
                      "osl", "evalcount", "output", "out", "completion"],
    "cached_tokens": [*_counts_of("cached", "cachedinput", "cachedprompt", "inputcached", "promptcached",
                                  "cacheread", "cachereadinput", "cachehit", "promptcachehit", "cache",
                                  "prefixcachehit", "prefixhit", "cachedprefix", "cachedcontent", "hit"),
                      "cached"],
    "cache_write_tokens": ["cachecreationinputtokens", "cachewriteinputtokens"],
    "thought_tokens": ["thoughtstokencount"],
    "request_count": ["numrequests", "nrequests", "nummodelrequests", "requestcount", "totalrequests",
                      "requests"],
    "images": ["images", "numimages", "imagecount"],
    "session": ["session", "sessionid", "conversation", "conversationid", "convid", "threadid"],
    "block_ids": ["hashids", "blockids", "blockhashes"],
}  # fmt: skip
_FACTS = {name: (fact, rank) for fact, names in _NAMES.items() for rank, name in enumerate(names)}
_TIME_SUFFIX = re.compile(rf"(?:in|unix|epoch)?(?P<unit>{'|'.join(UNIT_NAMES)})?(?:utc|iso|unix|epoch)?")
_OWN_TIMES = ("time", "times", "timems")
MAX_NAMES_SHOWN = 12
IDS_DECIDE = "Hits come from the trace's block ids, so its cached tokens are ignored."


@dataclass(frozen=True)
class Columns:
    names: Sequence[str]
    places: dict[str, int]  # by fact
    time_unit: str | None  # where the name of the time column states one
    time_may_be_latency: bool = False

    @property
    def has_lengths(self) -> bool:
        return {"input_tokens", "output_tokens"} <= self.places.keys()

    @property
    def input_parts(self) -> list[str]:
        """The facts that add up to the prompt. Anthropic's and Bedrock's input leaves out what is cached."""
        own_name = plain_name(self.name("input_tokens")).endswith("inputtokens")
        parts = (
            ["cached_tokens", "cache_write_tokens"] if own_name and self.name("cache_write_tokens") else []
        )
        return ["input_tokens", *(fact for fact in parts if fact in self.places)]

    @property
    def output_parts(self) -> list[str]:
        """Gemini counts thoughts apart from the answer."""
        return [fact for fact in ("output_tokens", "thought_tokens") if fact in self.places]

    @property
    def sums(self) -> list[str]:
        """A note for each length that is a sum of columns."""
        return [
            f"The trace's {side} is {' + '.join(self.name(fact).rpartition('.')[2] for fact in parts)}."
            for side, parts in (("input", self.input_parts), ("output", self.output_parts))
            if len(parts) > 1
        ]

    @property
    def ignored(self) -> list[str]:
        used = set(self.places.values())
        return [name.strip() for place, name in enumerate(self.names) if place not in used and name.strip()]

    def name(self, fact: str) -> str:
        return self.names[self.places[fact]].strip() if fact in self.places else ""


def find_columns(names: Sequence[str], origin: str) -> Columns:
    found: dict[str, list[tuple[int, int, str | None]]] = {}
    for place, name in enumerate(names):
        if match := _fact(name):
            fact, rank, unit = match
            found.setdefault(fact, []).append((rank, place, unit))
    if "time" in found:
        found.pop("gap", None)
    elif "date" in found and "gap" not in found:
        found["time"] = found.pop("date")
    best = {fact: min(candidates) for fact, candidates in found.items()}
    if "time" in found and plain_name(names[found["time"][0][1]]) in _OWN_TIMES:
        best["time"] = found["time"][0]  # our own name, ahead of any other
    clock = best.get("time") or best.get("gap")
    places = {fact: place for fact, (_, place, _) in best.items()}
    # nginx's `request_time` is a latency, and so may a `time` be that stands beside another clock.
    time = plain_name(names[places["time"]]) if "time" in places else ""
    may_be_latency = time.startswith("requesttime") or (time in _OWN_TIMES and len(found["time"]) > 1)
    columns = Columns(names, places, clock[2] if clock else None, may_be_latency)
    for fact in columns.places if columns.has_lengths else ():
        if [name.strip() for name in names].count(columns.name(fact)) > 1:
            raise InputError(f"{origin} has two columns named {columns.name(fact)!r}. Rename or remove one.")
    return columns


def plain_name(name: str) -> str:
    return re.sub("[^a-z0-9]", "", re.sub("[µμ]", "u", name[:200].lower()))


def _fact(name: str) -> tuple[str, int, str | None] | None:
    """The fact, the name's rank and its unit. A nested name, as `usage.prompt_tokens`, goes by its end."""
    last = name.removesuffix(".value").rpartition(".")[2]
    for plain in dict.fromkeys((plain_name(name), plain_name(last))):
        for end in range(min(len(plain), 30), 0, -1):
            fact, rank = _FACTS.get(plain[:end], ("", 0))
            if fact in ("time", "gap") and (suffix := _TIME_SUFFIX.fullmatch(plain[end:])):
                if plain[:end] != "t" or not name.isalpha() or end == len(plain):  # `th` is no time in hours
                    is_plural = suffix[0] == "s" and re.search("([a-z]s|[A-Z]S)$", name.strip())
                    return fact, rank, None if is_plural else UNIT_NAMES.get(suffix["unit"])
            elif fact and end == len(plain):
                return fact, rank, None
    return None


def listing(names: Sequence[str]) -> str:
    shown = ", ".join(ascii(name[:40])[1:-1] if not name.isprintable() else name[:40]
                      for name in names[:MAX_NAMES_SHOWN])  # fmt: skip
    return shown if len(names) <= MAX_NAMES_SHOWN else f"{shown} and {len(names) - MAX_NAMES_SHOWN} more"


def ignored_note(names: Sequence[str]) -> list[str]:
    return [f"Ignored in the trace: {listing(names)}."] if names else []


def several_requests(name: str, count: float) -> str:
    return f"{name[:40]} is {count:,.0f}, so this is a sum of requests. Export one row for each request"


def cached_above_input(cached_tokens: float, input_tokens: float) -> str:
    return (
        f"{cached_tokens:,.0f} cached tokens are more than the {input_tokens:,.0f} input tokens. "
        "The input must include them: add them to it where a log counts them apart"
    )
