"""The MRR that each feature group and source adds to `default`, on validation windows within a log's training file.

    python -m benchmarks.ablation ga4 list|purchase|view [--windows 3] [--add SOURCE]...

The later half of the examples is split into windows. For each, trees are fitted on all earlier examples, with all
groups and without each one. The change in MRR is paired by request, and its 95% interval is clustered by session.
Negatives are sampled as in training and reweighted. `--add` also tests sources that `default` does not have.
"""

import argparse
from collections import Counter
from dataclasses import dataclass

import numpy as np

from benchmarks.common import find_catalog, get_dataset_directory, open_temporary_shop, print_header, print_row
from reshelf.api.config import PipelineSpec
from reshelf.candidates.feature_schema import get_group_name
from reshelf.ranking.pipeline import PRESETS, Pipeline
from reshelf.replay.replayer import Replayer
from reshelf.rerank.lambdamart.boosting import Booster, build_parameters, stack_features
from reshelf.rerank.lambdamart.reranker import LambdaMartReranker
from reshelf.rerank.lambdamart.tree_ensemble import TreeEnsemble
from reshelf.training import trainer

TREE_COUNTS = {"list": 250, "purchase": 200, "view": 100}


@dataclass(kw_only=True)
class ExampleRecorder(LambdaMartReranker):
    """Keeps one objective's examples, and counts the targets that only one source retrieves, or that "any" does."""

    def select_requests(self, timeline):
        requests = super().select_requests(timeline)
        self._validation_start_indices[self.jobs[0]] = len(timeline) + 1  # No example is a validation example.
        self.retrieved_counts, self.target_count = Counter(), 0
        return requests

    def build_example(self, request, candidates, timeline):
        if not request.list_event_indices:
            retrieved = {
                name: candidates.get_source_scores(name).get_top_k(source.candidates)
                for name, source in candidates.sources.items()
                if source.candidates
            }
            for item in request.relevance_grades:
                names = [name for name, items in retrieved.items() if item in items]
                self.retrieved_counts.update([*names * (len(names) == 1), *["any"] * bool(names)])
                self.target_count += 1
        return super().build_example(request, candidates, timeline)

    def fit(self, examples, schema, current):
        self.examples = sorted(examples, key=lambda example: example.labeled_request.event_index)
        return []

    def build_boosting_parameters(self, example_count):
        is_subsampled = self.jobs[0] in self._subsampled_objectives
        return build_parameters(example_count, self.learning_rate, self.seed, is_subsampled)

    def format_recall(self, name):
        return f"{self.retrieved_counts[name] / self.target_count:.1%}"


def compute_reciprocal_ranks(recorder, feature_indices, window_count):
    examples, reciprocal_ranks = recorder.examples, []
    first_index = len(examples) // 2 if window_count > 1 else len(examples) * 3 // 4
    edges = np.linspace(first_index, len(examples), window_count + 1)
    for start, end in zip(edges.astype(int), edges[1:].astype(int), strict=False):
        booster = Booster(examples[:start], feature_indices, recorder.build_boosting_parameters(start))
        ensemble = TreeEnsemble.from_lightgbm_text(booster.add_trees(TREE_COUNTS[recorder.jobs[0]]), feature_indices)
        for example in examples[start:end]:
            scores, sample_weights = ensemble.score(example.features), np.exp(example.biases)
            ranks = [1 + sample_weights[scores > score].sum() for score in scores[example.gains > 0]]
            reciprocal_ranks.append(np.mean([1 / rank for rank in ranks]))
    return np.array(reciprocal_ranks)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("objective", choices=TREE_COUNTS)
    parser.add_argument("--windows", type=int, default=3)
    parser.add_argument("--add", action="append", default=[])
    options = parser.parse_args()
    directory = get_dataset_directory(options.data)
    added = {name: {"candidates": 0} for name in options.add}
    pipeline = Pipeline("ablation", PipelineSpec(sources=PRESETS["default"].sources | added, reranker="lambdamart"))
    recorder = pipeline.reranker = ExampleRecorder(jobs=(options.objective,), max_cases=50_000)
    with open_temporary_shop(directory / "train.parquet", find_catalog(directory)) as shop:
        trainer.fit_pipelines([pipeline], Replayer(shop.build_timeline()))

    names = pipeline.schema.get_feature_names(recorder.get_group_names(pipeline.schema, options.objective))
    features = stack_features(recorder.examples[::10])
    varying_indices = [index for index, values in enumerate(features) if len(np.unique(values)) > 1]
    groups = dict.fromkeys(get_group_name(names[index]) for index in varying_indices)

    def evaluate_groups(selected_groups):
        indices = [index for index in varying_indices if get_group_name(names[index]) in selected_groups]
        return compute_reciprocal_ranks(recorder, indices, options.windows)

    default_groups = groups.keys() - added.keys()
    baseline = evaluate_groups(default_groups)
    sessions = [example.labeled_request.session for example in recorder.examples[-len(baseline) :]]
    session_indices = np.unique(sessions, return_inverse=True)[1]
    print(f"{options.data}, {options.objective}: MRR {baseline.mean():.3f} on {len(baseline):,} requests")
    if recorder.target_count:
        print(f"Candidate recall: {recorder.format_recall('any')}")
    print_header("Feature group or source", "Change in MRR", "Targets that only this source retrieves")
    for source in pipeline.sources.keys() - groups.keys() if recorder.target_count else ():
        print_row(f"`{source}`", "", recorder.format_recall(source))
    for group in groups:
        if group in added:
            label, gain = f"`{group}`, not in `default`", evaluate_groups(default_groups | {group}) - baseline
        else:
            label, gain = f"`{group}`", baseline - evaluate_groups(default_groups - {group})
        margin = 1.96 * np.linalg.norm(np.bincount(session_indices, gain - gain.mean())) / len(gain)
        recall = recorder.format_recall(group) if group in recorder.retrieved_counts else ""
        print_row(label, f"{gain.mean():+.4f} ± {margin:.4f}", recall)


if __name__ == "__main__":
    main()
