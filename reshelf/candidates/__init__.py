"""Candidate generation, the first stage of a pipeline."""
