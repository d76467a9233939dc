"""The tables of an analysis, computed for each label and visitor segment."""

from collections import defaultdict

import polars as pl

from reshelf.core.progress import track_progress
from reshelf.evaluation.analysis.bootstrap import has_enough_samples
from reshelf.evaluation.analysis.dataset import DOWNSTREAM_LABELS, AnalysisDataset
from reshelf.evaluation.analysis.descriptives import compute_conversion, compute_funnel, compute_session_focus
from reshelf.evaluation.analysis.effects import add_verdicts, estimate_effects
from reshelf.evaluation.analysis.factors import DISSERTATION_FEATURES, FACTOR_BY_FEATURE
from reshelf.evaluation.analysis.importance import ImportanceModel, filter_mixed_outcome_groups
from reshelf.evaluation.analysis.univariate import (
    compute_correlations,
    compute_feature_weights,
    select_varying_features,
)
from reshelf.evaluation.offline.judgments import VISITOR_SEGMENTS
from reshelf.events.validation import require_one_of
from reshelf.features.base import FEATURE_DESCRIPTIONS

Tables = dict[str, pl.DataFrame]

SEGMENTED_TABLES = ("effects", "drops", "shap", "weights", "correlations", "funnel", "conversion", "focus")
SEGMENT_FILTERS = {"all": pl.col("segment").is_not_null()}
SEGMENT_FILTERS |= {segment: pl.col("segment") == segment for segment in VISITOR_SEGMENTS}


def build_tables(dataset: AnalysisDataset, seed: int) -> Tables:
    """Return `Analysis.tables`."""
    features = select_varying_features(dataset.rows, FACTOR_BY_FEATURE)
    parts_by_table = defaultdict(list)

    def add_part(name: str, part: pl.DataFrame, **keys: str) -> None:
        if len(part):
            key_columns = (pl.lit(value).alias(key) for key, value in keys.items())
            parts_by_table[name].append(part.fill_nan(None).select(*key_columns, pl.all()))

    rows_by_segment = {
        segment: rows for segment, predicate in SEGMENT_FILTERS.items() if len(rows := dataset.rows.filter(predicate))
    }
    for segment, rows in rows_by_segment.items():
        add_part("funnel", compute_funnel(rows, dataset.labels, dataset.first_funnel_step, seed), segment=segment)
        add_part("focus", compute_session_focus(dataset.views.filter(SEGMENT_FILTERS[segment]), seed), segment=segment)
        add_part("correlations", compute_correlations(rows, seed), segment=segment)
    for label in track_progress(dataset.labels, "Estimating the effects", len(dataset.labels)):
        training_rows, model = filter_mixed_outcome_groups(dataset.rows, label, seed), None
        if features and has_enough_samples(training_rows, label):
            model = ImportanceModel(training_rows, label, features, seed)
        for segment, rows in rows_by_segment.items():
            keys = {"label": label, "segment": segment}
            add_part("conversion", compute_conversion(rows, label, seed), **keys)
            add_part("effects", estimate_effects(rows, label), **keys)
            if has_enough_samples(rows, label):
                add_part("weights", compute_feature_weights(rows, label, features, seed), **keys)
            if model and model.has_segment(SEGMENT_FILTERS[segment]):
                add_part("drops", model.compute_ablation_drops(SEGMENT_FILTERS[segment]), **keys)
                add_part("shap", model.compute_shap_values(SEGMENT_FILTERS[segment]), **keys)
    empty = pl.DataFrame(schema={"segment": pl.String})
    tables = {name: pl.concat(parts_by_table[name] or [empty], how="vertical_relaxed") for name in SEGMENTED_TABLES}
    return tables | {"effects": add_verdicts(tables["effects"]), "features": _build_feature_table(dataset, features)}


def select_table(tables: Tables, name: str, label: str | None = None, segment: str = "all") -> pl.DataFrame:
    """Return the rows of `tables[name]` for `segment` and, if given, `label`, without those key columns."""
    require_one_of("name", name, tables)
    require_one_of("label", label or "clicked", ["clicked", *DOWNSTREAM_LABELS])
    require_one_of("segment", segment, SEGMENT_FILTERS)
    table = tables[name]
    keys = {key: value for key, value in {"label": label, "segment": segment}.items() if value and key in table}
    return table.filter(**keys).drop(*keys) if keys else table


def _build_feature_table(dataset: AnalysisDataset, used_features: list[str]) -> pl.DataFrame:
    """Return each of the dissertation's features, with its name in Reshelf and whether the log provides it."""
    rows = dataset.rows
    return pl.DataFrame(
        {
            "factor": factor,
            "dissertation": original_name,
            "feature": name,
            "meaning": FEATURE_DESCRIPTIONS[name],
            "status": "used" if name in used_features else "hardly varies" if rows[name].count() else "not in the log",
            "known_share": rows[name].count() / len(rows),
        }
        for factor, names in DISSERTATION_FEATURES.items()
        for original_name, name in names.items()
    )
