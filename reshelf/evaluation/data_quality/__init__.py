"""`reshelf check`: log statistics and data quality issues."""
