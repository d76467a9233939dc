"""Prometheus metrics. Multiple workers write to shared files, so that any of them can report the totals."""

import os
from functools import cache

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)

REQUESTS = Histogram("reshelf_request_seconds", "Request latency.", ["route", "status"], buckets=BUCKETS)
RANKINGS = Counter("reshelf_rankings", "Rankings, by the pipeline that served them.", ["pipeline"])
FALLBACKS = Counter("reshelf_fallbacks", "Rankings that failed internally and returned the original order.")
ENTRIES = Counter("reshelf_entries", "Events and items received, by outcome.", ["kind", "outcome"])
COMMITS = Histogram("reshelf_commit_seconds", "Time to write and sync one group of events.", buckets=BUCKETS)
LOST_LISTS = Counter("reshelf_lost_lists", "Shown lists that could not be logged.")
RETRAININGS = Counter("reshelf_retrainings", "Scheduled trainings.", ["outcome"])

# Looking up a series by its labels costs more than updating it.
get_request_histogram = cache(REQUESTS.labels)
get_ranking_counter = cache(RANKINGS.labels)
get_entry_counter = cache(ENTRIES.labels)


def render_metrics() -> bytes:
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return generate_latest(REGISTRY)
    registry = CollectorRegistry()
    MultiProcessCollector(registry)
    return generate_latest(registry)
