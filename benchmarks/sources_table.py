"""Next-item accuracy and cost of each source alone, on a real log, as a Markdown table.

    python -m benchmarks.sources_table yoochoose [--sample 5000] [--validate] [SOURCE ...]

A SOURCE is a name, optionally with parameters in TOML: 'vstan k=200, days=10'. With none, all are measured.
Each prefix of a test session is a request. The state is frozen after training. Fit times are CPU time.
"""

import argparse
import tempfile
import time
import tomllib

import numpy as np
import polars as pl

from benchmarks.common import get_dataset_directory
from reshelf import Shop
from reshelf.api.config import PipelineSpec
from reshelf.api.requests import Request
from reshelf.candidates.dataset import SessionDataset
from reshelf.candidates.registry import SOURCES
from reshelf.ingest.importer import import_files
from reshelf.ranking.pipeline import Pipeline
from reshelf.replay.replayer import Replayer
from reshelf.replay.timeline import Timeline
from reshelf.state.request_context import RequestContext

K = 20
VARIANTS = ["bpr by_user=false", 'gru4rec loss="bpr-max"', 'gru4rec loss="top1-max"']


def read_split(name, validate=False):
    """Return training and test events. With `validate`, the last sessions of the training file are the test events."""
    train = pl.read_parquet(get_dataset_directory(name) / "train.parquet")
    if not validate:
        return train, pl.read_parquet(get_dataset_directory(name) / "test.parquet")
    is_validation = pl.col("time").min().over("session") > pl.col("time").quantile(0.85, "lower")
    train, test = train.filter(~is_validation), train.filter(is_validation)
    return train, test.filter(pl.col("item").is_in(train["item"].implode()))


def build_timeline(events):
    with tempfile.TemporaryDirectory() as directory, Shop(directory) as shop:
        import_files(shop.log, events)
        return Timeline.from_log(shop.log)


def build_state(timeline):
    replayer = Replayer(timeline)
    replayer.advance_to(len(timeline))
    return replayer.state


def build_test_requests(test, sample):
    """Return (session prefix, next item) pairs: `sample` random ones, or all if it is 0."""
    sessions = test.group_by("session", maintain_order=True).agg(events=pl.struct("time", "type", "item"))
    prefixes = [(events, length) for events in sessions["events"].to_list() for length in range(1, len(events))]
    indices = sorted(np.random.default_rng(0).permutation(len(prefixes))[: sample or None])
    return [(events[:length], events[length]["item"]) for events, length in map(prefixes.__getitem__, indices)]


def build_context(state, events):
    return RequestContext.from_request(state, Request(events=events, time=events[-1]["time"]), "view")


def build_pipeline(source_spec):
    name, _, parameters = source_spec.partition(" ")
    pipeline = Pipeline(name, PipelineSpec(sources={name: tomllib.loads(f"p = {{{parameters}}}")["p"]}))
    pipeline.sources[name].candidates = K
    return pipeline


def measure_source(source_spec, dataset, contexts, targets):
    pipeline = build_pipeline(source_spec)
    start = time.process_time()
    for source in pipeline.trainable_sources.values():
        source.fit(dataset)
    fit_time = f"{time.process_time() - start:.2f}" if pipeline.trainable_sources else "live"

    lists, seconds = [], []
    for context in contexts:
        start = time.perf_counter()
        lists.append(pipeline.recommend(pipeline.build_candidate_set(context, k=K), K).rows)
        seconds.append(time.perf_counter() - start)
    hits = np.array(lists) == targets[:, None]
    counts = np.bincount(dataset.model_to_state_index[dataset.items])
    hit_rate, mrr = hits.any(axis=1).mean(), (hits / np.arange(1, K + 1)).sum(axis=1).mean()
    coverage = len(np.unique(lists)) / len(dataset.model_to_state_index)
    popularity = counts[lists].mean() / counts.max()
    metrics = " | ".join(f"{metric:.3f}" for metric in (hit_rate, mrr, coverage, popularity))
    return f"| `{source_spec}` | {metrics} | {fit_time} | {np.median(seconds) * 1e6:,.0f} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("sources", nargs="*", default=[*SOURCES, *VARIANTS])
    parser.add_argument("--sample", type=int, default=0, help="score only this many requests")
    parser.add_argument("--validate", action="store_true", help="tune parameters without reading the test file")
    options = parser.parse_intermixed_args()
    train, test = read_split(options.data, options.validate)
    state, requests = build_state(build_timeline(train)), build_test_requests(test, options.sample)
    dataset, contexts = SessionDataset.from_state(state), [build_context(state, events) for events, _ in requests]
    targets = state.id_maps.items.find_indices(item for _, item in requests)
    print(f"{options.data}: {len(train):,} events, {len(requests):,} test requests\n")
    print("| Source | HR@20 | MRR@20 | Coverage | Popularity | Fit, s | Predict, µs |\n|---|" + "--:|" * 6)
    warmup_dataset = SessionDataset.from_state(build_state(build_timeline(train.head(50))))
    for source_spec in options.sources:
        for source in build_pipeline(source_spec).trainable_sources.values():
            source.fit(warmup_dataset)  # Imports and compilation are excluded from the timings.
        print(measure_source(source_spec, dataset, contexts, targets), flush=True)


if __name__ == "__main__":
    main()
