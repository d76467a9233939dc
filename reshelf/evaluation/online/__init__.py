"""`reshelf experiment`: reports on A/B tests and shadow mode."""
