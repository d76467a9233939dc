"""Times the item-to-item and session-kNN sources against their reference implementations, in one run.

    python -m benchmarks.sources [diginetica] [--sample 1000]

Each side starts from its own representation of the sessions, with the same parameters. A prediction is the top 20 items
for a session. Times are CPU time: the median of five interleaved rounds.
"""

import argparse
import time
from dataclasses import asdict
from functools import partial
from heapq import nlargest
from statistics import median

import polars as pl
from numba import njit

from benchmarks import sources_reference as reference
from benchmarks.common import print_header, print_row
from benchmarks.sources_table import K, build_context, build_state, build_test_requests, build_timeline, read_split
from reshelf.candidates.dataset import SessionDataset
from reshelf.candidates.registry import create_source
from reshelf.events.schema import DAY
from reshelf.state.catalog import NEVER
from reshelf.state.identity import resolve_session
from reshelf.state.session_index import (
    TYPE_BITS,
    SessionIndex,
    add_interaction,
    find_last_interaction,
    is_at_capacity,
    prefetch_postings,
)

REFERENCE_FITS = {name: getattr(reference, name) for name in ("ar", "mc", "sr", "iknn")} | {"ct": reference.ContextTree}
KNN_METHODS = ("sknn", "sknn_by_intersection", "ssknn", "sfsknn", "vsknn", "stan", "vstan")
ROUND_COUNT = 5


def measure_cpu_seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def print_comparison(name, call, reference_call, unit="ms", scale=1e3):
    rounds = [(measure_cpu_seconds(call), measure_cpu_seconds(reference_call)) for _ in range(ROUND_COUNT)]
    duration, baseline = (median(side) * scale for side in zip(*rounds, strict=True))
    print_row(name, f"{duration:,.1f} {unit}", f"{baseline:,.0f} {unit}", f"{baseline / duration:.1f}×")


@njit
def index_events(events, session_index):
    """Run the part of `apply_events` that session-kNN depends on. Return the number of events indexed."""
    for index in range(len(events)):
        if is_at_capacity(session_index):
            return index
        event = events[index]
        prefetch_postings(session_index, events, index)
        sort_key = event.time << TYPE_BITS | event.type
        session = resolve_session(session_index, event, sort_key)
        is_first = find_last_interaction(session_index, session, event.item, -1) == NEVER
        add_interaction(session_index, session, event.item, sort_key, is_first)
    return len(events)


def build_session_index(timeline):
    items, users, sessions, queries = timeline.id_maps.sizes
    events, session_index = timeline.events, SessionIndex.create_empty()
    while len(events):
        session_index = session_index.reserve(sessions, users, items, queries)
        events = events[index_events(events, session_index) :]


def predict_all(source, contexts):
    for context in contexts:
        source.score_items(context).get_top_k(K)


def predict_all_reference(method, sessions):
    for session in sessions:
        scores = method(session)
        nlargest(K, scores, key=scores.get)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?", default="diginetica")
    parser.add_argument("--sample", type=int, default=1_000, help="the number of test requests")
    parser.add_argument("--part", choices=("all", "patterns", "neighbours"), default="all")
    options = parser.parse_args()
    train, test = read_split(options.data)
    by_session = train.group_by("session", maintain_order=True).agg("item", day=pl.col("time").min().dt.epoch() / DAY)
    sessions, days = by_session["item"].to_list(), by_session["day"].to_list()
    warmup_dataset = SessionDataset.from_state(build_state(build_timeline(train.head(50))))
    timeline = build_timeline(train)
    state, reference_knn = build_state(timeline), reference.SessionKnn(sessions, days)
    dataset = SessionDataset.from_state(state)

    print_header(options.data, "Reshelf", "Dicts and sets", "Ratio")
    for name, fit in REFERENCE_FITS.items() if options.part in ("all", "patterns") else ():
        source = create_source(name, {})
        source.fit(warmup_dataset)  # Imports and compilation are excluded from the timings.
        print_comparison(f"fit `{name}`", partial(source.fit, dataset), partial(fit, sessions))
    if options.part == "patterns":
        return
    build_reference = partial(reference.SessionKnn, sessions, days)
    print_comparison("build the session-kNN index", partial(build_session_index, timeline), build_reference)
    print_comparison("build the online state, against that index", partial(build_state, timeline), build_reference)

    requests = build_test_requests(test, options.sample)
    contexts = [build_context(state, events) for events, _ in requests]
    test_sessions = [[event["item"] for event in events] for events, _ in requests]
    for name in KNN_METHODS:
        source = create_source(name.partition("_")[0], {})
        parameters = {key: value for key, value in asdict(source).items() if key not in ("candidates", "sessions")}
        method = partial(getattr(reference_knn, name), **parameters)
        call = partial(predict_all, source, contexts)
        reference_call = partial(predict_all_reference, method, test_sessions)
        print_comparison(f"predict `{name}`", call, reference_call, "µs", 1e6 / len(requests))


if __name__ == "__main__":
    main()
