"""Prometheus metrics. Labels hold route templates and matcher names, never ids or scores."""

import functools
import os
from collections.abc import Iterator, Mapping

from msgspec import UnsetType
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

from scorenorm.diagnostics.health.findings import VERDICTS
from scorenorm.schemas.health import Verdict
from scorenorm.schemas.systems import Kind

LATENCY_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30)

_registry = CollectorRegistry()
_latency_histogram = Histogram(
    "scorenorm_request_seconds",
    "Time to answer.",
    ["method", "route", "status"],
    buckets=LATENCY_BUCKETS,
    registry=_registry,
)
_decision_counter = Counter(
    "scorenorm_decisions",
    "Decisions made.",
    ["kind", "matcher", "outcome", "basis", "guarded"],
    registry=_registry,
)


@functools.cache
def get_latency_histogram(method: str, route: str, status: int) -> Histogram:
    """Return the request latency histogram for these labels."""
    return _latency_histogram.labels(method, route, status)


@functools.cache
def get_decision_counter(
    kind: str, name: str, outcome: str, guarded: bool, basis: str | UnsetType | None
) -> Counter:
    """Return the decision counter for these labels."""
    return _decision_counter.labels(kind, name, outcome, basis or "none", str(guarded).lower())


class _ScrapeCollector:
    """Collects the counters and histograms, followed by the `gauges` of one scrape."""

    def __init__(self, *gauges: Metric) -> None:
        self._gauges = gauges

    def collect(self) -> Iterator[Metric]:
        """Yield all metrics."""
        # With several workers, each writes its counts to this directory, and any of them can sum them.
        is_multiprocess = "PROMETHEUS_MULTIPROC_DIR" in os.environ
        collector = MultiProcessCollector(None) if is_multiprocess else _registry  # type: ignore[no-untyped-call]
        yield from collector.collect()
        yield from self._gauges


def _build_gauge(name: str, help_text: str, values: Mapping[tuple[Kind, str], float | None]) -> Metric:
    """Return a gauge with a sample for each system whose value is not None."""
    gauge = GaugeMetricFamily(name, help_text, labels=["kind", "matcher"])
    for system, value in values.items():
        if value is not None:
            gauge.add_metric(system, value)
    return gauge


def render_metrics(
    calibration_ages: Mapping[tuple[Kind, str], float | None], verdicts: Mapping[tuple[Kind, str], Verdict]
) -> bytes:
    """Return all metrics in Prometheus's text format. `calibration_ages` are in seconds."""
    verdict_levels = {system: VERDICTS.index(verdict) for system, verdict in verdicts.items()}
    return generate_latest(
        _ScrapeCollector(
            _build_gauge(
                "scorenorm_calibration_age_seconds",
                "Since the oldest active calibration was made.",
                calibration_ages,
            ),
            _build_gauge("scorenorm_health_status", "0 is ok, 1 attention and 2 failing.", verdict_levels),
        )
    )
