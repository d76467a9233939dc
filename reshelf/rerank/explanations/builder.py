"""Explanations: each item's score as a sum of factors, and one reason for the visitor."""

from collections.abc import Mapping, Sequence

import numpy as np

from reshelf.api.requests import MAX_EXPLAINED_ITEMS
from reshelf.api.responses import Explanation
from reshelf.candidates.candidate_set import CandidateSet
from reshelf.candidates.feature_schema import get_group_name
from reshelf.core.jit import Doubles, Floats, Records
from reshelf.errors import InputError
from reshelf.rerank.base import Reranker, score_candidates
from reshelf.rerank.business_rules.ranked_rows import UNSCORED_ROW, RankedRows
from reshelf.rerank.explanations.ablation import compute_group_contributions
from reshelf.rerank.explanations.reasons import find_applicable_reasons

# Every explanation lists these, even at 0.
REQUIRED_FACTORS = ("reminders", "trends", "discounts", "intent")


def build_explanations(
    reranker: Reranker | None, candidates: CandidateSet, ranked_rows: RankedRows
) -> list[Explanation]:
    """Return an explanation for each of `ranked_rows`, whose factors sum to its score."""
    rows = ranked_rows.rows
    if len(rows) > MAX_EXPLAINED_ITEMS:
        raise InputError(f"explain: expected at most {MAX_EXPLAINED_ITEMS:,} items, got {len(rows):,}")
    is_scored, group_names = rows != UNSCORED_ROW, candidates.schema.group_names
    factors = {factor: np.zeros(len(rows)) for factor in REQUIRED_FACTORS}
    for name, values in _compute_contributions(reranker, candidates, rows[is_scored]).items():
        factor = candidates.schema.get_factor(name if name in group_names else get_group_name(name) or name)
        factors.setdefault(factor, np.zeros(len(rows)))[is_scored] += np.where(np.isfinite(values), values, 0)
    if reranker and reranker.suppresses_owned and candidates.context.objective == "list":
        is_purchased = candidates.ownership.is_purchased[rows]
        if is_purchased.any():
            # The score that a purchased item loses to `cap_purchased_positions` is due to the visitor's history.
            capped_scores = ranked_rows.scores if ranked_rows.model_scores is None else ranked_rows.model_scores
            uncapped_scores = score_candidates(reranker, candidates)[rows]
            factors["reminders"] += is_purchased * (np.array(capped_scores) - uncapped_scores)
    if ranked_rows.model_scores is not None:
        factors["shop_rules"] = np.subtract(ranked_rows.scores, ranked_rows.model_scores)
    # `other` is the residual: the model's intercept, session-level features, and the substitute for a missing score.
    factors.pop("other", None)
    factors["other"] = np.array(ranked_rows.scores) - sum(factors.values())
    explanations = _attach_reasons(factors, candidates, rows)
    if ranked_rows.is_featured is not None:
        for index in np.flatnonzero(ranked_rows.is_featured).tolist():
            explanations[index].reason, explanations[index].factor = "Featured by the shop", "shop_rules"
    return explanations


def explain_original_order(rows: Records, scores: Sequence[float]) -> list[Explanation]:
    """Return explanations for `rows` of an input list that attribute each of `scores` to the factor `list`."""
    zeros = dict.fromkeys((*REQUIRED_FACTORS, "other"), 0.0)
    return [_explain_input_row(row, zeros | {"list": score}) for row, score in zip(rows.tolist(), scores, strict=True)]


def _explain_input_row(row: int, factors: dict[str, float]) -> Explanation:
    return Explanation(f"Number {row + 1} in the original order", "list", factors)


def _compute_contributions(reranker: Reranker | None, candidates: CandidateSet, rows: Records) -> Mapping[str, Floats]:
    if not len(rows):
        return {}
    if reranker is None:
        return {source: candidates.get_feature_group(source)[0, rows] for source in candidates.sources}
    return reranker.explain(candidates, rows) or compute_group_contributions(reranker, candidates, rows)


def _attach_reasons(factors: dict[str, Doubles], candidates: CandidateSet, rows: Records) -> list[Explanation]:
    """Explain each row by its largest positive factor among those with an applicable reason."""
    scored_rows = rows[rows != UNSCORED_ROW]
    reasons_by_row = find_applicable_reasons(candidates, scored_rows) if len(scored_rows) else {}
    explanations = []
    for row, values in zip(rows.tolist(), np.array(list(factors.values())).T.tolist(), strict=True):
        row_factors, reasons = dict(zip(factors, values, strict=True)), reasons_by_row.get(row, {})
        if positive_factors := [factor for factor in reasons if row_factors.get(factor, 0) > 0]:
            factor = max(positive_factors, key=row_factors.__getitem__)
            explanations.append(Explanation(reasons[factor], factor, row_factors))
        elif candidates.context.objective == "list":
            explanations.append(_explain_input_row(row, row_factors))
        else:
            explanations.append(Explanation("Also in the shop", "other", row_factors))
    return explanations
