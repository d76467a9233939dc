"""Offline evaluation, experiment reports, success factor analysis and data quality checks."""
