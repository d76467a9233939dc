"""Persistent storage: the log of events and catalog updates, and trained models."""
