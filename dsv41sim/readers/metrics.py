"""Saved Prometheus /metrics pages of one server: one scrape, or the window between two."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite

from dsv41sim.engines.metrics import PROCESS_START, Activity, Exporter, Labels, Samples, Window
from dsv41sim.engines.registry import all_engines
from dsv41sim.errors import InputError
from dsv41sim.files import PathLike, read_text

MAX_SCRAPE_BYTES = 16 * 10**6
MAX_VALUE = 1e18
SERVER_LABELS = ("instance", "pod")  # that Prometheus adds to what it collects
_COUNTING = ("_total", "_sum", "_count")
_SAVE = "Save the page as it is: curl -o FILE http://HOST:PORT/metrics."


@dataclass(frozen=True)
class Metrics:
    engine: str
    ranks: int  # attention ranks of one server that the page covers
    activity: Activity
    earlier: Activity | None  # from the server's start to the first of two scrapes
    notes: list[str]


@dataclass(frozen=True)
class _Scrape:
    path: PathLike
    engine: str
    exporter: Exporter
    samples: Samples

    @property
    def counters(self) -> Samples:
        """Told by their names, since a page that went through grep has lost its TYPE lines."""
        return {name: series for name, series in self.samples.items() if name.endswith(_COUNTING)}

    @property
    def start_marks(self) -> dict[tuple[str, Labels], float]:
        names = (PROCESS_START, *self.exporter.start_gauges)
        return {(name, key): value for name in names for key, value in self.samples.get(name, {}).items()}

    @property
    def started_s(self) -> float:
        return max(self.samples.get(PROCESS_START, {}).values(), default=0)

    @property
    def server(self) -> tuple[str, set[str], set[str]]:
        return self.engine, self.label_values("model_name"), self.label_values(self.exporter.rank_label)

    def label_values(self, name: str) -> set[str]:
        series = (labels for each in self.samples.values() for labels in each)
        return {value for labels in series for key, value in labels if key == name and value}

    def activity(self) -> Activity:
        return self.exporter.activity(Window(self.counters, (self.samples,)))


def read_metrics(paths: Sequence[PathLike]) -> Metrics:
    """Two scrapes may come in either order: counters only grow, unless the server restarted."""
    if not 1 <= len(paths) <= 2:
        raise InputError(f"Give one scrape of /metrics or two, not {len(paths)}: the first and the last.")
    scrapes = [_scrape(path) for path in paths]
    first, last = scrapes[0], scrapes[-1]
    if first.server != last.server:
        raise InputError(f"{first.path} and {last.path} are of different servers. Give two scrapes of one.")
    ranks = len(last.label_values(last.exporter.rank_label)) or 1

    def since_start(scrape: _Scrape, *notes: str) -> Metrics:
        return Metrics(scrape.engine, ranks, scrape.activity(), None, list(notes))

    if len(scrapes) == 1:
        return since_start(last, "One scrape averages over the server's life; two tell of the time between.")
    marks = first.start_marks
    same_start = all(marks.get(key, value) == value for key, value in last.start_marks.items())
    for before, after in (scrapes, scrapes[::-1]) if same_start else ():
        if (growth := _growth(before.counters, after.counters)) is None:
            continue
        activity = after.exporter.activity(Window(growth, (before.samples, after.samples)))
        if not activity.requests:
            return since_start(after, "No request ended between the scrapes, so this is since the start.")
        return Metrics(after.engine, ranks, activity, before.activity(), [])
    later = first if first.started_s > last.started_s else last
    return since_start(
        later, f"The counters were reset between the scrapes, so this uses {later.path} alone."
    )


def _growth(before: Samples, after: Samples) -> Samples | None:
    """None if a counter fell. A series that first appears in the later scrape grew from 0."""
    for name, series in before.items():
        if name in after and any(value > after[name].get(key, 0) for key, value in series.items()):
            return None
    return {
        name: {key: value - before.get(name, {}).get(key, 0) for key, value in series.items()}
        for name, series in after.items()
    }


def _scrape(path: PathLike) -> _Scrape:
    if "://" in str(path):
        raise InputError(f"Metrics are read from files, never from an address. {_SAVE}")
    exporters = {engine.name: engine.metrics for engine in all_engines() if engine.metrics}
    lines = [line.strip() for line in read_text(path, MAX_SCRAPE_BYTES).replace("\xa0", " ").splitlines()]
    found = [name for name, each in exporters.items() if any(line.startswith(each.prefix) for line in lines)]
    if not found:
        prefixes = " or ".join(repr(each.prefix) for each in exporters.values())
        raise InputError(f"{path} has no metric whose name starts with {prefixes}. {_SAVE}")
    if len(found) > 1:
        raise InputError(f"{path} has metrics of {' and '.join(found)}. Give those of one server.")
    exporter = exporters[found[0]]
    scrape = _Scrape(path, found[0], exporter, _samples(path, lines, exporter))
    for label in ("model_name", *SERVER_LABELS):
        if len(scrape.label_values(label)) > 1:
            raise InputError(f"{path} has metrics of several servers: {label} differs. Give those of one.")
    return scrape


def _samples(path: PathLike, lines: Sequence[str], exporter: Exporter) -> Samples:
    """The engine's own lines, less the buckets that fill most of a page. Others may be a shell's prompt."""
    from prometheus_client.parser import text_string_to_metric_families

    samples: Samples = defaultdict(dict)
    seen: dict[tuple[str, Labels], float] = {}
    for number, line in enumerate(lines, 1):
        if not line.startswith((exporter.prefix, PROCESS_START)) or "_bucket{" in line:
            continue
        try:
            (family,) = text_string_to_metric_families(line)
            name, labels, value = family.samples[0][:3]
            value = float(value)
        except (ValueError, IndexError, OverflowError):
            raise InputError(f"{path}, line {number}, is cut short or is not a metric. {_SAVE}") from None
        if not isfinite(value) and not name.endswith(_COUNTING):
            continue
        if not abs(value) <= MAX_VALUE or (value < 0 and name.endswith(("_total", "_count"))):
            raise InputError(f"{path}, line {number}: no server counts {value:g}. {_SAVE}")
        if seen.setdefault((name, frozenset(labels.items())), value) != value:
            raise InputError(
                f"{path}, line {number}, gives a metric a second value. Save each scrape in its own file."
            )
        key = frozenset(pair for pair in labels.items() if pair[0] not in exporter.copy_labels)
        samples[name][key] = max(value, samples[name].get(key, value))
    return dict(samples)
