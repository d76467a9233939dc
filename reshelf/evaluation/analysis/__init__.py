"""Success factor analysis of shown items, after Ludewig's dissertation. See docs/reference/analysis.md."""

from reshelf.evaluation.analysis.runner import Analysis, analyze

__all__ = ["Analysis", "analyze"]
